// Fault injection under the checkpoint writer, after LevelDB's fault_injection_test.cc.

#include "study/store/atomic_folder.h"

#include <deque>
#include <map>
#include <set>

#include "support/fixtures.h"

namespace corral::test {
namespace {

namespace fs = std::filesystem;

/// The files below a folder, by relative path. A folder that does not exist is std::nullopt.
using FolderContents = std::optional<std::map<std::string, std::string>>;

/// A file system in memory that knows which changes have been synced. A power cut may keep or lose
/// the unsynced changes of each file and of each folder, independently of all the others.
class UnreliableDisk final : public detail::FileSystem {
 public:
  /// Called before each change and each sync. If it throws, that step fails.
  std::function<void()> before_step = [] {};

  bool exists(const fs::path& path) override { return find(path).has_value(); }

  void create_folders(const fs::path& folder) override {
    if (exists(folder)) return;
    create_folders(folder.parent_path());
    create(folder);
  }

  detail::Fd write_file(const fs::path& file, std::span<const std::byte> bytes) override {
    std::string& contents = create(file).now.contents.emplace();
    for (const std::byte byte : bytes) {
      before_step();
      contents += static_cast<char>(byte);
    }
    return {};
  }

  void sync_file(const fs::path& file, const detail::Fd& /*open*/) override { sync_folder(file); }

  void sync_folder(const fs::path& folder) override {
    before_step();
    at(folder).synced = at(folder).now;
  }

  void rename(const fs::path& from, const fs::path& to) override {
    before_step();
    if (exists(to)) throw std::logic_error("a rename would replace " + to.string());
    const std::size_t moved = inode_of(from);
    at(from.parent_path()).now.names.erase(from.filename());
    at(to.parent_path()).now.names[to.filename()] = moved;
  }

  void remove_all(const fs::path& path) override {
    if (!exists(path)) return;
    while (!at(path).now.names.empty()) remove_all(path / at(path).now.names.begin()->first);
    before_step();
    at(path.parent_path()).now.names.erase(path.filename());
  }

  FolderContents contents_of(const fs::path& folder) const { return read(folder, {}); }

  /// Everything that the folder could hold after a power cut at this moment.
  std::set<FolderContents> after_power_cut(const fs::path& folder) const {
    std::vector<Lost> cases{{}};
    for (std::size_t inode = 0; inode < inodes_.size(); ++inode) {
      if (inodes_[inode].now == inodes_[inode].synced) continue;
      for (std::size_t i = cases.size(); i-- > 0;) {
        cases.push_back(cases[i]);
        cases.back().insert(inode);
      }
    }
    std::set<FolderContents> outcomes;
    for (const Lost& lost : cases) outcomes.insert(read(folder, lost));
    return outcomes;
  }

 private:
  struct Version {
    std::map<std::string, std::size_t> names;
    std::optional<std::string> contents;  ///< Only a file has any.

    bool operator==(const Version&) const = default;
  };
  struct Inode {
    Version now;
    Version synced;
  };

  /// The inodes whose unsynced changes are lost.
  using Lost = std::set<std::size_t>;

  const Version& version(std::size_t inode, const Lost& lost) const {
    return lost.contains(inode) ? inodes_[inode].synced : inodes_[inode].now;
  }

  std::optional<std::size_t> find(const fs::path& path, const Lost& lost = {}) const {
    std::size_t inode = 0;
    for (const fs::path& name : path.relative_path()) {
      const auto& names = version(inode, lost).names;
      if (!names.contains(name)) return std::nullopt;
      inode = names.at(name);
    }
    return inode;
  }

  std::size_t inode_of(const fs::path& path) {
    if (const auto inode = find(path)) return *inode;
    throw std::logic_error("there is no " + path.string());
  }

  Inode& at(const fs::path& path) { return inodes_[inode_of(path)]; }

  Inode& create(const fs::path& path) {
    before_step();
    at(path.parent_path()).now.names[path.filename()] = inodes_.size();
    return inodes_.emplace_back();
  }

  FolderContents read(const fs::path& folder, const Lost& lost) const {
    const std::optional<std::size_t> top = find(folder, lost);
    if (!top) return std::nullopt;
    std::map<std::string, std::string> files;
    for (std::deque<std::pair<fs::path, std::size_t>> queue{{"", *top}}; !queue.empty();
         queue.pop_front()) {
      const Version& found = version(queue.front().second, lost);
      if (found.contents) files[queue.front().first] = *found.contents;
      for (const auto& [name, inode] : found.names)
        queue.emplace_back(queue.front().first / name, inode);
    }
    return files;
  }

