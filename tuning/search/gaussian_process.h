#pragma once

#include <memory>
#include <vector>

namespace corral::detail {

/// A point's coordinates. Each lies from 0 to 1, but one that is not ordered only names a category.
using Inputs = std::vector<double>;

/// A Gaussian process with a Matérn 5/2 kernel, a length scale for each coordinate, and noise
/// (Rasmussen and Williams 2006). Two categories lie 1 apart.
class GaussianProcess {
 public:
  struct Prediction {
    double mean = 0;
    double deviation = 0;  ///< Without the noise.
  };

  /// Fits the kernel to the first `fitted` of the points, and then conditions on all. The scores
  /// should have variance 1. The prior mean is 0.
  GaussianProcess(const std::vector<bool>& is_ordered, const std::vector<Inputs>& points,
                  const std::vector<double>& scores, std::size_t fitted);
  GaussianProcess(GaussianProcess&&) noexcept;
  GaussianProcess& operator=(GaussianProcess&&) noexcept;
  ~GaussianProcess();

  /// Conditions on these points too, as if each had scored its present mean. That narrows the
  /// deviation around them, and moves no mean.
  void believe(const std::vector<Inputs>& points);

  std::vector<Prediction> predict(const std::vector<Inputs>& points) const;

  /// The same means as `predict` gives, at a fraction of the cost.
  std::vector<double> means(const std::vector<Inputs>& points) const;

  /// The mean squared error of predicting each score from all the others.
  double leave_one_out_error() const;

 private:
  struct State;  // Keeps Eigen, which compiles slowly, in one file.
  std::unique_ptr<State> state_;
};

}  // namespace corral::detail
