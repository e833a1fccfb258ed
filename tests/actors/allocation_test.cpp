#include "actors/slurm/allocation.h"

#include "support/fixtures.h"

namespace corral::test {
namespace {

using namespace detail;

TEST(Allocation, CountsTheGpusOfEachListOfNodes) {
  const std::string details =
      "JobId=12 ArrayJobId=11 ArrayTaskId=0 JobName=tune\n"
      "     Nodes=other CPU_IDs=0 Mem=0 GRES=gpu:1(IDX:0)\n"
      "JobId=11 ArrayJobId=11 ArrayTaskId=1 JobName=tune\n"
      "   ReqNodeList=(null) ExcNodeList=(null)\n"
      "   NumNodes=5 NumCPUs=40\n"
      "     Nodes=a[1-2] CPU_IDs=0-7 Mem=0 GRES=gpu:8(IDX:0-7)\n"
      "     Nodes=b CPU_IDs=0-7 Mem=0 GRES=gpu:a100:2(IDX:0,2),gpu:v100:1(IDX:3),mic:1(IDX:0)\n"
      "     Nodes=c CPU_IDs=0-7 Mem=0 GRES=gpu(IDX:1-2)\n"
      "     Nodes=d CPU_IDs=0-7 Mem=0 GRES=\n"
      "   MinCPUsNode=1\n";
  EXPECT_EQ(parse_allocation(details, "11"),
            (std::vector<AllocatedNode>{{"a[1-2]", 8}, {"b", 3}, {"c", 2}, {"d", 0}}));
}

TEST(Allocation, SrunInheritsNothingThatWouldMakeItRefuseOrEndAStepEarly) {
  const std::vector<std::string> clashing{"SLURM_EXACT", "SLURM_DEBUG", "SLURM_MEM_PER_CPU",
                                          "SLURM_MEM_PER_NODE"};
  for (const std::string& name : clashing) set_env(name, "1");
  const Environment variables = srun_environment();
  for (const std::string& name : clashing) {
    unset_env(name);
    EXPECT_FALSE(variables.contains(name)) << name;
  }
  EXPECT_EQ(variables.at("SLURM_OOM_KILL_STEP"), "0");
}

}  // namespace
}  // namespace corral::test
