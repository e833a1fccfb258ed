#include <atomic>
#include <thread>

#include "actors/api/cluster_state.h"
#include "actors/counter.h"
#include "actors/head/head.h"
#include "actors/peer/outbound.h"
#include "workers.h"

namespace corral::test {
namespace {

class Relay {
 public:
  static constexpr auto interface() {
    return Actor<Relay(Handle<Counter>)>("Relay")
        .method<&Relay::add>("add")
        .method<&Relay::add_to_named>("add_to_named")
        .method<&Relay::spawn_another>("spawn_another")
        .method<&Relay::wait_on_self>("wait_on_self");
  }

  explicit Relay(Handle<Counter> counter) : counter_(std::move(counter)) {}

  std::int64_t add(int amount) const { return counter_.call<&Counter::add>(amount).get(); }
  std::int64_t add_to_named(const std::string& name) const {
    return cluster_.find<Counter>(name).call<&Counter::add>(1).get();
  }
  Handle<Counter> spawn_another() const { return cluster_.spawn<Counter>({}, 100); }
  void wait_on_self() const { self_.call<&Relay::add>(1).get(); }

 private:
  Handle<Counter> counter_;
  Cluster cluster_ = this_actor::cluster();
  Handle<Relay> self_ = own_handle();

  static Handle<Relay> own_handle();
};

Handle<Relay> Relay::own_handle() { return this_actor::handle<Relay>(); }

/// Claims Counter's name, with another signature.
struct Impostor {
  static constexpr auto interface() {
    return Actor<Impostor(int)>("Counter").method<&Impostor::add>("add");
  }
  double add(double amount) { return total += amount; }
  double total = 0;
};

struct Unregistered {
  static constexpr auto interface() {
    return Actor<Unregistered()>("Unregistered").method<&Unregistered::get>("get");
  }
  int get() const { return value; }
  int value = 0;
};

/// Makes calls and waits for none of them.
class Sprayer {
 public:
  static constexpr auto interface() {
    return Actor<Sprayer(Handle<Counter>)>("Sprayer").method<&Sprayer::spray_and_stop>(
        "spray_and_stop");
  }

  explicit Sprayer(Handle<Counter> counter) : counter_(std::move(counter)) {}

  void spray_and_stop(int calls) const;

 private:
  Handle<Counter> counter_;
};

void Sprayer::spray_and_stop(int calls) const {
  for (int i = 0; i < calls; ++i) counter_.call<&Counter::add>(1);
  this_actor::handle<Sprayer>().stop();
}

using Calls = ActorTest;

TEST_F(Calls, AnActorsOwnCallsAreDeliveredBeforeItEnds) {
  const auto counter = cluster.spawn<Counter>({}, 0);
  cluster.spawn<Sprayer>({}, counter).call<&Sprayer::spray_and_stop>(1000);
  EXPECT_TRUE(eventually([&] { return counter.call<&Counter::add>(0).get() == 1000; }));
}

TEST(Signatures, IncludeTheFieldTypesOfRecursiveStructs) {
  struct Tree {
    std::vector<Tree> branches;
    std::optional<float> leaf;
  };
  std::string text;
  detail::describe_type<std::vector<Tree>>(text);
  EXPECT_THAT(text, HasSubstr(std::string("<") + typeid(float).name() + ">"));
}

TEST_F(Calls, RunInOrderInAProcessOfTheirOwn) {
  const auto counter = cluster.spawn<Counter>({}, 10);
  const auto first = counter.call<&Counter::add>(5);
  EXPECT_EQ(counter.call<&Counter::add>(1).get(), 16);
  EXPECT_EQ(first.get(), 15);
  EXPECT_NE(counter.call<&Counter::pid>().get(), ::getpid());
}

TEST_F(Calls, AMillionPipelinedCallsArriveInOrder) {
  const auto counter = cluster.spawn<Counter>({}, 0);
  std::vector<Future<std::int64_t>> samples;
  for (int call = 1; call <= 1'000'000; ++call) {
    auto future = counter.call<&Counter::add>(1);
    if (call % 1000 == 0) samples.push_back(std::move(future));
  }
  const std::vector<std::int64_t> totals = gather(samples);
  for (std::size_t i = 0; i < totals.size(); ++i) ASSERT_EQ(totals[i], 1000 * (i + 1));
}

TEST_F(Calls, TooManyUnansweredCallsBlockTheCallerAndNoneIsDropped) {
  const auto counter = cluster.spawn<Counter>({}, 0);
  block(counter);
  std::atomic<std::size_t> made = 0;
  std::jthread caller([&] {
    for (; made < 3000; ++made) counter.call<&Counter::add>(1);
  });
  ASSERT_TRUE(eventually([&] { return made == detail::Outbound::kWindow - 1; }));
  EXPECT_EQ(cluster.spawn<Counter>({}, 1).call<&Counter::add>(1).get(), 2)
      << "other actors are not held up";
  EXPECT_EQ(made, detail::Outbound::kWindow - 1);
  unblock();
  caller.join();
  EXPECT_EQ(counter.call<&Counter::add>(0).get(), 3000);
}

TEST_F(Calls, ManyThreadsMayCallAtOnce) {
  const auto counter = cluster.spawn<Counter>({}, 0);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 500; ++i) counter.call<&Counter::add>(1).get();
    });
  }
  threads.clear();
  EXPECT_EQ(counter.call<&Counter::add>(0).get(), 2000);
}

