#include "runtime/node_connection.h"

#include <map>

#include "support/fixtures.h"

namespace corral::test {
namespace {

using namespace detail;

/// A spoke, with what it has heard.
struct Client {
  Client(EventLoop& loop, const ServerAddress& server, const KeyPair& keys, Seconds timeout)
      : connection(loop, server, keys, timeout,
                   {[this](std::string_view bytes) { received.emplace_back(bytes); },
                    [this](const std::string& cause) { loss = cause; }}) {}

  std::vector<std::string> received;
  std::string loss;
  NodeConnection connection;
};

class NodeConnections : public ::testing::Test {
 protected:
  void start_server(Seconds timeout) {
    server = std::make_unique<NodeServer>(
        loop, 0, timeout,
        NodeServer::Handlers{
            [this](std::size_t node, std::string_view bytes) { received[node] += bytes; },
            [this](std::size_t node, const std::string& cause) { losses[node] = cause; }});
    server->admit(7, keys.public_key);
    address = {"127.0.0.1", server->port(), server->public_key()};
  }

  void run_until(const std::function<bool()>& condition) {
    const TimePoint deadline = deadline_after(Seconds(60));
    while (!condition() && Clock::now() < deadline) loop.run_once();
    ASSERT_TRUE(condition());
  }

  EventLoop loop;
  KeyPair keys = KeyPair::generate();
  std::unique_ptr<NodeServer> server;
  ServerAddress address;
  std::map<std::size_t, std::string> received;
  std::map<std::size_t, std::string> losses;
};

TEST_F(NodeConnections, DeliverInOrderBothWays) {
  start_server(60s);
  Client client(loop, address, keys, 60s);
  std::string sent;
  for (int i = 0; i < 5000; ++i) {
    client.connection.send(std::to_string(i));
    sent += std::to_string(i);
  }
  run_until([&] { return received[7].size() == sent.size(); });
  EXPECT_EQ(received[7], sent);

  const std::string large(3 << 20, 'x');
  server->send(7, large);
  server->send(7, "after");
  run_until([&] { return client.received.size() == 2; });
  EXPECT_TRUE(client.received == (std::vector<std::string>{large, "after"}));
}

TEST_F(NodeConnections, AClientWithAnotherKeyCanNeitherSendNorReceive) {
  start_server(60s);
  Client stranger(loop, address, KeyPair::generate(), 1s);
  Client impostor(loop, address, {keys.public_key, KeyPair::generate().secret_key}, 1s);
  Client member(loop, address, keys, 60s);
  stranger.connection.send("stranger");
  impostor.connection.send("impostor");
  member.connection.send("member");
  run_until([&] {
    server->send(7, "for the member");
    return !stranger.loss.empty() && !impostor.loss.empty() && !member.received.empty();
  });
  EXPECT_THAT(received, ElementsAre(std::pair<const std::size_t, std::string>(7, "member")));
  EXPECT_THAT(stranger.received, IsEmpty());
  EXPECT_THAT(impostor.received, IsEmpty());
}

TEST_F(NodeConnections, AClientSendsNothingToAServerWithAnotherKey) {
  start_server(60s);
  address.public_key = KeyPair::generate().public_key;
  Client client(loop, address, keys, 1s);
  client.connection.send("secret");
  run_until([&] { return !client.loss.empty(); });
  EXPECT_THAT(received, IsEmpty());
}

TEST_F(NodeConnections, AClientThatSendsNoHeartbeatsIsLost) {
  start_server(1s);
  EventLoop never_run;
  Client client(never_run, address, keys, 60s);
  client.connection.send("last words");
  run_until([&] { return losses.contains(7); });
  EXPECT_EQ(received[7], "last words");
  EXPECT_THAT(losses[7], HasSubstr("no word"));
}

}  // namespace
}  // namespace corral::test