  std::deque<Inode> inodes_ = std::deque<Inode>(1);  ///< The first is the root.
};

class CheckpointFolder : public ::testing::Test {
 protected:
  using Outcomes = std::set<FolderContents>;

  void write(const FolderContents& files) {
    detail::write_folder_atomically(disk, "/", folder, [&](const detail::AddFile& add) {
      for (const auto& [path, text] : files.value()) add(path, detail::bytes_of(text));
    });
  }

  void remove() { detail::remove_folder_atomically(disk, folder); }

  /// Everything that a power cut before any step of `action` could leave.
  Outcomes after_a_power_cut_during(const std::function<void()>& action) {
    Outcomes outcomes;
    disk.before_step = [&] { outcomes.merge(disk.after_power_cut(folder)); };
    action();
    disk.before_step = [] {};
    return outcomes;
  }

  /// Fails each step of `action` in turn, from the present state, and gives everything that the
  /// failure or a power cut after it could leave. After each, a second try must give `intended`.
  Outcomes after_a_failure_during(const std::function<void()>& action,
                                  const FolderContents& intended) {
    const UnreliableDisk start = disk;
    Outcomes outcomes;
    for (int failing = 0;; ++failing) {
      int steps = 0;
      disk = start;
      disk.before_step = [&] {
        if (steps++ == failing) throw Error("injected");
      };
      const std::string error = error_of(action);
      disk.before_step = [] {};
      if (steps <= failing) return outcomes;
      EXPECT_EQ(error, "injected") << "step " << failing;
      outcomes.merge(disk.after_power_cut(folder));
      action();
      EXPECT_EQ(disk.contents_of(folder), intended) << "step " << failing;
    }
  }

  UnreliableDisk disk;
  const fs::path folder = "/checkpoints/0/iteration-3";
  const FolderContents absent = std::nullopt;
  const FolderContents first{{{"manifest.json", "m1"}, {"model", "w1"}, {"ranks/0/own", "r1"}}};
  const FolderContents second{{{"manifest.json", "m2"}, {"ranks/1/own", "r2"}}};
};

TEST_F(CheckpointFolder, APowerCutDuringAWriteLeavesItWholeOrAbsent) {
  EXPECT_EQ(after_a_power_cut_during([&] { write(first); }), (Outcomes{absent, first}));
}

TEST_F(CheckpointFolder, SurvivesAPowerCutOnceTheWriteHasReturned) {
  write(first);
  EXPECT_EQ(disk.after_power_cut(folder), Outcomes{first});
}

TEST_F(CheckpointFolder, APowerCutDuringAReplacementNeverMixesOldAndNewFiles) {
  write(first);
  EXPECT_EQ(after_a_power_cut_during([&] { write(second); }), (Outcomes{first, absent, second}));
  EXPECT_EQ(disk.after_power_cut(folder), Outcomes{second});
}

TEST_F(CheckpointFolder, APowerCutDuringARemovalLeavesItWholeOrAbsent) {
  write(first);
  EXPECT_EQ(after_a_power_cut_during([&] { remove(); }), (Outcomes{first, absent}));
  EXPECT_EQ(disk.after_power_cut(folder), Outcomes{absent});
}

TEST_F(CheckpointFolder, AFailureAtAnyStepOfAWriteLeavesItWholeOrAbsent) {
  EXPECT_EQ(after_a_failure_during([&] { write(first); }, first), (Outcomes{absent, first}));
}

TEST_F(CheckpointFolder, AFailureAtAnyStepOfAReplacementNeverMixesOldAndNewFiles) {
  write(first);
  EXPECT_EQ(after_a_failure_during([&] { write(second); }, second),
            (Outcomes{first, absent, second}));
}

TEST_F(CheckpointFolder, AFailureAtAnyStepOfARemovalLeavesItWholeOrAbsent) {
  write(first);
  EXPECT_EQ(after_a_failure_during([&] { remove(); }, absent), (Outcomes{first, absent}));
}

TEST_F(CheckpointFolder, AWriteThatFailsGivesItsDiskSpaceBack) {
  const auto runs_out_of_space = [](const detail::AddFile& add) {
    add("model", detail::bytes_of(std::string("w1")));
    throw Error("full");
  };
  EXPECT_EQ(
      error_of([&] { detail::write_folder_atomically(disk, "/", folder, runs_out_of_space); }),
      "full");
  EXPECT_THAT(disk.contents_of("/"), ::testing::Optional(IsEmpty()));
}

}  // namespace
}  // namespace corral::test
