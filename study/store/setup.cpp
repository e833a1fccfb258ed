#include "study/store/setup.h"

#include "actors/job.h"
#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/json.h"
#include "study/kinds/python_kind.h"
#include "study/spec/space_settings.h"
#include "study/spec/study_file.h"
#include "study/store/layout.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* kTopologyCopy = "topology";
constexpr const char* kPickleCopy = "trial.pickle";

void replace_by_copy(const fs::path& file, const std::optional<std::string>& bytes) {
  if (!bytes) throw_errno("cannot make " + file.string());
  const fs::path draft = file.parent_path() / ".copying";
  write_synced(draft, bytes_of(*bytes));
  fs::rename(draft, file);
}

Value stored_settings(Study study) {
  if (is_pickled(study.python)) study.python = kPickleCopy;
  return settings_of(study);
}

template <class T>
std::optional<T> optional_in(const Config& stored, std::string_view key) {
  return stored.get(key, Value()) == Value() ? std::nullopt : std::optional(stored.get<T>(key));
}

}  // namespace

Value store_setup(const Setup& setup, const fs::path& folder) {
  const ClusterOptions& cluster = setup.cluster;
  // A topology that came from a pipe cannot be read twice, so a resume must be given it again.
  if (fs::is_regular_file(cluster.topology))
    replace_by_copy(folder / kTopologyCopy, try_read_file(cluster.topology));
  if (is_pickled(setup.study.python))
    replace_by_copy(folder / kPickleCopy,
                    try_read_file(setup.study.directory / setup.study.python));

  Value::Map node{{"topology", !cluster.topology.empty()},
                  {"busy_above_bytes", cluster.busy_above_bytes}};
  if (cluster.simulate) node["simulate"] = *cluster.simulate;
  if (cluster.devices) node["devices"] = *cluster.devices;
  if (cluster.store_bytes) node["store_bytes"] = *cluster.store_bytes;
  Value::Map stored{{"study", stored_settings(setup.study)},
                    {"node", node},
                    {"floats_keep_their_point", true},
                    {"driver", setup.driver.string()},
                    {"folder", fs::canonical(folder).string()}};
  if (const std::optional<BatchJob> job = current_job())
    stored["job"] = Value::Map{{"id", job->id}, {"restarts", job->restarts}};
  return stored;
}

Value with_changes(const Config& stored, const Study& study,
                   const std::optional<std::string>& devices) {
  Value::Map changed = stored.entries();
  changed["study"] = stored_settings(study);
  if (devices) std::get<Value::Map>(changed.at("node").variant())["devices"] = *devices;
  return changed;
}

Setup load_setup(const Config& stored, const fs::path& folder, const Algorithms& registered) {
  // If a path is gone, it may have moved together with the study's folder.
  const auto followed = [&](const fs::path& path) {
    if (path.empty() || fs::exists(path)) return path;
    const fs::path beside =
        fs::canonical(folder) / path.lexically_relative(stored.get<std::string>("folder"));
    return fs::exists(beside) ? beside.lexically_normal() : path;
  };
  Config study = object_in(stored.get<Value>("study"));
  study.set("directory", followed(study.get<std::string>("directory")).string());
  Setup setup{study_from(Setting::of(study.entries(), "the stored study"), database_file(folder),
                         {}, registered),
              {.simulate = optional_in<int>(stored, "node.simulate"),
               .topology = stored.get<bool>("node.topology") ? folder / kTopologyCopy : "",
               .devices = optional_in<std::string>(stored, "node.devices"),
               .busy_above_bytes =
                   static_cast<std::uint64_t>(stored.get<std::int64_t>("node.busy_above_bytes")),
               .store_bytes = optional_in<std::uint64_t>(stored, "node.store_bytes")},
              followed(stored.get<std::string>("driver"))};
  // The first release left the point off every whole float, and its studies go on as they began.
  for (const auto& [name, parameter] : setup.study.space) {
    if (!stored.contains("floats_keep_their_point") && has_whole_floats(parameter.domain))
      setup.study.as_integers.push_back(name);
  }
  if (is_pickled(setup.study.python)) setup.study.python = fs::absolute(folder / kPickleCopy);
  setup.study.program = followed(setup.study.program);
  return setup;
}

std::optional<BatchJob> job_in(const Config& stored) {
  if (!stored.contains("job")) return std::nullopt;
  return BatchJob{stored.get<std::string>("job.id"), stored.get<int>("job.restarts")};
}

bool matches(const Setup& setup, const Config& stored) {
  return from_json(to_json(stored_settings(setup.study))) == stored.get<Value>("study") &&
         setup.cluster.simulate.has_value() == stored.contains("node.simulate") &&
         setup.cluster.topology.empty() != stored.get<bool>("node.topology");
}

ClusterOptions merged(ClusterOptions stored, const ClusterOptions& given) {
  // The stored devices are those of the stored node.
  if ((given.simulate && given.simulate != stored.simulate) || !given.topology.empty()) {
    stored.simulate = given.simulate;
    stored.topology = given.topology;
    stored.devices.reset();
  }
  if (given.devices) stored.devices = given.devices;
  if (given.busy_above_bytes != ClusterOptions().busy_above_bytes)
    stored.busy_above_bytes = given.busy_above_bytes;
  if (given.store_bytes) stored.store_bytes = given.store_bytes;
  stored.keep_gpus = given.keep_gpus;
  stored.min_stay = given.min_stay;
  return stored;
}

}  // namespace corral::detail
