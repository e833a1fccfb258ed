#pragma once

#include <map>
#include <string>

#include <ATen/core/Generator.h>

#include "corral/torch/tensors.h"
#include "corral/trial.h"
#include "trainers/torch/tensor_entries.h"

namespace corral::detail {

/// Seeds and checkpoints one rank's generators.
///
/// Setting up a trainable draws numbers too, as for a model's first weights. So that training
/// resumes with the very next number, a restored state is applied again after each step of set-up.
class Generators {
 public:
  Generators(Trial& trial, c10::Device device);
  Generators(const Generators&) = delete;
  Generators& operator=(const Generators&) = delete;

  void after_set_up_step();

 private:
  void seed();
  void save(Checkpoint& checkpoint) const;
  void load(const Checkpoint& checkpoint);

  const Trial& trial_;
  std::map<std::string, at::Generator> generators_;  ///< By the kind of device.
  NamedTensors restored_;
  std::int64_t restored_at_ = -1;
  bool set_up_begun_ = false;
};

}  // namespace corral::detail
