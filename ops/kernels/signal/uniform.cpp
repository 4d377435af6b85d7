#include "ops/kernels/signal/uniform.hpp"

#include <cmath>

#include "ops/kernels/fixed.hpp"
#include "ops/kernels/run_context.hpp"
#include "ops/kernels/signal/random_bits.hpp"
#include "ops/kernels/slots.hpp"

namespace shapevm::ops {
namespace {

template <typename T>
struct UniformSlots {
  T count;
};

/// A unit is one draw of 64 bits, which gives two elements.
void fill_floats(const KernelArgs& args, int bits) {
  const auto key = load_at<std::uint64_t>(args.data[0]);
  const std::int64_t count = read_slots<UniformSlots>(args).count;
  const float step = std::ldexp(1.0F, -bits);
  auto* out = static_cast<float*>(args.data[1]);
  for (std::int64_t i = args.begin, end = args.end; i < end; ++i) {
    const std::uint64_t drawn = random_bits(key, i);
    out[2 * i] = static_cast<float>(static_cast<std::int32_t>(drawn >> (64 - bits))) * step;
    if (2 * i + 1 == count) break;
    out[2 * i + 1] = static_cast<float>(static_cast<std::int32_t>(drawn << 32 >> (64 - bits))) * step;
  }
}

void fill_doubles(const KernelArgs& args, int bits) {
  const auto key = load_at<std::uint64_t>(args.data[0]);
  const double step = std::ldexp(1.0, -bits);
  auto* out = static_cast<double*>(args.data[1]);
  for (std::int64_t i = args.begin, end = args.end; i < end; ++i) {
    out[i] = static_cast<double>(static_cast<std::int64_t>(random_bits(key, i) >> (64 - bits))) * step;
  }
}

}  // namespace

KernelPlan plan_random_key(std::optional<std::uint64_t> seed) {
  return {.kernel = fixed_kernel("draw a random key", [seed](const KernelArgs& args) {
            store_at(args.data[0], 0, RunContext::current()->draw_key(seed ? &*seed : nullptr));
            return true;
          })};
}

KernelPlan plan_uniform(const KernelRequest& request, int bits) {
  const bool is_double = request.outputs[0].dtype == DType::float64;
  const Dim count = product(request.outputs[0].shape);
  const auto run = [is_double, bits](const KernelArgs& args) {
    (is_double ? fill_doubles : fill_floats)(args, bits);
    return true;
  };
  return {.kernel = fixed_kernel("uniform random numbers", run),
          .slots = pack_slots(UniformSlots<Dim>{count}),
          .work = is_double ? count : ceil_div(count, 2),
          .unit_cost = 8};
}

}  // namespace shapevm::ops
