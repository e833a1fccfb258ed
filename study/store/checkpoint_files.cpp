#include "study/store/checkpoint_files.h"

#include <fmt/core.h>
#include <xxhash.h>

#include "runtime/files.h"
#include "runtime/json.h"
#include "scheduler/placement/ranks.h"
#include "study/store/atomic_folder.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;

constexpr int kCheckpointFormat = 1;
constexpr const char* kManifest = "manifest.json";

std::string checksum_of(std::span<const std::byte> bytes) {
  return fmt::format("{:016x}", XXH3_64bits(bytes.data(), bytes.size()));
}

void add_checkpoint_files(const AddFile& add, const CheckpointRecord& record,
                          const CheckpointParts& parts) {
  Value::Map entries;
  for (const CheckpointPart& part : parts) {
    const SharedBytes all = part.buffer ? map_buffer(part.buffer) : SharedBytes();
    for (const CheckpointPart::Entry& entry : part.entries) {
      const std::span<const std::byte> bytes = all.span().subspan(entry.offset, entry.size_bytes);
      add(entry.path, bytes);
      entries[entry.path] = Value::Map{{"bytes", bytes.size()}, {"xxh3", checksum_of(bytes)}};
    }
  }
  const Value manifest = Value::Map{{"format", kCheckpointFormat},
                                    {"trial", record.checkpoint.trial},
                                    {"iteration", record.checkpoint.iteration},
                                    {"ranks", parts.size()},
                                    {"config", record.state.config.entries()},
                                    {"metrics", exact_metrics(record.state.metrics)},
                                    {"entries", entries}};
  add(kManifest, bytes_of(to_json(manifest) + "\n"));
}

Manifest manifest_in(const Config& json) {
  const int ranks = json.get<int>("ranks");
  if (ranks < 1 || ranks > kMaxRanks) throw Error("its number of ranks is impossible");
  Manifest manifest;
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

void write_checkpoint(const fs::path& folder, const CheckpointRecord& record,
                      const CheckpointParts& parts) {
  FileSystem disk;
  const fs::path study = folder.parent_path().parent_path().parent_path();
  write_folder_atomically(disk, study, folder,
                          [&](const AddFile& add) { add_checkpoint_files(add, record, parts); });
}

CheckpointParts read_checkpoint(const fs::path& folder, Endpoint& endpoint) {
  const std::optional<std::string> text = try_read_file(folder / kManifest);
  if (!text) throw DamagedCheckpoint(fmt::format("{} cannot be read", kManifest));
  const Manifest manifest = parse_manifest(*text);
  CheckpointParts parts;
  for (const std::vector<CheckpointPart::Entry>& entries : manifest.entries) {
    // Check the sizes first, so that a damaged manifest cannot ask for a huge buffer.
    for (const CheckpointPart::Entry& entry : entries) {
      if (std::error_code error; fs::file_size(folder / entry.path, error) != entry.size_bytes)
        throw DamagedCheckpoint(entry.path + " is missing or of the wrong size");
    }
    parts.push_back(
        make_part(entries, endpoint, [&](const std::string& path, std::span<std::byte> bytes) {
          as_damage(path, [&] { read_exactly(folder / path, bytes); });
          if (checksum_of(bytes) != manifest.checksums.at(path))
            throw DamagedCheckpoint(path + " does not match its checksum");
        }));
  }
  return parts;
}

void remove_checkpoint(const fs::path& folder) {
  FileSystem disk;
  remove_folder_atomically(disk, folder);
}

}  // namespace corral::detail
