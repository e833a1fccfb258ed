#pragma once

#include <string>
#include <vector>

#include "app/doctor/doctor.h"
#include "corral/dry_run.h"
#include "scheduler/topology/topology.h"

/// A node, a dry run on it and the doctor's findings, for people and as JSON.

namespace corral::detail {

std::string format_topology(const Topology& node);

std::string format_dry_run(const DryRun& plan);
Value dry_run_json(const DryRun& plan);
Value infeasible_json(const std::string& reason);

std::string format_findings(const std::vector<Finding>& findings);
Value findings_json(const std::vector<Finding>& findings);

}  // namespace corral::detail
