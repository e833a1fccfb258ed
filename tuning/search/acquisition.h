#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "tuning/search/gaussian_process.h"

namespace corral::detail {

/// A trial that has a result.
struct Sample {
  Inputs inputs;
  double cost = 0;                   ///< Infinite if it failed.
  std::vector<double> violations{};  ///< As in Observation.
  double total_violation = 0;
  double step = 0;
  bool is_partial = false;  ///< It was cut short, or still runs.
};

/// Thins out a long study. Moves `count` of the items to the front: the first half of that many,
/// and others evenly spaced.
template <class T>
void bring_sample_forward(std::vector<T>& items, std::size_t count) {
  if (items.size() <= count) return;
  const std::size_t kept = count / 2;
  for (std::size_t i = kept; i < count; ++i)
    std::swap(items[i], items[kept + ((i - kept) * (items.size() - kept) / (count - kept))]);
}

/// Says how promising a point is: the logarithm of its expected improvement (Ament et al. 2023),
/// times its chance of meeting each constraint (Gardner et al. 2014).
///
/// Where some scores are partial, how far a trial has trained is one more coordinate, and points
/// are judged at the full length. A running trial that has no score is believed to score its mean
/// (Ginsbourger et al. 2010), which keeps parallel trials apart.
class Acquisition {
 public:
  /// Fits a Gaussian process to the warped scores, and one to each constraint. The kernels are
  /// fitted to the first `fitted` of the samples.
  Acquisition(const std::vector<bool>& is_ordered, std::span<const Sample* const> samples,
              std::size_t fitted, const std::vector<Inputs>& running);

  std::vector<double> merits(const std::vector<Inputs>& points) const;

 private:
  struct Constraint {
    GaussianProcess model;
    double bound;  ///< It holds where the model's value is at most this.
  };

  /// Nothing if too few samples have the constraint's metric.
  static std::optional<Constraint> fit_constraint(const std::vector<bool>& is_ordered,
                                                  std::span<const Sample* const> samples,
                                                  std::size_t fitted, std::size_t constraint);

  /// The points as `model_` takes them.
  std::vector<Inputs> at_full_length(std::vector<Inputs> points) const;

  bool has_lengths_;
  GaussianProcess model_;
  std::vector<Constraint> constraints_;
  std::optional<double> to_beat_;  ///< Nothing until some trial has met the constraints.
};

}  // namespace corral::detail
