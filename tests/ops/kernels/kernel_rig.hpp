// Plans and runs one kernel on operands of small integers that lie against guard pages.
#pragma once

#include <cmath>
#include <cstring>
#include <deque>

#include "jit/code_cache.hpp"
#include "jit/cpu.hpp"
#include "ops/kernels/kernel.hpp"
#include "tests/catch.hpp"
#include "tests/guarded_buffer.hpp"

namespace shapevm::ops {

using std::int64_t;
using testing::Guard;
using testing::GuardedBuffer;
using Sizes = std::vector<int64_t>;

/// An operand, and its elements as they lie in memory.
struct Array {
  Strided layout;
  std::byte* data;
  std::vector<int> values;
};

class Rig final : public Planner {
 public:
  Rig(Isa isa, Guard guard) : cache_({.isa = isa}), guard_(guard) {}

  jit::CodeCache& code() override { return cache_; }
  Tensor derived_constant(const std::string& /*key*/, const std::function<Tensor()>& make) override { return make(); }
  bool is_sole_reader(const Tensor& /*constant*/) const override { return true; }
  int threads() const override { return 1; }
  bool allows_bfloat16() const override { return may_round; }

  bool may_round = false;

  /// With `transposed`, the last two axes lie swapped.
  Array array(DType dtype, const Sizes& sizes, bool transposed = false, bool constant = false) {
    Dims shape(sizes.begin(), sizes.end());
    const int64_t count = product(shape).value();
    if (transposed) std::swap(shape[shape.size() - 2], shape.back());
    Dims strides = dense_strides(shape);
    if (transposed) std::swap(strides[shape.size() - 2], strides.back());
    Array x{{dtype, {sizes.begin(), sizes.end()}, strides},
            buffers_.emplace_back(count * size_of(dtype), guard_).data(),
            std::vector<int>(count)};
    int* values = x.values.data();
    for (int64_t i = 0; i < count; ++i) {
      seed_ = seed_ * 1664525 + 1013904223;
      values[i] = static_cast<int>(seed_ >> 29) - 4;
      if (dtype == DType::float32) reinterpret_cast<float*>(x.data)[i] = static_cast<float>(values[i]);
      if (dtype == DType::float64) reinterpret_cast<double*>(x.data)[i] = values[i];
      if (!is_float(dtype)) std::memcpy(x.data + i * size_of(dtype), values + i, size_of(dtype));
    }
    if (constant) {
      x.layout.constant = Tensor::borrow(dtype, sizes, x.data);
      x.layout.constant_data = x.data;
    }
    return x;
  }

  KernelRequest request(std::vector<Strided> inputs, const Array& output, Epilogue epilogue = {}) {
    return {*this, cache_.isa(), std::move(inputs), {output.layout}, std::move(epilogue)};
  }

  /// Runs the work in two ranges, and checks the output, which is the last of `data`. Frees all arrays.
  void check(const KernelPlan& plan, const std::vector<void*>& data, DType dtype, const std::vector<double>& wanted,
             double tolerance = 0) {
    cache_.publish();
    Sizes slots;
    for (const Dim slot : plan.slots) slots.push_back(slot.value());
    const GuardedBuffer scratch((plan.scratch_bytes.value() + 63) / 64 * 64, guard_);
    const int64_t cuts[] = {0, plan.work.value() / 2, plan.work.value()};
    for (int i = 0; i < 2; ++i) {
      if (cuts[i] == cuts[i + 1]) continue;
      REQUIRE(plan.kernel->run({data.data(), slots.data(), scratch.data(), cuts[i], cuts[i + 1], nullptr}));
    }
    int wrong = 0;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (dtype == DType::float32) {
        const float got = static_cast<float*>(data.back())[i];
        wrong += got != static_cast<float>(wanted[i]) && !(std::abs(got - wanted[i]) <= tolerance);
      }
      if (dtype == DType::float64) wrong += static_cast<double*>(data.back())[i] != wanted[i];
      if (dtype == DType::int32) wrong += static_cast<int*>(data.back())[i] != wanted[i];
      if (dtype == DType::int8) wrong += static_cast<std::int8_t*>(data.back())[i] != wanted[i];
    }
    REQUIRE(wrong == 0);
    buffers_.clear();
  }

 private:
  jit::CodeCache cache_;
  Guard guard_;
  std::deque<GuardedBuffer> buffers_;
  std::uint32_t seed_ = 1;
};

inline void on_each_rig(const std::function<void(Rig&)>& test) {
  for (int isa = 0; isa <= static_cast<int>(jit::host_cpu().best_isa); ++isa) {
    for (const Guard guard : {Guard::after, Guard::before}) {
      CAPTURE(isa, guard);
      Rig rig(static_cast<Isa>(isa), guard);
      test(rig);
    }
  }
}

}  // namespace shapevm::ops
