// Wu, Lin and Weng's second method: the p that sums to 1 and minimizes p'Qp, found one coordinate at a time. Trained
// models expect the answer at LIBSVM's stopping point, which is some way from the exact one.
#include "ops/kernels/table/coupling.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/kernels/fixed.hpp"
#include "ops/kernels/run_context.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

constexpr int most_sweeps = 100;
constexpr double tolerance = 0.005;

void fill_form(const void* pairs, int64_t classes, double* form) {
  std::fill_n(form, classes * classes, 0.0);
  for (int64_t i = 0, pair = 0; i < classes; ++i) {
    for (int64_t j = i + 1; j < classes; ++j) {
      const double wins = load_at<float>(pairs, pair++), losses = 1 - wins;
      form[i * classes + i] += losses * losses;
      form[j * classes + j] += wins * wins;
      form[i * classes + j] = form[j * classes + i] = -wins * losses;
    }
  }
}

/// False if the run has ended.
bool minimize(const double* form, std::span<double> p, Pace& pace) {
  const int64_t classes = std::ssize(p);
  const auto slope = [&](int64_t i) { return std::inner_product(p.begin(), p.end(), form + i * classes, 0.0); };
  std::ranges::fill(p, 1.0 / static_cast<double>(classes));
  for (int sweep = 0; sweep < most_sweeps; ++sweep) {
    double value = 0, worst = 0;
    for (int64_t i = 0; i < classes; ++i) value += p[i] * slope(i);
    for (int64_t i = 0; i < classes; ++i) worst = std::max(worst, std::abs(slope(i) - value));
    if (worst < tolerance / static_cast<double>(classes)) break;
    for (int64_t i = 0; i < classes; ++i) {
      const double own = slope(i), curvature = form[i * classes + i], step = (value - own) / curvature;
      value = (value + step * (2 * own + step * curvature)) / ((1 + step) * (1 + step));
      p[i] += step;
      for (double& each : p) each /= 1 + step;
      if (!pace.spend(20 * classes)) return false;
    }
  }
  return pace.spend(10 * classes * classes);
}

}  // namespace

KernelPlan plan_pairwise_coupling(const KernelRequest& request, int64_t classes) {
  const auto run = [classes](const KernelArgs& args) {
    auto* form = reinterpret_cast<double*>(args.scratch);
    const std::span p(form + classes * classes, classes);
    Pace pace;
    for (int64_t row = args.begin; row < args.end; ++row) {
      fill_form(bytes_of(args, 0) + row * (classes * (classes - 1) / 2) * sizeof(float), classes, form);
      if (!minimize(form, p, pace)) return true;
      std::ranges::copy(p, static_cast<float*>(args.data[1]) + row * classes);
    }
    return true;
  };
  return {.kernel = fixed_kernel("pairwise coupling", run),
          .work = request.outputs[0].shape[0],
          .unit_cost = 100 * classes * classes,
          .scratch_bytes = (classes + 1) * classes * 8};
}

}  // namespace shapevm::ops
