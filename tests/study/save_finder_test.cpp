#include "study/kinds/command/save_finder.h"

#include <algorithm>

#include "runtime/random.h"
#include "support/fixtures.h"

namespace corral::test {
namespace {

using namespace detail;
using std::chrono::microseconds;

/// A made-up script, as a list of what it does and when. It has no randomness but its seed's.
class Script {
 public:
  static constexpr int kEpochs = 6;

  explicit Script(std::uint64_t seed)
      : random_(seed),
        saves_first_(random_.index(2) == 0),
        files_(1 + static_cast<int>(random_.index(3))),
        is_numbered_(random_.index(3) == 0),
        renames_(random_.index(3) == 0),
        has_straggler_(files_ > 1 && saves_first_ && random_.index(2) == 0),
        period_(1 + static_cast<int>(random_.index(2))),
        pause_(pick({0ms, 30ms, 900ms})),
        writing_(pick({0ms, 20ms, 900ms})) {
    microseconds now = 2s;  // It loads.
    for (int epoch = 1; epoch <= kEpochs; ++epoch) {
      now += microseconds(100'000 + random_.index(50'000));  // It trains.
      if (!saves_first_) report_times_.push_back(now += 50us);
      for (int file = 0; epoch % period_ == 0 && file < files_; ++file) {
        if (has_straggler_ && file == files_ - 1) report_times_.push_back(now += 50us);
        const microseconds opened = now + (file == 0 ? 50us : pause_ + 50us);
        writes_.push_back({epoch, file, opened, now = opened + writing_ + 50us});
      }
      if (std::ssize(report_times_) < epoch) report_times_.push_back(now += 50us);
    }
  }

  /// Plays it to a SaveFinder, which sees each report up to 2 ms late. Returns the saves that it
  /// finds.
  int play() {
    SaveFinder finder({}, FileTime(), has_straggler_);
    int found = 0;
    microseconds now{};
    for (int epoch = 1; epoch <= kEpochs; ++epoch) {
      const microseconds printed = report_times_[epoch - 1];
      for (now += 5ms; now < printed; now += 5ms) {
        finder.look(stamps_at(now), FileTime(now));
        if (finder.awaits_closing() && !is_open_at(now)) finder.note_closed(FileTime(now));
      }
      now = printed + microseconds(random_.index(2000));
      const FileStamps save = finder.report(stamps_at(now), FileTime(now));
      if (save.empty()) continue;
      ++found;
      EXPECT_EQ(save.size(), files_) << "before report " << epoch;
      for (const auto& [path, stamp] : save)
        EXPECT_EQ(stamp.size_bytes, size_of(epoch - 1)) << path << ", before report " << epoch;
    }
    return found;
  }

  int saves_before_the_last_report() const { return (kEpochs - 1) / period_; }

 private:
  struct Write {
    int epoch;
    int file;
    microseconds opened;
    microseconds closed;
  };

  /// A whole file's size tells its epoch.
  static std::uint64_t size_of(int epoch) { return 1000 - epoch; }

  microseconds pick(const std::vector<microseconds>& times) {
    return times[random_.index(times.size())];
  }

  bool is_open_at(microseconds now) const {
    return !renames_ && std::ranges::any_of(writes_, [&](const Write& write) {
      return write.opened <= now && now < write.closed;
    });
  }

  FileStamps stamps_at(microseconds now) const {
    FileStamps files;
    for (const Write& write : writes_) {
      if (now < (renames_ ? write.closed : write.opened)) continue;
      const std::string match = is_numbered_ ? "step-" + std::to_string(write.epoch) : "latest";
      FileStamp& stamp = files[match + "/" + std::to_string(write.file)];
      if (renames_ || stamp.inode == 0) {
        stamp.inode = (write.epoch * 10) + write.file;
        stamp.created = FileTime(write.opened);
      }
      stamp.match = match;
      stamp.size_bytes = now < write.closed ? 0 : size_of(write.epoch);
      stamp.changed = FileTime(now < write.closed ? write.opened : write.closed);
    }
    return files;
  }

  Random random_;
  bool saves_first_;
  int files_;
  bool is_numbered_;
  bool renames_;
  bool has_straggler_;
  int period_;
  microseconds pause_;
  microseconds writing_;
  std::vector<Write> writes_;
  std::vector<microseconds> report_times_;
};

TEST(SaveFinder, FindsEachWholeSaveAtItsOwnReportAndNeverOneInProgress) {
  for (std::uint64_t seed = 0; seed < 400 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Script script(seed);
    EXPECT_EQ(script.play(), script.saves_before_the_last_report());
  }
}

TEST(SaveFinder, ASaveIsFoundThoughTheNextLooksLikeMoreOfIt) {
  const auto of_size = [](std::uint64_t size) {
    return FileStamps{{"save", {.match = "save", .inode = 1, .size_bytes = size}}};
  };
  const FileTime start(100s);
  SaveFinder finder({}, start, /*several_writers=*/false);
  finder.report(of_size(1), start + 1s);
  finder.note_closed(start + 1005ms);
  finder.look(of_size(1), start + 1995ms);
  finder.look(of_size(2), start + 2s);
  EXPECT_EQ(finder.report(of_size(2), start + 2001ms), of_size(1));
}

TEST(SaveFinder, AReportThatIsReadLateIsNotGivenALaterSave) {
  const auto saved_at = [](FileTime time) {
    return FileStamps{{"save", {.match = "save", .inode = 1, .size_bytes = 1, .changed = time}}};
  };
  const FileTime start(100s);
  SaveFinder finder({}, start, /*several_writers=*/false);
  finder.report(saved_at(start + 1s), start + 1s);
  // The reader is held up while the script saves and reports twice more.
  const FileStamps third = saved_at(start + 3s);
  finder.look(third, start + 3100ms);
  finder.note_closed(start + 3100ms);
  finder.look(third, start + 3400ms);
  EXPECT_NE(finder.report(third, start + 3400ms, /*printed_after=*/start + 1s), third);
}

}  // namespace
}  // namespace corral::test