TEST_F(Calls, AnExceptionReachesGetWithItsMessageActorAndMethod) {
  const auto counter = cluster.spawn<Counter>({}, 3);
  EXPECT_EQ(error_of<RemoteError>([&] { counter.call<&Counter::fail>("broke").get(); }),
            "Counter::fail threw: broke at 3");
  EXPECT_EQ(counter.call<&Counter::add>(1).get(), 4);
}

TEST_F(Calls, GetTimesOutAndWaitReturnsTheReadyFutures) {
  const auto quick = [&] { return cluster.spawn<Counter>({}, 0).call<&Counter::add>(1); };
  const std::vector futures{quick(), block(cluster.spawn<Counter>({}, 7)), quick()};
  EXPECT_THAT(error_of<Timeout>([&] { futures[1].get(10ms); }),
              HasSubstr("Counter::block_until gave no result within 0.01 s"));
  EXPECT_THAT(wait(futures, 2), ElementsAre(0, 2));
  EXPECT_THAT(wait(futures, 3, 10ms), ElementsAre(0, 2));
  EXPECT_FALSE(futures[1].ready());
  unblock();
  EXPECT_THAT(gather(futures), ElementsAre(1, 7, 1));
}

TEST_F(Calls, OnlyACallThatHasNotStartedCanBeCancelled) {
  const auto counter = cluster.spawn<Counter>({}, 0);
  const auto started = block(counter);
  const auto queued = counter.call<&Counter::add>(100);
  queued.cancel();
  started.cancel();
  EXPECT_THROW(queued.get(), Cancelled);
  unblock();
  EXPECT_EQ(counter.call<&Counter::add>(1).get(), 1);
  EXPECT_EQ(started.get(), 0);
}

TEST_F(Calls, HandlesTravelBetweenActorsAndKeepThemAlive) {
  const auto relay = cluster.spawn<Relay>({}, cluster.spawn<Counter>({}, 1));
  EXPECT_EQ(relay.call<&Relay::add>(2).get(), 3);
  const Handle<Counter> offspring = relay.call<&Relay::spawn_another>().get();
  relay.kill();
  EXPECT_EQ(offspring.call<&Counter::add>(1).get(), 101);
}

TEST_F(Calls, ActorsAreFoundByName) {
  cluster.spawn<Counter>({.name = "tally"}, 5);
  EXPECT_EQ(cluster.spawn<Relay>({}, Handle<Counter>()).call<&Relay::add_to_named>("tally").get(),
            6);
  EXPECT_THAT(error_of<InvalidInput>([&] { cluster.find<Counter>("taly"); }),
              HasSubstr("did you mean 'tally'"));
  EXPECT_THAT(error_of<InvalidInput>([&] { cluster.find<Relay>("tally"); }),
              HasSubstr("is a Counter"));
  EXPECT_THAT(error_of<InvalidInput>([&] { cluster.spawn<Counter>({.name = "tally"}, 0); }),
              HasSubstr("already named"));
  cluster.find<Counter>("tally").stop();
  EXPECT_EQ(cluster.spawn<Counter>({.name = "tally"}, 0).call<&Counter::add>(1).get(), 1);
}

TEST_F(Calls, AnActorsWaitOnItselfIsAnError) {
  const auto relay = cluster.spawn<Relay>({}, cluster.spawn<Counter>({}, 0));
  EXPECT_THAT(error_of<RemoteError>([&] { relay.call<&Relay::wait_on_self>().get(); }),
              HasSubstr("cannot wait for a call to itself"));
}

