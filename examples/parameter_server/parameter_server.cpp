// Asynchronous gradient descent with plain actors. Four workers pull weights from a server and push
// gradients to it, directly, while the driver only waits.

#include <iostream>
#include <vector>

#include <corral/corral.h>

namespace {

using Vector = std::vector<double>;

class Server {
 public:
  static constexpr auto interface() {
    return corral::Actor<Server(std::size_t)>("Server")
        .method<&Server::pull>("pull")
        .method<&Server::push>("push");
  }

  explicit Server(std::size_t size) : weights_(size) {}

  Vector pull() const { return weights_; }

  void push(const Vector& gradient) {
    for (std::size_t i = 0; i < weights_.size(); ++i) weights_[i] -= 0.05 * gradient[i];
  }

 private:
  Vector weights_;
};

class Worker {
 public:
  static constexpr auto interface() {
    return corral::Actor<Worker(corral::Object<Vector>)>("Worker").method<&Worker::train>("train");
  }

  explicit Worker(const corral::Object<Vector>& target) : target_(target.get()) {}

  void train(const corral::Handle<Server>& server, int steps) const {
    for (int step = 0; step < steps; ++step) {
      Vector gradient = server.call<&Server::pull>().get();
      for (std::size_t i = 0; i < gradient.size(); ++i) gradient[i] -= target_[i];
      server.call<&Server::push>(gradient);  // No need to wait: our next pull runs after it.
    }
  }

 private:
  Vector target_;
};

}  // namespace

int main() {
  corral::init(corral::Registry().actor<Server>().actor<Worker>());

  const corral::Cluster cluster({.simulate = 4});  // Leave the option out to use real GPUs.
  const auto server = cluster.spawn<Server>({}, 3);
  const auto workers = cluster.spawn_group<Worker>({.gpus = 4}, cluster.put(Vector{1, 2, 3}));
  corral::gather(workers.call_all<&Worker::train>(server, 200));

  std::cout << "weights:";
  for (const double weight : server.call<&Server::pull>().get()) std::cout << ' ' << weight;
  std::cout << '\n';
}
