#include "runtime/trunk.h"

#include <map>

#include "support/fixtures.h"

namespace corral::test {
namespace {

using namespace detail;

/// A spoke, with what it has heard.
struct Dialler {
  Dialler(EventLoop& loop, const HubAddress& hub, const KeyPair& keys, Seconds patience)
      : spoke(loop, hub, keys, patience,
              {[this](std::string_view bytes) { heard.emplace_back(bytes); },
               [this](const std::string& cause) { loss = cause; }}) {}

  std::vector<std::string> heard;
  std::string loss;
  Spoke spoke;
};

class Trunk : public ::testing::Test {
 protected:
  void open_hub(Seconds patience) {
    hub = std::make_unique<Hub>(
        loop, 0, patience,
        Hub::Handlers{
            [this](std::size_t spoke, std::string_view bytes) { heard[spoke] += bytes; },
            [this](std::size_t spoke, const std::string& cause) { losses[spoke] = cause; }});
    hub->admit(7, keys.public_key);
    address = {"127.0.0.1", hub->port(), hub->public_key()};
  }

  void run_until(const std::function<bool()>& condition) {
    const TimePoint deadline = deadline_after(Seconds(60));
    while (!condition() && Clock::now() < deadline) loop.run_once();
    ASSERT_TRUE(condition());
  }

  EventLoop loop;
  KeyPair keys = KeyPair::generate();
  std::unique_ptr<Hub> hub;
  HubAddress address;
  std::map<std::size_t, std::string> heard;
  std::map<std::size_t, std::string> losses;
};

TEST_F(Trunk, DeliversInOrderBothWays) {
  open_hub(60s);
  Dialler dialler(loop, address, keys, 60s);
  std::string sent;
  for (int i = 0; i < 5000; ++i) {
    dialler.spoke.send(std::to_string(i));
    sent += std::to_string(i);
  }
  run_until([&] { return heard[7].size() == sent.size(); });
  EXPECT_EQ(heard[7], sent);

  const std::string large(3 << 20, 'x');
  hub->send(7, large);
  hub->send(7, "after");
  run_until([&] { return dialler.heard.size() == 2; });
  EXPECT_TRUE(dialler.heard == (std::vector<std::string>{large, "after"}));
}

TEST_F(Trunk, AnotherKeyNeitherHearsNorIsHeard) {
  open_hub(60s);
  Dialler stranger(loop, address, KeyPair::generate(), 1s);
  Dialler impostor(loop, address, {keys.public_key, KeyPair::generate().secret_key}, 1s);
  Dialler member(loop, address, keys, 60s);
  stranger.spoke.send("stranger");
  impostor.spoke.send("impostor");
  member.spoke.send("member");
  run_until([&] {
    hub->send(7, "for the member");
    return !stranger.loss.empty() && !impostor.loss.empty() && !member.heard.empty();
  });
  EXPECT_THAT(heard, ElementsAre(std::pair<const std::size_t, std::string>(7, "member")));
  EXPECT_THAT(stranger.heard, IsEmpty());
  EXPECT_THAT(impostor.heard, IsEmpty());
}

TEST_F(Trunk, ASpokeTellsNothingToAHubWithAnotherKey) {
  open_hub(60s);
  address.public_key = KeyPair::generate().public_key;
  Dialler dialler(loop, address, keys, 1s);
  dialler.spoke.send("secret");
  run_until([&] { return !dialler.loss.empty(); });
  EXPECT_THAT(heard, IsEmpty());
}

TEST_F(Trunk, ASpokeWhoseLoopStandsStillIsLost) {
  open_hub(1s);
  EventLoop never_run;
  Dialler dialler(never_run, address, keys, 60s);
  dialler.spoke.send("last words");
  run_until([&] { return losses.contains(7); });
  EXPECT_EQ(heard[7], "last words");
  EXPECT_THAT(losses[7], HasSubstr("no word"));
}

}  // namespace
}  // namespace corral::test
