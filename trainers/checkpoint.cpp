#include "corral/checkpoint.h"

#include <algorithm>
#include <fstream>

#include <fmt/core.h>

#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/text.h"

namespace corral {
namespace {

constexpr std::string_view kRanksFolder = "ranks/";

std::string folder_of_rank(std::size_t rank) { return fmt::format("{}{}/", kRanksFolder, rank); }

bool is_plain(std::string_view path) {
  const auto is_invalid = [](std::string_view step) {
    return step.empty() || step == "." || step == ".." || step.find('\0') != std::string_view::npos;
  };
  return std::ranges::none_of(detail::split(path, '/'), is_invalid);
}

void validate_path(const std::string& path) {
  if (!is_plain(path) || path.starts_with(kRanksFolder) || path.starts_with("manifest.json")) {
    throw InvalidInput(fmt::format(
        "'{}' cannot name a checkpoint entry; use a plain relative path, outside 'ranks/'", path));
  }
}

}  // namespace

void Checkpoint::put_folder(const std::string& name, const std::filesystem::path& folder,
                            Scope scope) {
  if (!stores(scope)) return;
  for (const auto& file : std::filesystem::recursive_directory_iterator(folder)) {
    if (!file.is_regular_file()) continue;
    put_raw(name + "/" + file.path().lexically_relative(folder).string(), scope,
            {file.file_size(), [path = file.path()](std::span<std::byte> bytes) {
               detail::read_exactly(path, bytes);
             }});
  }
}

void Checkpoint::get_folder(const std::string& name, const std::filesystem::path& folder) const {
  if (!contains(name)) raw(name);  // Throws the error that lists the entries.
  const std::string prefix = name + "/";
  for (const auto& [path, bytes] : loaded_) {
    if (!path.starts_with(prefix)) continue;
    const std::filesystem::path file = folder / path.substr(prefix.size());
    std::filesystem::create_directories(file.parent_path());
    std::ofstream stream(file, std::ios::binary);
    if (!stream.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes)).flush()) {
      detail::throw_errno("cannot write " + file.string());
    }
  }
}

bool Checkpoint::contains(const std::string& name) const {
  return std::ranges::any_of(loaded_, [&](const auto& entry) {
    return entry.first.starts_with(name + "/") ||
           entry.first.substr(0, entry.first.rfind('.')) == name;
  });
}

void Checkpoint::put_bytes(const std::string& path, std::string bytes, Scope scope) {
  const std::size_t size_bytes = bytes.size();
  put_raw(path, scope,
          {.size_bytes = size_bytes,
           .fill =
               [bytes = std::move(bytes)](std::span<std::byte> place) {
                 std::ranges::copy(detail::bytes_of(bytes), place.begin());
               },
           .snapshot = [] {}});
}

void Checkpoint::put_raw(const std::string& path, Scope scope, detail::PendingEntry entry) {
  validate_path(path);
  if (!stores(scope)) return;
  if (!pending_
           .emplace(scope == Scope::shared ? path : folder_of_rank(rank_) + path, std::move(entry))
           .second) {
    throw InvalidInput(
        fmt::format("the checkpoint entry '{}' is saved twice; give each its own name", path));
  }
}

const SharedBytes& Checkpoint::raw(const std::string& path) const {
  const auto found = loaded_.find(path);
  if (found == loaded_.end()) {
    throw Error(fmt::format("the checkpoint has no entry '{}'; it holds: {}", path,
                            detail::join(detail::keys_of(loaded_))));
  }
  return found->second;
}

namespace detail {

Checkpoint RawCheckpoint::open(const CheckpointParts& parts, int rank) {
  Checkpoint checkpoint(rank);
  checkpoint.parts_ = parts;
  const std::size_t own = rank % parts.size();
  const std::string own_folder = folder_of_rank(own);
  const auto load = [&](const CheckpointPart& part) {
    if (!part.buffer) return;
    const SharedBytes all = map_buffer(part.buffer);
    for (const CheckpointPart::Entry& entry : part.entries) {
      const bool is_own = entry.path.starts_with(own_folder);
      if (!is_own && entry.path.starts_with(kRanksFolder)) continue;
      checkpoint.loaded_[entry.path.substr(is_own ? own_folder.size() : 0)] = {
          all.span().subspan(entry.offset, entry.size_bytes), all.owner()};
    }
  };
  load(parts[0]);
  if (own != 0) load(parts[own]);
  return checkpoint;
}

std::vector<Checkpoint> RawCheckpoint::of_all_ranks(const Checkpoint& checkpoint) {
  std::vector<Checkpoint> all;
  for (int rank = 0; rank < std::ssize(checkpoint.parts_); ++rank)
    all.push_back(open(checkpoint.parts_, rank));
  return all;
}

BlankPart make_part(std::vector<CheckpointPart::Entry> entries, Endpoint& endpoint) {
  if (entries.empty()) return {.fill = [](const FillEntry&) {}};
  std::uint64_t end = 0;
  for (CheckpointPart::Entry& entry : entries) {
    const bool is_large = entry.size_bytes >= kLeastDirectBytes;
    entry.offset = end + (-end % (is_large ? kDirectAlignment : kBlobAlignment));
    end = entry.offset + entry.size_bytes;
  }
  const BlankBuffer blank = create_buffer(endpoint, end);
  return {{entries, blank.buffer}, [blank, entries](const FillEntry& fill) {
            blank.fill([&](std::span<std::byte> bytes) {
              for (const CheckpointPart::Entry& entry : entries)
                fill(entry.path, bytes.subspan(entry.offset, entry.size_bytes));
            });
          }};
}

std::optional<std::size_t> rank_storing(std::string_view path) {
  if (!is_plain(path)) return std::nullopt;
  if (!path.starts_with(kRanksFolder)) return 0;
  return parse_number<std::size_t>(split(path, '/')[1]);
}

}  // namespace detail
}  // namespace corral
