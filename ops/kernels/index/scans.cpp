#include "ops/kernels/index/scans.hpp"

#include <algorithm>

#include "core/limits.hpp"
#include "ops/kernels/fixed.hpp"
#include "ops/kernels/run_context.hpp"
#include "ops/kernels/slots.hpp"

namespace shapevm::ops {
namespace {

template <typename T>
bool holds_zero(const void* data, std::int64_t begin, std::int64_t end) {
  // Blocks of a fixed length with no early exit are vectorized.
  constexpr int block = 64;
  T found = 0;
  for (; begin + block <= end; begin += block) {
    for (int i = 0; i < block; ++i) found |= static_cast<T>(load_at<T>(data, begin + i) == 0);
  }
  for (; begin < end; ++begin) found |= static_cast<T>(load_at<T>(data, begin) == 0);
  return found != 0;
}

template <typename T>
struct ProgressionSlots {
  T start, step;
};

bool run_progression(const KernelArgs& args) {
  const auto slots = read_slots<ProgressionSlots>(args);
  const auto start = static_cast<std::uint64_t>(slots.start);
  const auto step = static_cast<std::uint64_t>(slots.step);
  void* out = args.data[0];
  for (std::int64_t i = args.begin, end = args.end; i < end; ++i) {
    store_at(out, i, start + static_cast<std::uint64_t>(i) * step);
  }
  return true;
}

/// The shape follows.
template <typename T>
struct NonzeroSlots {
  T count, rank, total;
};

bool run_nonzero(const KernelArgs& args) {
  constexpr std::int64_t piece = 1 << 14;
  const auto [count, rank, total] = read_slots<NonzeroSlots>(args);
  const std::int64_t* shape = slots_after<NonzeroSlots>(args);
  const std::int64_t width = shape[rank - 1];
  const auto* mask = static_cast<const std::uint8_t*>(args.data[0]);
  auto* out = static_cast<std::int64_t*>(args.data[1]);
  std::int64_t* last_axis = out + (rank - 1) * count;
  std::int64_t index[limits::rank] = {};
  std::int64_t found = 0;
  Pace pace;
  for (std::int64_t row = 0; row < total && found < count; row += width) {
    for (std::int64_t first = 0; first < width; first += piece) {
      const std::int64_t last = std::min(first + piece, width), found_before = found;
      // Writing every position and keeping only the true ones leaves no branch to mispredict.
      for (std::int64_t i = first; i < last && found < count; ++i) {
        last_axis[found] = i;
        found += mask[row + i] != 0 ? 1 : 0;
      }
      for (std::int64_t axis = 0; axis < rank - 1; ++axis) {
        std::fill(out + axis * count + found_before, out + axis * count + found, index[axis]);
      }
      if (!pace.spend((last - first + 4) * 4 * rank)) return true;
    }
    for (std::int64_t axis = rank - 2; axis >= 0 && ++index[axis] == shape[axis]; --axis) index[axis] = 0;
  }
  // The data has changed since it was measured if any are missing. Old memory must not show.
  for (std::int64_t axis = 0; axis < rank; ++axis) std::fill(out + axis * count + found, out + (axis + 1) * count, 0);
  return true;
}

}  // namespace

KernelPlan plan_zero_check(const KernelRequest& request, Dim applies, ErrorCode code, const std::string& message) {
  const std::size_t size = size_of(request.inputs[0].dtype);
  const auto scan = size == 1   ? holds_zero<std::uint8_t>
                    : size == 2 ? holds_zero<std::uint16_t>
                    : size == 4 ? holds_zero<std::uint32_t>
                                : holds_zero<std::uint64_t>;
  const auto run = [scan, code, message](const KernelArgs& args) {
    if (!scan(args.data[0], args.begin, args.end)) return true;
    *args.fault = {.code = code, .message = message.c_str()};
    return false;
  };
  return {.kernel = fixed_kernel("check for zeros", run), .work = select(applies, product(request.inputs[0].shape), 0)};
}

KernelPlan plan_progression(const KernelRequest& request, Dim start, Dim step) {
  return {fixed_kernel("range", run_progression), pack_slots(ProgressionSlots<Dim>{start, step}),
          request.outputs[0].shape[0], 4};
}

KernelPlan plan_nonzero(const KernelRequest& request) {
  const Dims& shape = request.inputs[0].shape;
  const Dims& output = request.outputs[0].shape;
  const Dims slots = pack_slots(NonzeroSlots<Dim>{output[1], output[0], product(shape)}, shape);
  return {fixed_kernel("nonzero", run_nonzero), slots, unless_empty(output, 1), product(shape)};
}

}  // namespace shapevm::ops
