// Runs `plan_loop` on strided operands that lie against guard pages.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "core/half.hpp"
#include "jit/code_cache.hpp"
#include "jit/cpu.hpp"
#include "ops/kernels/loop/plan.hpp"
#include "tests/guarded_buffer.hpp"

namespace shapevm::testing {

using Sizes = std::vector<std::int64_t>;

/// Every one that this CPU has, from `first` on.
inline std::vector<Isa> isas_from(Isa first) {
  std::vector<Isa> isas;
  for (const Isa isa : {Isa::portable, Isa::avx2, Isa::avx512}) {
    if (isa >= first && isa <= jit::host_cpu().best_isa) isas.push_back(isa);
  }
  return isas;
}

struct FormulaBuilder : Formula {
  int push(Primitive primitive, DType dtype, int a, int b, int c, std::uint64_t bits = 0) {
    const auto narrow = [](int index) { return static_cast<std::int16_t>(index); };
    terms.push_back({primitive, dtype, {narrow(a), narrow(b), narrow(c)}, bits});
    return static_cast<int>(terms.size()) - 1;
  }
  int load(DType dtype) {
    inputs.push_back(dtype);
    return push(Primitive::load, dtype, -1, -1, -1, inputs.size() - 1);
  }
  int constant(DType dtype, std::uint64_t bits) { return push(Primitive::constant, dtype, -1, -1, -1, bits); }
  int constant(float value) { return constant(DType::float32, std::bit_cast<std::uint32_t>(value)); }
  int cast(int a, DType dtype) { return push(Primitive::cast, dtype, a, -1, -1); }
  int apply(Primitive primitive, int a, int b = -1, int c = -1) {
    return push(primitive, gives_bool(primitive) ? DType::boolean : terms[c >= 0 ? b : a].dtype, a, b, c);
  }

  std::vector<DType> inputs;
};

inline Sizes row_major(const Sizes& shape) {
  Sizes strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

/// Its buffer spans its elements and no more.
struct Operand {
  Operand(DType type, const Sizes& shape, Sizes steps, Guard guard)
      : dtype(type), strides(std::move(steps)), buffer(span(shape) * size_of(type), guard) {
    for (std::size_t axis = 0; axis < shape.size() && buffer.size() > 0; ++axis) {
      if (strides[axis] < 0) origin -= (shape[axis] - 1) * strides[axis];
    }
    std::memset(buffer.data(), 0x5a, buffer.size());
  }

  std::int64_t span(const Sizes& shape) const {
    std::int64_t elements = 1;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 0 && strides[axis] != 0) return 0;
      elements += (shape[axis] - 1) * std::abs(strides[axis]);
    }
    return elements;
  }
  std::int64_t count() const { return static_cast<std::int64_t>(buffer.size() / size_of(dtype)); }

  // These index the buffer, not the view.
  std::uint64_t bits(std::int64_t index) const {
    std::uint64_t value = 0;
    std::memcpy(&value, buffer.data() + index * size_of(dtype), size_of(dtype));
    return value;
  }
  void set(std::int64_t index, std::uint64_t value) {
    std::memcpy(buffer.data() + index * size_of(dtype), &value, size_of(dtype));
  }
  float* floats() const { return reinterpret_cast<float*>(buffer.data()); }

  DType dtype;
  Sizes strides;
  GuardedBuffer buffer;
  std::int64_t origin = 0;  ///< Of the element whose indices are all 0.
};

inline double real_of(DType dtype, std::uint64_t bits) {
  if (dtype == DType::float64) return std::bit_cast<double>(bits);
  if (dtype == DType::float32) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  return (dtype == DType::float16 ? from_float16 : from_bfloat16)(static_cast<std::uint16_t>(bits));
}

inline std::uint64_t bits_of(DType dtype, double value) {
  if (!is_float(dtype)) return static_cast<std::int64_t>(value);
  if (dtype == DType::float64) return std::bit_cast<std::uint64_t>(value);
  if (dtype == DType::float32) return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  return (dtype == DType::float16 ? to_float16 : to_bfloat16)(static_cast<float>(value));
}

class LoopRunner final : public ops::Planner {
 public:
  explicit LoopRunner(Isa isa) : cache_({isa}) {}