TEST_F(Calls, CallAllReachesEveryRankAndGatherThrowsAtTheFirstFailure) {
  const auto group = cluster.spawn_group<Counter>({.gpus = 3}, 0);
  EXPECT_THAT(gather(group.call_all<&Counter::rank>()), ElementsAre(0, 1, 2));
  EXPECT_EQ(group.gpus().size(), 3);
  block(group[0]);
  EXPECT_THAT(error_of<RemoteError>([&] { gather(group.call_all<&Counter::fail>("no")); }),
              HasSubstr("Counter::fail on rank "));
  unblock();
}

TEST_F(Calls, AWorkerWithOtherSignaturesOrAnotherProtocolVersionIsRefused) {
  EXPECT_THAT(
      error_of<ActorDied>([&] { cluster.spawn<Impostor>({}, 0).call<&Impostor::add>(1).get(); }),
      HasSubstr("other constructor or method signatures"));
  EXPECT_THAT(error_of<ActorDied>(
                  [&] { cluster.spawn<Unregistered>({}).call<&Unregistered::get>().get(); }),
              HasSubstr("add registry.actor<Unregistered>()"));
  // A launcher's first message is its protocol version, and the byte "c" is MessagePack's 99.
  const std::string future_worker = write("future", "#!/bin/sh\nprintf c >&3\nexec sleep 100\n");
  std::filesystem::permissions(future_worker, std::filesystem::perms::owner_all);
  EXPECT_THAT(error_of<ActorDied>([&] {
                cluster.spawn<Counter>({.program = future_worker}, 0).call<&Counter::pid>().get();
              }),
              HasSubstr("speaks protocol version 99"));
}

TEST_F(Calls, AreSentThoughTheCallerNeverWaitsAndAnsweredThoughTheNextOneBlocks) {
  const auto counter = cluster.spawn<Counter>({}, 0);
  counter.call<&Counter::pid>().get();
  std::vector<Future<std::int64_t>> sums;
  for (int i = 0; i < 50; ++i) sums.push_back(counter.call<&Counter::add>(1));
  const Future<std::int64_t> blocked = block(counter);
  EXPECT_EQ(gather(sums, 30s).back(), 50);
  EXPECT_FALSE(blocked.ready());
  unblock();
}

TEST_F(Calls, AMalformedMessageHarmsOnlyItsSender) {
  const auto counter = cluster.spawn<Counter>({}, 0);
  counter.call<&Counter::add>(1).get();
  detail::Transport transport;
  detail::Socket socket = transport.connect(detail::status_of(counter).address + "0");
  const auto send_framed = [&](const std::string& message) {
    std::string frame;
    detail::append_message(frame, message);
    socket.send(frame);
  };
  for (const std::string& bytes :
       {std::string("junk"), std::string(), std::string("?"), std::string("\xdd\xff\xff\xff\xff"),
        std::string(5000, '\x91')}) {
    socket.send(bytes);
    send_framed(bytes);
  }
  send_framed(detail::encode(detail::ToCallee(detail::CallFrame{.id = 1, .method = 77})));
  std::optional<detail::Frame> reply;
  ASSERT_TRUE(eventually([&] { return (reply = socket.try_receive()).has_value(); }));
  EXPECT_THAT(reply.value_or(detail::Frame()).bytes, HasSubstr("no such method"));
  socket.send(std::string(detail::kMaxFrameBytes + 1, 'x'));

  const detail::Channel to_head =
      detail::Channel::connect(detail::ClusterState::of(cluster).head->socket_path());
  to_head.send("junk");
  EXPECT_FALSE(to_head.receive().has_value()) << "it is cut off";
  EXPECT_EQ(counter.call<&Counter::add>(1).get(), 2);
}

TEST_F(Calls, SocketsAreInAFolderThatOnlyTheUserCanEnter) {
  const auto counter = cluster.spawn<Counter>({}, 0);
  counter.call<&Counter::pid>().get();
  const std::filesystem::path folder = detail::ClusterState::of(cluster).head->folder();
  EXPECT_EQ(std::filesystem::status(folder).permissions(), std::filesystem::perms::owner_all);
  EXPECT_THAT(detail::status_of(counter).address,
              ::testing::StartsWith("ipc://" + folder.string() + "/"));
}

}  // namespace

void register_call_actors(Registry& registry) {
  registry.actor<Counter>().actor<Relay>().actor<Sprayer>();
}

}  // namespace corral::test
