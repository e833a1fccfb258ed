#include "tuning/search/gaussian_process.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>

namespace corral::detail {
namespace {

using Eigen::ArrayXd;
using Eigen::ArrayXXd;
using Eigen::Index;
using Eigen::MatrixXd;
using Eigen::VectorXd;

/// Keeps the covariance positive definite, even for equal points.
constexpr double kLeastNoise = 1e-6;
constexpr int kFittingSteps = 30;

/// A row for each point.
ArrayXXd rows_of(const std::vector<Inputs>& points, std::size_t coordinates) {
  ArrayXXd rows(points.size(), coordinates);
  for (Index i = 0; i < rows.rows(); ++i)
    rows.row(i) = Eigen::Map<const ArrayXd>(points[i].data(), rows.cols());
  return rows;
}

/// The squared distance in one coordinate from each of `these` to `other`.
ArrayXd squared_distances(const Eigen::Ref<const ArrayXd>& these, double other, bool is_ordered) {
  if (is_ordered) return (these - other).square();
  return (these != other).cast<double>();
}

struct Matern {
  /// The logarithms of each coordinate's inverse squared length scale, of the amplitude, and of the
  /// noise.
  ArrayXd logs;

  Index coordinates() const { return logs.size() - 2; }
  double amplitude() const { return std::exp(logs[coordinates()]); }
  double noise() const { return std::exp(logs[coordinates() + 1]); }

  /// The scaled distance between each row of `one` and each of `other`.
  ArrayXXd distances(const ArrayXXd& one, const ArrayXXd& other,
                     const std::vector<bool>& is_ordered) const {
    const ArrayXd weights = 5 * logs.head(coordinates()).exp();
    ArrayXXd squares = ArrayXXd::Zero(one.rows(), other.rows());
    for (Index j = 0; j < other.rows(); ++j) {
      for (Index k = 0; k < coordinates(); ++k)
        squares.col(j) += weights[k] * squared_distances(one.col(k), other(j, k), is_ordered[k]);
    }
    return squares.sqrt();
  }

  MatrixXd covariance(const ArrayXXd& distance) const {
    return amplitude() * (1 + distance + distance.square() / 3) * (-distance).exp();
  }

  Eigen::LLT<MatrixXd> factor_with_noise(MatrixXd covariance) const {
    covariance.diagonal().array() += noise() + kLeastNoise;
    return Eigen::LLT<MatrixXd>(covariance);
  }
};

/// The gradient in `kernel.logs` of the log marginal likelihood plus a log prior. The prior is
/// Optuna's, which favours length scales and an amplitude near 1, and little noise.
ArrayXd gradient_of(const Matern& kernel, const ArrayXXd& points, const VectorXd& scores,
                    const std::vector<bool>& is_ordered) {
  const Index count = points.rows();
  const Index coordinates = kernel.coordinates();
  const ArrayXXd distance = kernel.distances(points, points, is_ordered);
  const MatrixXd covariance = kernel.covariance(distance);
  const MatrixXd inverse =
      kernel.factor_with_noise(covariance).solve(MatrixXd::Identity(count, count));
  const VectorXd alpha = inverse * scores;
  // The likelihood changes by the sum of these, each times its entry's change in the covariance.
  const ArrayXXd pull = (alpha * alpha.transpose() - inverse).array() / 2;
  const ArrayXXd by_square =
      pull * (-5.0 / 6) * kernel.amplitude() * (1 + distance) * (-distance).exp();

  ArrayXd gradient(kernel.logs.size());
  for (Index k = 0; k < coordinates; ++k) {
    double sum = 0;
    for (Index j = 0; j < count; ++j)
      sum +=
          (by_square.col(j) * squared_distances(points.col(k), points(j, k), is_ordered[k])).sum();
    const double weight = std::exp(kernel.logs[k]);
    gradient[k] = (weight * sum) + (0.1 / weight) - (0.1 * weight);
  }
  gradient[coordinates] = (pull * covariance.array()).sum() + 1 - kernel.amplitude();
  gradient[coordinates + 1] = (kernel.noise() * (pull.matrix().trace() - 30)) + 0.1;
  return gradient;
}

/// Climbs by Rprop, which needs only the gradient's signs and no line search (Blum and Riedmiller
/// 2013). It always starts from the same place, so that a resumed study finds the same kernel.
Matern fitted_to(const ArrayXXd& points, const VectorXd& scores,
                 const std::vector<bool>& is_ordered) {
  Matern kernel{ArrayXd::Zero(points.cols() + 2)};
  kernel.logs[points.cols() + 1] = -4;
  ArrayXd steps = ArrayXd::Constant(kernel.logs.size(), 0.4);
  ArrayXd last_signs = ArrayXd::Zero(kernel.logs.size());
  for (int step = 0; step < kFittingSteps && steps.maxCoeff() > 0.05; ++step) {
    const ArrayXd signs = gradient_of(kernel, points, scores, is_ordered).sign();
    const ArrayXd agreement = signs * last_signs;
    steps = (agreement > 0).select(steps * 1.2, (agreement < 0).select(steps / 2, steps));
    last_signs = (agreement < 0).select(0, signs);
    const ArrayXd moved = (kernel.logs + last_signs * steps).max(std::log(kLeastNoise));
    steps =
        (moved == kernel.logs && last_signs != 0).select(0, steps);  // It has reached its bound.
    kernel.logs = moved;
  }
  return kernel;
}

}  // namespace

struct GaussianProcess::State {
  std::vector<bool> is_ordered;
  ArrayXXd points;
  VectorXd scores;
  Matern kernel;
  Eigen::LLT<MatrixXd> factor;
  VectorXd alpha;

