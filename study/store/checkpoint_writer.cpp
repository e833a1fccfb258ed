#include "corral/study/store/checkpoint_writer.h"

#include <algorithm>
#include <set>

#include <fmt/core.h>
#include <xxhash.h>

#include "corral/runtime/files.h"
#include "corral/study/json.h"
#include "corral/study/store/layout.h"

namespace corral::detail {
namespace {

namespace fs = std::filesystem;

constexpr int kCheckpointFormat = 1;

void write_entries(const fs::path& folder, const SavePoint& point, const CheckpointParts& parts) {
  Value::Map entries;
  std::set<fs::path> folders{folder};
  for (const CheckpointPart& part : parts) {
    const SharedBytes all = part.buffer ? map_buffer(part.buffer) : SharedBytes();
    for (const CheckpointPart::Entry& entry : part.entries) {
      const fs::path file = folder / entry.path;
      fs::create_directories(file.parent_path());
      for (fs::path above = file.parent_path(); folders.insert(above).second;)
        above = above.parent_path();
      const std::span<const std::byte> bytes = all.span().subspan(entry.offset, entry.size_bytes);
      write_synced(file, bytes);
      entries[entry.path] =
          Value::Map{{"bytes", bytes.size()},
                     {"xxh3", fmt::format("{:016x}", XXH3_64bits(bytes.data(), bytes.size()))}};
    }
  }
  const Value manifest = Value::Map{{"format", kCheckpointFormat},
                                    {"trial", point.trial},
                                    {"iteration", point.iteration},
                                    {"ranks", parts.size()},
                                    {"config", point.config.entries()},
                                    {"metrics", map_of(point.metrics)},
                                    {"entries", entries}};
  write_synced(folder / "manifest.json", bytes_of(to_json(manifest) + "\n"));
  for (const fs::path& made : folders) sync_folder(made);
}

/// Renames it first, so that a half-deleted folder never has a checkpoint's name.
void remove_checkpoint(const fs::path& folder) {
  if (!fs::exists(folder)) return;
  const fs::path doomed = folder.parent_path() / ".removing";
  fs::remove_all(doomed);
  fs::rename(folder, doomed);
  fs::remove_all(doomed);
}

}  // namespace

CheckpointWriter::CheckpointWriter(fs::path study_folder, int keep)
    : study_folder_(std::move(study_folder)),
      keep_(keep),
      thread_([this](const std::stop_token& stop) { work(stop); }) {}

void CheckpointWriter::write(SavePoint point, CheckpointParts parts) {
  const std::scoped_lock lock(mutex_);
  const auto same_trial = [&](const Job& job) { return job.point.trial == point.trial; };
  if (std::ranges::count_if(jobs_, same_trial) >= keep_)
    jobs_.erase(std::ranges::find_if(jobs_, same_trial));
  jobs_.push_back({std::move(point), std::move(parts)});
  changed_.notify_all();
}

void CheckpointWriter::check() {
  const std::scoped_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
}

void CheckpointWriter::finish() {
  {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return jobs_.empty() && !writing_; });
  }
  check();
}

void CheckpointWriter::work(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return !jobs_.empty(); })) {
    const Job job = std::move(jobs_.front());
    jobs_.pop_front();
    writing_ = true;
    lock.unlock();
    std::exception_ptr failure;
    try {
      store(job);
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    if (!failure_) failure_ = failure;
    writing_ = false;
    changed_.notify_all();
  }
}

void CheckpointWriter::store(const Job& job) {
  const fs::path target = checkpoint_folder(study_folder_, job.point.trial, job.point.iteration);
  const fs::path draft = target.parent_path() / ".writing";
  fs::remove_all(draft);
  write_entries(draft, job.point, job.parts);
  remove_checkpoint(target);  // A clone or a retry can pass the same iteration twice.
  fs::rename(draft, target);
  sync_folder(target.parent_path());

  std::deque<fs::path>& written = written_[job.point.trial];
  std::erase(written, target);
  written.push_back(target);
  for (; std::ssize(written) > keep_; written.pop_front()) remove_checkpoint(written.front());
}

}  // namespace corral::detail