  jit::CodeCache& code() override { return cache_; }
  Tensor derived_constant(const std::string&, const std::function<Tensor()>& make) override { return make(); }
  bool is_sole_reader(const Tensor&) const override { return false; }
  int threads() const override { return 1; }

  /// Runs the work in `parts` ranges, last first. Returns whether generated code did it.
  bool run(const Formula& formula, const Sizes& shape, const std::vector<Operand>& inputs, const Operand& output,
           int parts = 1) {
    ops::KernelRequest request{*this, cache_.isa()};
    std::vector<void*> data;
    const auto layout = [&](const Operand& operand) {
      data.push_back(operand.buffer.data() + operand.origin * size_of(operand.dtype));
      return ops::Strided{
          operand.dtype, {shape.begin(), shape.end()}, {operand.strides.begin(), operand.strides.end()}};
    };
    for (const Operand& input : inputs) request.inputs.push_back(layout(input));
    request.outputs.push_back(layout(output));
    const ops::KernelPlan plan = ops::plan_loop(request, formula);
    cache_.publish();

    Sizes slots;
    for (const Dim slot : plan.slots) slots.push_back(slot.value());
    const GuardedBuffer scratch(plan.scratch_bytes.value(), Guard::after);
    for (int part = parts; part-- > 0;) {
      const std::int64_t begin = plan.work.value() * part / parts;
      const std::int64_t end = plan.work.value() * (part + 1) / parts;
      if (begin < end) plan.kernel->run({data.data(), slots.data(), scratch.data(), begin, end, nullptr});
    }
    return !plan.kernel->code().empty();
  }

 private:
  jit::CodeCache cache_;
};

class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t bits() { return engine_(); }
  int below(std::size_t count) { return static_cast<int>(engine_() % count); }
  template <typename T>
  T among(const std::vector<T>& choices) {
    return choices[below(choices.size())];
  }
  Guard guard() { return below(2) == 0 ? Guard::before : Guard::after; }

  /// Small numbers, the edges of every dtype's range, and any bits at all.
  std::uint64_t awkward(DType dtype) {
    const int kind = below(8);
    if (dtype == DType::boolean) return kind < 4 ? 0 : bits() & 0xff;
    if (kind == 0) return bits();
    const int power = std::array{7, 8, 15, 16, 24, 31, 32, 53, 63, 64}[below(10)];
    if (!is_float(dtype)) {
      if (kind == 1) return (power < 64 ? std::uint64_t{1} << power : 0) + below(3) - 1;
      // Just beside a tie between two floats.
      if (kind == 2) return ((bits() | 1) << 39 >> below(16)) + below(3) - 1;
      return kind == 3 ? below(70) : below(9) - 4;
    }
    if (kind == 1) return bits_of(dtype, std::array<double, 6>{NAN, INFINITY, -INFINITY, -0.0, 1e-40, 1e-7}[below(6)]);
    if (kind == 2) return bits_of(dtype, std::ldexp(below(2) == 0 ? 1 : -1, power)) + below(3) - 1;
    return bits_of(dtype, kind == 3 ? (below(2'000'001) - 1'000'000) / 997.0 : (below(17) - 8) / 2.0);
  }

  /// Dense in some order of the axes, perhaps with gaps, reversed axes and, for an input, repeats.
  Sizes strides(const Sizes& shape, bool may_repeat) {
    std::vector<std::size_t> order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    if (below(3) == 0) std::shuffle(order.begin(), order.end(), engine_);
    Sizes result(shape.size());
    std::int64_t stride = 1;
    for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
      if (may_repeat && below(4) == 0) continue;
      if (below(8) == 0) stride *= 2;
      result[*axis] = below(10) == 0 ? -stride : stride;
      stride *= std::max<std::int64_t>(shape[*axis], 1);
    }
    return result;
  }

 private:
  std::mt19937_64 engine_;
};

inline std::vector<Operand> dense_inputs(const FormulaBuilder& formula, const Sizes& shape, Guard guard,
                                         Random& random) {
  std::vector<Operand> inputs;
  for (const DType dtype : formula.inputs) {
    Operand& input = inputs.emplace_back(dtype, shape, row_major(shape), guard);
    for (std::int64_t i = 0; i < input.count(); ++i) input.set(i, random.awkward(dtype));
  }
  return inputs;
}

}  // namespace shapevm::testing