  void condition() {
    factor =
        kernel.factor_with_noise(kernel.covariance(kernel.distances(points, points, is_ordered)));
    alpha = factor.solve(scores);
  }
};

GaussianProcess::GaussianProcess(const std::vector<bool>& is_ordered,
                                 const std::vector<Inputs>& points,
                                 const std::vector<double>& scores, std::size_t fitted)
    : state_(std::make_unique<State>()) {
  State& state = *state_;
  state.is_ordered = is_ordered;
  state.points = rows_of(points, is_ordered.size());
  state.scores = Eigen::Map<const VectorXd>(scores.data(), std::ssize(scores));
  const auto count = static_cast<Index>(std::min(fitted, points.size()));
  state.kernel = fitted_to(state.points.topRows(count), state.scores.head(count), is_ordered);
  state.condition();
}

GaussianProcess::~GaussianProcess() = default;

void GaussianProcess::believe(const std::vector<Inputs>& points) {
  if (points.empty()) return;
  State& state = *state_;
  const std::vector<Prediction> predictions = predict(points);
  const Index known = state.points.rows();
  const Index added = std::ssize(points);
  state.points.conservativeResize(known + added, Eigen::NoChange);
  state.points.bottomRows(added) = rows_of(points, state.is_ordered.size());
  state.scores.conservativeResize(known + added);
  for (Index i = 0; i < added; ++i) state.scores[known + i] = predictions[i].mean;
  state.condition();
}

std::vector<GaussianProcess::Prediction> GaussianProcess::predict(
    const std::vector<Inputs>& points) const {
  const State& state = *state_;
  MatrixXd covariance = state.kernel.covariance(state.kernel.distances(
      state.points, rows_of(points, state.is_ordered.size()), state.is_ordered));
  const VectorXd means = covariance.transpose() * state.alpha;
  state.factor.matrixL().solveInPlace(covariance);
  std::vector<Prediction> predictions;
  for (Index i = 0; i < means.size(); ++i) {
    const double variance = state.kernel.amplitude() - covariance.col(i).squaredNorm();
    predictions.push_back({means[i], std::sqrt(std::max(variance, 1e-12))});
  }
  return predictions;
}

}  // namespace corral::detail
