#include <numeric>

#include "actors/counter.h"
#include "workers.h"

namespace corral::test {
namespace {

using Numbers = SharedArray<std::uint64_t>;
constexpr std::size_t kMiB = std::size_t{1} << 20U;

Numbers ones(std::size_t size_bytes) {
  return Numbers(std::vector<std::uint64_t>(size_bytes / 8, 1));
}

/// Whether the address lies in a mapping of one of corral's buffers.
bool is_shared_memory(const void* address) {
  std::istringstream maps(detail::try_read_file("/proc/self/maps").value_or(""));
  for (std::string line; std::getline(maps, line);) {
    const auto at = reinterpret_cast<std::uintptr_t>(address);
    if (at >= std::stoull(line, nullptr, 16) &&
        at < std::stoull(line.substr(line.find('-') + 1), nullptr, 16)) {
      return line.find("memfd:corral") != std::string::npos;
    }
  }
  return false;
}

class Shelf {
 public:
  static constexpr auto interface() {
    return Actor<Shelf()>("Shelf")
        .method<&Shelf::keep>("keep")
        .method<&Shelf::kept>("kept")
        .method<&Shelf::make>("make")
        .method<&Shelf::pass_to>("pass_to")
        .method<&Shelf::sum>("sum")
        .method<&Shelf::swap>("swap");
  }

  void keep(Object<Numbers> object) { object_ = std::move(object); }
  Object<Numbers> kept() const { return object_; }
  void make(std::size_t size_bytes) { object_ = this_actor::cluster().put(ones(size_bytes)); }
  void pass_to(const Handle<Shelf>& other) const;
  std::uint64_t sum() const {
    const Numbers numbers = object_.get();
    return std::reduce(numbers.begin(), numbers.end());
  }

  /// Returns the last call's array, and whether this one's came in shared memory.
  std::pair<Numbers, bool> swap(Numbers numbers) {
    const bool shared = is_shared_memory(numbers.data());
    return {std::exchange(array_, std::move(numbers)), shared};
  }

 private:
  Object<Numbers> object_;
  Numbers array_;
};

void Shelf::pass_to(const Handle<Shelf>& other) const { other.call<&Shelf::keep>(object_).get(); }

class Objects : public ActorTest {
 protected:
  void limit_store() { cluster = Cluster({.simulate = 1, .store_bytes = 3 * kMiB}); }
  bool has_room() const {
    return error_of([&] { cluster.put(ones(2 * kMiB)); }).starts_with("(nothing");
  }
};

TEST_F(Objects, AreMappedWithoutACopy) {
  const Numbers numbers = cluster.put(ones(kMiB)).get();
  EXPECT_TRUE(is_shared_memory(numbers.data()));
  cluster.put(Numbers(std::vector<std::uint64_t>(kMiB / 8, 2)));
  EXPECT_EQ(std::reduce(numbers.begin(), numbers.end()), kMiB / 8)
      << "a view outlives its Object, and is not recycled";
}

TEST_F(Objects, AGigabyteReachesAnActor) {
  const auto shelf = cluster.spawn<Shelf>({});
  shelf.call<&Shelf::keep>(cluster.put(ones(1024 * kMiB)));
  EXPECT_EQ(shelf.call<&Shelf::sum>().get(), 1024 * kMiB / 8);
}

TEST_F(Objects, LargeArgumentsAndResultsTravelInSharedMemory) {
  const auto shelf = cluster.spawn<Shelf>({});
  EXPECT_FALSE(shelf.call<&Shelf::swap>(ones(64)).get().second);
  EXPECT_TRUE(shelf.call<&Shelf::swap>(ones(8 * kMiB)).get().second);
  const Numbers returned = shelf.call<&Shelf::swap>(Numbers()).get().first;
  EXPECT_TRUE(is_shared_memory(returned.data()));
  EXPECT_EQ(std::reduce(returned.begin(), returned.end()), kMiB);
}

TEST_F(Objects, OutliveTheActorThatMadeThem) {
  const auto shelves =
      std::array{cluster.spawn<Shelf>({}), cluster.spawn<Shelf>({}), cluster.spawn<Shelf>({})};
  shelves[0].call<&Shelf::make>(800);
  for (const std::size_t from : {0, 1}) {
    shelves.at(from).call<&Shelf::pass_to>(shelves.at(from + 1)).get();
    shelves.at(from).kill();
  }
  const Object<Numbers> object = shelves[2].call<&Shelf::kept>().get();
  shelves[2].kill();
  EXPECT_EQ(object.get().size(), 100);
}

TEST_F(Objects, AreFreedWithTheLastReferenceEvenIfItsHolderIsKilled) {
  limit_store();
  const auto shelf = cluster.spawn<Shelf>({});
  shelf.call<&Shelf::make>(2 * kMiB).get();
  EXPECT_THAT(error_of([&] { cluster.put(ones(2 * kMiB)); }),
              AllOf(HasSubstr("the object store is full"), HasSubstr("of 3 MiB")));
  shelf.kill();
  EXPECT_TRUE(eventually([&] { return has_room(); }));
}

TEST_F(Objects, AStoreFullOfArgumentsBlocksTheCallerUntilThereIsRoom) {
  cluster = Cluster({.simulate = 1, .store_bytes = 8 * kMiB});
  const auto shelf = cluster.spawn<Shelf>();
  for (int call = 0; call < 50; ++call) shelf.call<&Shelf::keep>(cluster.put(ones(kMiB)));
  EXPECT_EQ(shelf.call<&Shelf::sum>().get(), kMiB / 8);
}

TEST_F(Objects, KeepTheObjectsInsideThemAlive) {
  limit_store();
  auto outer = cluster.put(std::vector{cluster.put(ones(2 * kMiB))});
  EXPECT_FALSE(has_room());
  EXPECT_EQ(outer.get().at(0).get().size(), kMiB / 4);
  outer = {};
  EXPECT_TRUE(has_room());
}

}  // namespace

void register_object_actors(Registry& registry) { registry.actor<Shelf>(); }

}  // namespace corral::test
