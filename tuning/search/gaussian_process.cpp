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
      for (Index k = 0; k < coordinates(); ++k) {
        // This is the hot loop, so it spells `squared_distances` out and makes no temporary.
        if (is_ordered[k]) {
          squares.col(j) += weights[k] * (one.col(k) - other(j, k)).square();
        } else {
          squares.col(j) += weights[k] * (one.col(k) != other(j, k)).cast<double>();
        }
      }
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

/// A row for each pair of points, with its squared distance in each coordinate. The pairs are in
/// the order of a matrix's entries below the diagonal, column by column.
MatrixXd pair_squares(const ArrayXXd& points, const std::vector<bool>& is_ordered) {
  const Index count = points.rows();
  MatrixXd squares(count * (count - 1) / 2, points.cols());
  for (Index k = 0; k < points.cols(); ++k) {
    for (Index j = 0, first = 0; j < count; first += count - ++j) {
      squares.col(k).segment(first, count - j - 1) =
          squared_distances(points.col(k).tail(count - j - 1), points(j, k), is_ordered[k]);
    }
  }
  return squares;
}

/// The lower triangle of the inverse of the matrix that has this factor. It works in blocks of
/// columns, to skip the zeros above the diagonal.
MatrixXd lower_inverse(const Eigen::LLT<MatrixXd>& factor) {
  constexpr Index kBlock = 16;
  const Index count = factor.rows();
  MatrixXd inverse = MatrixXd::Identity(count, count);
  for (Index first = 0; first < count; first += kBlock) {
    const Index rest = count - first;
    const auto lower =
        factor.matrixLLT().bottomRightCorner(rest, rest).triangularView<Eigen::Lower>();
    auto columns = inverse.block(first, first, rest, std::min(kBlock, rest));
    lower.solveInPlace(columns);
    lower.transpose().solveInPlace(columns);
  }
  return inverse;
}

/// The gradient in `kernel.logs` of the log marginal likelihood plus a log prior. The prior is
/// Optuna's, which favours length scales and an amplitude near 1, and little noise.
ArrayXd gradient_of(const Matern& kernel, const MatrixXd& squares, const VectorXd& scores) {
  const Index count = scores.size();
  const Index coordinates = kernel.coordinates();
  const ArrayXd weights = kernel.logs.head(coordinates).exp();
  const ArrayXd distance = (squares * (5 * weights).matrix()).array().sqrt();
  const ArrayXd decay = kernel.amplitude() * (-distance).exp();
  const ArrayXd between = (1 + distance + distance.square() / 3) * decay;
  MatrixXd covariance = MatrixXd::Identity(count, count) * kernel.amplitude();
  for (Index j = 0, first = 0; j < count; first += count - ++j)
    covariance.col(j).tail(count - j - 1) = between.segment(first, count - j - 1);
  const Eigen::LLT<MatrixXd> factor = kernel.factor_with_noise(std::move(covariance));
  const MatrixXd inverse = lower_inverse(factor);
  const VectorXd alpha = factor.solve(scores);

  // The likelihood changes by the sum of these, each times the change in its pair's covariance.
  ArrayXd pull(squares.rows());
  for (Index j = 0, first = 0; j < count; first += count - ++j) {
    const Index below = count - j - 1;
    pull.segment(first, below) = alpha[j] * alpha.tail(below) - inverse.col(j).tail(below);
  }
  const double pull_of_diagonal = (alpha.squaredNorm() - inverse.trace()) / 2;
  const VectorXd by_square = pull * (-5.0 / 6) * (1 + distance) * decay;

  ArrayXd gradient(kernel.logs.size());
  gradient.head(coordinates) =
      weights * (squares.transpose() * by_square).array() + 0.1 / weights - 0.1 * weights;
  gradient[coordinates] =
      (pull * between).sum() + 1 + (kernel.amplitude() * (pull_of_diagonal - 1));
  gradient[coordinates + 1] = (kernel.noise() * (pull_of_diagonal - 30)) + 0.1;
  return gradient;
}

/// Climbs by Rprop, which needs only the gradient's signs and no line search (Blum and Riedmiller
/// 2013). It always starts from the same place, so that a resumed study finds the same kernel.
Matern fitted_to(const ArrayXXd& points, const VectorXd& scores,
                 const std::vector<bool>& is_ordered) {
  Matern kernel{ArrayXd::Zero(points.cols() + 2)};
  kernel.logs[points.cols() + 1] = -4;
  const MatrixXd squares = pair_squares(points, is_ordered);
  ArrayXd steps = ArrayXd::Constant(kernel.logs.size(), 0.4);
  ArrayXd last_signs = ArrayXd::Zero(kernel.logs.size());
  for (int step = 0; step < kFittingSteps && steps.maxCoeff() > 0.05; ++step) {
    const ArrayXd signs = gradient_of(kernel, squares, scores).sign();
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
  Eigen::MatrixXf single_factor;
  VectorXd alpha;

  void condition() {
    factor =
        kernel.factor_with_noise(kernel.covariance(kernel.distances(points, points, is_ordered)));
    single_factor = factor.matrixLLT().cast<float>();
    alpha = factor.solve(scores);
  }

  /// Has a column for each of `others`.
  MatrixXd covariance_with(const std::vector<Inputs>& others) const {
    return kernel.covariance(
        kernel.distances(points, rows_of(others, is_ordered.size()), is_ordered));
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

GaussianProcess::GaussianProcess(GaussianProcess&&) noexcept = default;
GaussianProcess& GaussianProcess::operator=(GaussianProcess&&) noexcept = default;
GaussianProcess::~GaussianProcess() = default;

void GaussianProcess::believe(const std::vector<Inputs>& points) {
  if (points.empty()) return;
  State& state = *state_;
  const std::vector<double> believed = means(points);
  const Index known = state.points.rows();
  const Index added = std::ssize(points);
  state.points.conservativeResize(known + added, Eigen::NoChange);
  state.points.bottomRows(added) = rows_of(points, state.is_ordered.size());
  state.scores.conservativeResize(known + added);
  for (Index i = 0; i < added; ++i) state.scores[known + i] = believed[i];
  state.condition();
}

std::vector<GaussianProcess::Prediction> GaussianProcess::predict(
    const std::vector<Inputs>& points) const {
  const State& state = *state_;
  const MatrixXd covariance = state.covariance_with(points);
  const VectorXd means = covariance.transpose() * state.alpha;
  // This is most of a search's time. Single precision halves it, with an error near kLeastNoise.
  Eigen::MatrixXf explained = covariance.cast<float>();
  state.single_factor.triangularView<Eigen::Lower>().solveInPlace(explained);
  std::vector<Prediction> predictions;
  for (Index i = 0; i < means.size(); ++i) {
    const double variance =
        state.kernel.amplitude() - explained.col(i).cast<double>().squaredNorm();
    predictions.push_back({means[i], std::sqrt(std::max(variance, kLeastNoise))});
  }
  return predictions;
}

std::vector<double> GaussianProcess::means(const std::vector<Inputs>& points) const {
  const VectorXd means = state_->covariance_with(points).transpose() * state_->alpha;
  return {means.begin(), means.end()};
}

double GaussianProcess::leave_one_out_error() const {
  // Rasmussen and Williams 2006, equation 5.12.
  return (state_->alpha.array() / lower_inverse(state_->factor).diagonal().array()).square().mean();
}

}  // namespace corral::detail
