#pragma once

#include <corral/torch.h>

/// Fashion-MNIST, from the folder that the config's `data` names. One rank reads it, and all trials
/// share its memory. `part` is "train", or "t10k" for the images that are held out.
inline corral::Samples shared_fashion(corral::Trial& trial, const std::string& part) {
  const std::string prefix = trial.config().get<std::string>("data") + "/" + part;
  return trial.shared(prefix, [&] {
    return corral::Samples{corral::read_idx(prefix + "-images-idx3-ubyte.gz").unsqueeze(1),
                           corral::read_idx(prefix + "-labels-idx1-ubyte.gz").to(torch::kLong)};
  });
}
