#include "study/store/checkpoint_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <random>

#include <fmt/core.h>
#include <xxhash.h>

#include "actors/driver.h"
#include "corral/actor_errors.h"
#include "runtime/files.h"
#include "runtime/json.h"
#include "scheduler/placement/ranks.h"
#include "study/store/atomic_folder.h"
#include "study/store/layout.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;

constexpr int kCheckpointFormat = 1;
constexpr const char* kManifest = "manifest.json";

std::string checksum_text(std::uint64_t checksum) { return fmt::format("{:016x}", checksum); }

std::string checksum_of(std::span<const std::byte> bytes) {
  return checksum_text(XXH3_64bits(bytes.data(), bytes.size()));
}

/// It reads piece by piece, since the file may be larger than the memory.
std::string checksum_of_file(const fs::path& path) {
  const std::string operation = "cannot read " + path.string();
  const Fd file = Fd::checked(::open(path.c_str(), O_RDONLY | O_CLOEXEC), operation);
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash(XXH3_createState(),
                                                                      XXH3_freeState);
  XXH3_64bits_reset(hash.get());
  std::vector<std::byte> piece(std::size_t{1} << 20U);
  while (const ssize_t count = TEMP_FAILURE_RETRY(::read(file.get(), piece.data(), piece.size()))) {
    if (count < 0) throw_errno(operation);
    XXH3_64bits_update(hash.get(), piece.data(), count);
  }
  return checksum_text(XXH3_64bits_digest(hash.get()));
}

std::string manifest_text(const StudyIdentity& study, const CheckpointRecord& record,
                          std::size_t ranks, Value::Map entries) {
  const Value manifest = Value::Map{{"format", kCheckpointFormat},
                                    {"study", study.id},
                                    {"trial", record.checkpoint.trial},
                                    {"iteration", record.checkpoint.iteration},
                                    {"ranks", ranks},
                                    {"config", record.state.config.entries()},
                                    {"metrics", exact_metrics(record.state.metrics)},
                                    {"entries", std::move(entries)}};
  return to_json(manifest) + "\n";
}

/// Also lists the files in `entries`, for the manifest.
void add_files_of(const CheckpointPart& part, const AddFile& add, Value::Map& entries) {
  const SharedBytes all = part.buffer ? map_buffer(part.buffer) : SharedBytes();
  for (const CheckpointPart::Entry& entry : part.entries) {
    const std::span<const std::byte> bytes = all.span().subspan(entry.offset, entry.size_bytes);
    add(entry.path, bytes);
    entries[entry.path] = Value::Map{{"bytes", bytes.size()}, {"xxh3", checksum_of(bytes)}};
  }
}

/// As `add_files_of`. Returns false if this process is to write them. It also does if the node
/// could not, since the driver follows a folder that has been moved, and can name other faults.
bool have_node_write(const CheckpointPart& part, const fs::path& folder, Value::Map& entries) {
  std::optional<std::vector<std::uint64_t>> checksums;
  try {
    if (part.buffer) checksums = write_from_its_node(part.buffer, folder, part.entries);
  } catch (const ObjectLost&) {
    throw;
  } catch (const Error&) {
    return false;
  }
  if (!checksums) return false;
  for (std::size_t i = 0; i < part.entries.size(); ++i) {
    entries[part.entries[i].path] = Value::Map{{"bytes", part.entries[i].size_bytes},
                                               {"xxh3", checksum_text(checksums->at(i))}};
  }
  return true;
}

fs::path study_folder_of(const fs::path& checkpoint) {
  return checkpoint.parent_path().parent_path().parent_path();
}

Manifest manifest_in(const Config& json) {
  const int ranks = json.get<int>("ranks");
  if (ranks < 1 || ranks > kMaxRanks) throw Error("its number of ranks is impossible");
  Manifest manifest{json.get<std::string>("study", ""), json.get<int>("trial"),
                    json.get<std::int64_t>("iteration")};
  manifest.entries.resize(ranks);
  const Config entries = object_in(json.get<Value>("entries"));
  for (const auto& [path, fields] : entries.entries()) {
    const std::size_t rank = rank_storing(path).value_or(ranks);
    if (rank >= manifest.entries.size()) throw Error(fmt::format("no entry can be at '{}'", path));
    const Config entry = object_in(fields);
    manifest.entries[rank].push_back(
        {.path = path, .size_bytes = entry.get<std::uint64_t>("bytes")});
    manifest.checksums[path] = entry.get<std::string>("xxh3");
  }
  return manifest;
}

/// Calls `read`, and turns an Error from it into a DamagedCheckpoint about the file `name`.
template <class Read>
auto as_damage(const std::string& name, const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    throw DamagedCheckpoint(fmt::format("{}: {}", name, error.what()));
  }
}

/// Calls `read`. Of all the ways in which it can fail, only a missing file is damage.
template <class Read>
auto unless_missing(const std::string& name, const Read& read) {
  try {
    return read();
  } catch (const MissingFile&) {
    throw DamagedCheckpoint(name + " is missing");
  }
}

Manifest read_own_manifest(const fs::path& folder, const StudyIdentity& study, CheckpointId id) {
  Manifest manifest =
      parse_manifest(unless_missing(kManifest, [&] { return read_file(folder / kManifest); }));
  if (manifest.study.empty() ? !study.has_unnamed_checkpoints : manifest.study != study.id)
    throw ForeignCheckpoint("another study's");
  if (manifest.trial != id.trial || manifest.iteration != id.iteration) {
    throw ForeignCheckpoint(
        fmt::format("that of trial {} at iteration {}", manifest.trial, manifest.iteration));
  }
  return manifest;
}

