#include "ops/kernels/product/score_mask.hpp"

#include <cmath>
#include <limits>

namespace shapevm::ops {
namespace {

using std::int64_t;

constexpr int window = 32;

/// Drops windows from the end for as long as they are hidden, but keeps `least` keys and the first window.
template <typename T, typename Test>
int64_t end_of_visible(const std::byte* row, int64_t least, int64_t end, Test is_hidden) {
  for (; end > least && end > window; end = (end - 1) / window * window) {
    int hidden = 0;
    for (int i = 0; i < window; ++i) hidden += is_hidden(load_at<T>(row, end - window + i)) ? 1 : 0;
    if (hidden < window) break;
  }
  return end;
}

}  // namespace

// A key is hidden if its score lies so far below that of the first key that the exponential of the difference is 0,
// however the sums round. A row whose first key is masked too hides none, since its softmax may be uniform.
int64_t ScoreMask::visible_keys(const Matrix& mask, int64_t rows, int64_t keys, double bound) const noexcept {
  const double gap = 8 * bound * std::abs(scale) + 256;
  if (!(bound < 1e30 && gap < 1e30) || mask.column_stride != (is_added ? 4 : 1)) return keys;
  int64_t visible = 0;
  // In a causal mask the last row sees most, which shortens the search in the others.
  for (int64_t i = mask.row_stride == 0 ? 1 : rows; i-- > 0 && visible < keys;) {
    const std::byte* const row = mask.from(i, 0).data;
    if (is_added) {
      const double first = load_at<float>(row);
      const double low = first - gap - std::abs(first) * 0x1p-20;
      if (!(low > std::numeric_limits<float>::lowest())) return keys;
      visible = end_of_visible<float>(row, visible, keys, [low = static_cast<float>(low)](float x) { return x < low; });
    } else {
      const auto is_hidden = [hides = hides_on](std::uint8_t x) { return (x != 0) == hides; };
      if (!(fill < -gap) || is_hidden(load_at<std::uint8_t>(row))) return keys;
      visible = end_of_visible<std::uint8_t>(row, visible, keys, is_hidden);
    }
  }
  return visible;
}

}  // namespace shapevm::ops
