#include "api/compare/difference.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "bytecode/number.hpp"
#include "core/bytes.hpp"
#include "core/elements.hpp"
#include "core/half.hpp"
#include "core/text.hpp"

namespace shapevm::api {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

double number_at(const Tensor& tensor, DType dtype, std::int64_t position) {
  switch (dtype) {
    case DType::float32:
      return load_at<float>(tensor.data(), position);
    case DType::float64:
      return load_at<double>(tensor.data(), position);
    case DType::float16:
      return from_float16(load_at<std::uint16_t>(tensor.data(), position));
    case DType::bfloat16:
      return from_bfloat16(load_at<std::uint16_t>(tensor.data(), position));
    case DType::uint64:
      return static_cast<double>(load_at<std::uint64_t>(tensor.data(), position));
    case DType::string:
      return 0;
    default:
      const bytecode::Number number = bytecode::load(tensor, static_cast<std::size_t>(position));
      return number.kind == bytecode::Number::Kind::real ? number.real : static_cast<double>(number.integer);
  }
}

/// A sum that cancels is small, but has the rounding error of its terms, which are like the tensor's other elements.
/// This is the upper quartile of a sample, which a few outliers do not move. Masks hold huge values, and are left out.
double typical_magnitude(const Tensor& tensor) {
  constexpr std::int64_t samples = 1009;
  constexpr double masking = 1e4;
  std::vector<double> magnitudes;
  const std::int64_t size = tensor.size();
  std::size_t masked = 0;
  // A prime stride does not keep to one column.
  for (std::int64_t i = 0; i < std::min(size, samples); ++i) {
    const double value = number_at(tensor, tensor.dtype(), size <= samples ? i : i * 1'000'003 % size);
    if (value != 0 && std::isfinite(value)) magnitudes.push_back(std::abs(value));
    masked += value <= -masking && std::isfinite(value) ? 1 : 0;
  }
  if (magnitudes.size() == masked) return 0;
  const auto quartile = magnitudes.begin() + static_cast<std::ptrdiff_t>((magnitudes.size() - masked) * 3 / 4);
  std::nth_element(magnitudes.begin(), quartile, magnitudes.end());
  return *quartile;
}

double usual_tolerance(DType dtype) { return dtype == DType::bfloat16 ? 4e-2 : dtype == DType::float16 ? 5e-3 : 2e-4; }

}  // namespace

RegisterComparison difference(const Tensor& actual, const Tensor& expected, const CompareOptions& options) {
  RegisterComparison result{.size = actual.size()};
  const DType own = actual.dtype();
  const DType other = expected.dtype();
  if (!std::ranges::equal(actual.shape(), expected.shape()) || (own == DType::string) != (other == DType::string)) {
    result.mismatch = cat({"it is ", own, actual.shape(), ", not ", other, expected.shape()});
    return result;
  }
  const bool is_text = own == DType::string;
  if (result.size == 0 ||
      (own == other && !is_text && std::memcmp(actual.data(), expected.data(), actual.bytes()) == 0))
    return result;

  const bool is_exact = !is_float(own) && !is_float(other);
  const double relative = options.relative.value_or(std::max(usual_tolerance(own), usual_tolerance(other)));
  const double typical = is_exact ? 0 : typical_magnitude(expected);
  double worst_share = -1;
  std::int64_t worst = 0;
  for (std::int64_t i = 0; i < result.size; ++i) {
    const double a = number_at(actual, own, i);
    const double b = number_at(expected, other, i);
    double error = a == b || (std::isnan(a) && std::isnan(b)) ? 0
                   : std::isfinite(a) && std::isfinite(b)     ? std::abs(a - b)
                                                              : infinity;
    // A double cannot tell all integers apart.
    if (is_integer(own) && is_integer(other) && integer_at(actual, i) != integer_at(expected, i))
      error = std::max(error, 1.0);
    if (is_text && actual.string_at(i) != expected.string_at(i)) error = infinity;
    if (error == 0) continue;
    const double scale = std::isfinite(b) ? std::abs(b) + typical : 1;
    const double allowed = is_exact ? 0 : options.absolute + relative * scale;
    result.differing += error > allowed ? 1 : 0;
    result.absolute_error = std::max(result.absolute_error, error);
    result.relative_error = std::max(result.relative_error, error / scale);
    const double share = allowed > 0 ? error / allowed : error;
    if (share <= worst_share) continue;
    worst_share = share;
    worst = i;
  }
  const std::int64_t place = worst;
  result.actual = number_at(actual, own, worst);
  result.expected = number_at(expected, other, worst);
  result.worst.assign(actual.shape().begin(), actual.shape().end());
  for (auto size = result.worst.rbegin(); size != result.worst.rend(); ++size) {
    const std::int64_t count = *size;
    *size = worst % count;
    worst /= count;
  }
  if (is_text && result.differing > 0) {
    result.mismatch = cat(
        {"at ", result.worst, " it is ", quote(actual.string_at(place)), ", not ", quote(expected.string_at(place))});
  }
  return result;
}

}  // namespace shapevm::api