CheckpointPart read_part(const fs::path& folder, const Manifest& manifest,
                         const std::vector<CheckpointPart::Entry>& entries, Endpoint& endpoint) {
  // Check the sizes first, so that a damaged manifest cannot ask for a huge buffer.
  for (const CheckpointPart::Entry& entry : entries) {
    std::error_code error;
    const std::uintmax_t size_bytes = fs::file_size(folder / entry.path, error);
    if (error)
      unless_missing(entry.path, [&] { throw_errno("cannot read " + entry.path, error.value()); });
    if (size_bytes != entry.size_bytes)
      throw DamagedCheckpoint(entry.path + " is of the wrong size");
  }
  const BlankPart blank = make_part(entries, endpoint);
  blank.fill([&](const std::string& path, std::span<std::byte> bytes) {
    unless_missing(path, [&] { read_exactly(folder / path, bytes); });
    if (checksum_of(bytes) != manifest.checksums.at(path))
      throw DamagedCheckpoint(path + " does not match its checksum");
  });
  return blank.part;
}

}  // namespace

Manifest parse_manifest(std::string_view text) {
  const Config json = as_damage(kManifest, [&] { return object_in(from_json(text)); });
  const int format = as_damage(kManifest, [&] { return json.get<int>("format"); });
  if (format > kCheckpointFormat) {
    throw InvalidInput(
        fmt::format("a checkpoint has format version {}, and this corral reads up to version {}; "
                    "upgrade corral",
                    format, kCheckpointFormat));
  }
  return as_damage(kManifest, [&] { return manifest_in(json); });
}

void write_checkpoint(const fs::path& folder, const StudyIdentity& study,
                      const CheckpointRecord& record, const CheckpointParts& parts) {
  FileSystem disk;
  write_folder_atomically(disk, study_folder_of(folder), folder, [&](const AddFile& add) {
    Value::Map entries;
    for (const CheckpointPart& part : parts) add_files_of(part, add, entries);
    add(kManifest, bytes_of(manifest_text(study, record, parts.size(), std::move(entries))));
  });
}

void write_checkpoint_from_its_node(const fs::path& folder, const fs::path& parent_for_nodes,
                                    const StudyIdentity& study, const CheckpointRecord& record,
                                    const CheckpointParts& parts) {
  // A node that has been given up may still be writing, so no later draft may have this name.
  const std::string name = fmt::format("{}{:x}", kCopyPrefix, std::random_device()());
  const fs::path draft = folder.parent_path() / name;
  const AddFile add = [&](const fs::path& file, auto bytes) { write_synced(draft / file, bytes); };
  try {
    fs::create_directories(draft);
    Value::Map entries;
    for (const CheckpointPart& part : parts) {
      for (const CheckpointPart::Entry& entry : part.entries)
        fs::create_directories((draft / entry.path).parent_path());
      if (!have_node_write(part, parent_for_nodes / name, entries))
        add_files_of(part, add, entries);
    }
    add(kManifest, bytes_of(manifest_text(study, record, parts.size(), std::move(entries))));
    for (const auto& entry : fs::recursive_directory_iterator(draft)) {
      if (entry.is_directory()) sync_path(entry.path());
    }
    sync_path(draft);
  } catch (const std::exception&) {
    std::error_code ignored;
    fs::remove_all(draft, ignored);
    throw;
  }
  FileSystem disk;
  publish_folder(disk, study_folder_of(folder), draft, folder);
}

void adopt_checkpoint(const fs::path& folder, const StudyIdentity& study,
                      const CheckpointRecord& record, const fs::path& draft) {
  Value::Map entries;
  for (const auto& entry : fs::recursive_directory_iterator(draft)) {
    if (entry.is_symlink()) continue;
    sync_path(entry.path());
    if (!entry.is_regular_file()) continue;
    entries[entry.path().lexically_relative(draft)] =
        Value::Map{{"bytes", entry.file_size()}, {"xxh3", checksum_of_file(entry.path())}};
  }
  write_synced(draft / kManifest, bytes_of(manifest_text(study, record, 1, std::move(entries))));
  sync_path(draft);
  FileSystem disk;
  publish_folder(disk, study_folder_of(folder), draft, folder);
}

void verify_checkpoint(const fs::path& folder, const StudyIdentity& study, CheckpointId id) {
  for (const auto& entry : read_own_manifest(folder, study, id).checksums) {
    const std::string& path = entry.first;
    if (unless_missing(path, [&] { return checksum_of_file(folder / path); }) != entry.second)
      throw DamagedCheckpoint(path + " does not match its checksum");
  }
}

CheckpointParts read_checkpoint(const fs::path& folder, const StudyIdentity& study, CheckpointId id,
                                Endpoint& endpoint) {
  const Manifest manifest = read_own_manifest(folder, study, id);
  CheckpointParts parts;
  for (const std::vector<CheckpointPart::Entry>& entries : manifest.entries)
    parts.push_back(read_part(folder, manifest, entries, endpoint));
  return parts;
}

void remove_checkpoint(const fs::path& folder) {
  FileSystem disk;
  remove_folder_atomically(disk, folder);
}

}  // namespace corral::detail
