// Runs the matmul, attention, convolution and pooling kernels against guard pages, on every instruction set.
// Elements are small integers, so that every sum is exact and must equal that of a plain loop.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>

#include "jit/code_cache.hpp"
#include "jit/cpu.hpp"
#include "ops/kernels/product/attention.hpp"
#include "ops/kernels/product/matmul.hpp"
#include "ops/window.hpp"
#include "tests/catch.hpp"
#include "tests/guarded_buffer.hpp"

namespace shapevm::ops {
namespace {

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
  virtual ~Rig() = default;

  jit::CodeCache& code() override { return cache_; }
  Tensor derived_constant(const std::string& /*key*/, const std::function<Tensor()>& make) override { return make(); }
  bool is_sole_reader(const Tensor& /*constant*/) const override { return true; }
  int threads() const override { return 1; }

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
      if (dtype == DType::int32) reinterpret_cast<int*>(x.data)[i] = values[i];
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
  void check(const KernelPlan& plan, const std::vector<void*>& data, DType dtype, const std::vector<double>& wanted) {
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
      if (dtype == DType::float32) wrong += static_cast<float*>(data.back())[i] != static_cast<float>(wanted[i]);
      if (dtype == DType::float64) wrong += static_cast<double*>(data.back())[i] != wanted[i];
      if (dtype == DType::int32) wrong += static_cast<int*>(data.back())[i] != wanted[i];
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

void on_each_rig(const std::function<void(Rig&)>& test) {
  for (int isa = 0; isa <= static_cast<int>(jit::host_cpu().best_isa); ++isa) {
    for (const Guard guard : {Guard::after, Guard::before}) {
      CAPTURE(isa, guard);
      Rig rig(static_cast<Isa>(isa), guard);
      test(rig);
    }
  }
}

/// The product of two matrices, row-major.
std::vector<int> multiply(const Array& a, const Array& b) {
  const int64_t rows = a.layout.shape[0].value();
  const int64_t depth = a.layout.shape[1].value();
  const int64_t columns = b.layout.shape[1].value();
  const int64_t steps[] = {a.layout.strides[0].value(), a.layout.strides[1].value(), b.layout.strides[0].value(),
                           b.layout.strides[1].value()};
  std::vector<int> result(rows * columns);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t k = 0; k < depth; ++k) {
      const int x = a.values[i * steps[0] + k * steps[1]];
      const int* row = b.values.data() + k * steps[2];
      int* sums = result.data() + i * columns;
      for (int64_t j = 0; j < columns; ++j) sums[j] += x * row[j * steps[3]];
    }
  }
  return result;
}

Epilogue combine_with(Primitive primitive, const Array& operand) {
  return {{{{Primitive::load, DType::float32, {-1, -1, -1}, 0},
            {Primitive::load, DType::float32, {-1, -1, -1}, 1},
            {primitive, DType::float32, {0, 1, -1}}}},
          {operand.layout},
          primitive == Primitive::add};
}

enum Form { transposed_a = 1, transposed_b = 2, constant_b = 4, adds = 8, multiplies = 16 };

void check_matmul(Rig& rig, DType dtype, int64_t rows, int64_t columns, int64_t depth, int form) {
  CAPTURE(dtype, rows, columns, depth, form);
  const Array a = rig.array(dtype, {rows, depth}, (form & transposed_a) != 0);
  const Array b = rig.array(dtype, {depth, columns}, (form & transposed_b) != 0, (form & constant_b) != 0);
  const Array c = rig.array(dtype, {rows, columns});
  const std::vector<int> sums = multiply(a, b);
  std::vector<double> wanted(sums.begin(), sums.end());
  std::vector<void*> data = {a.data, b.data, c.data};
  Epilogue epilogue;
  if (form >= adds) {
    const Array other = rig.array(dtype, {rows, columns});
    epilogue = combine_with(form < multiplies ? Primitive::add : Primitive::mul, other);
    data.insert(data.begin() + 2, other.data);
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      wanted[i] = form < multiplies ? sums[i] + other.values[i] : sums[i] * other.values[i];
    }
  }
  rig.check(MatrixProduct().plan(rig.request({a.layout, b.layout}, c, epilogue)), data, dtype, wanted);
}

TEST_CASE("every tile shape is right and stays inside its operands", "[product]") {
  on_each_rig([](Rig& rig) {
    for (const DType dtype : {DType::float32, DType::float64, DType::int32}) {
      for (int64_t rows = 1; rows <= 13; ++rows) {
        for (const int64_t bytes : {8, 32, 56, 64, 104, 136}) {
          const int form = dtype == DType::float32 && rows % 2 == 0 ? adds : 0;
          check_matmul(rig, dtype, rows, bytes / static_cast<int64_t>(size_of(dtype)), 4 + rows % 4, form);
        }
      }
    }
    for (int64_t columns = 1; columns <= 33; ++columns)
      check_matmul(rig, DType::float32, 3, columns, columns % 6, adds);
  });
}

TEST_CASE("tiles of several panels are right and stay inside their operands", "[product]") {
  on_each_rig([](Rig& rig) {
    for (const int64_t rows : {1, 2, 3, 7}) {
      for (const int64_t columns : {32, 64, 101, 128, 229}) {
        for (const int form : {0, int{adds}, constant_b | adds})
          check_matmul(rig, DType::float32, rows, columns, 7, form);
        check_matmul(rig, DType::float64, rows, columns, 5, constant_b);
        check_matmul(rig, DType::int32, rows, columns, 6, 0);
      }
    }
  });
}

TEST_CASE("every layout of the factors is right and stays inside its operands", "[product]") {
  on_each_rig([](Rig& rig) {
    for (int form = 0; form < adds; ++form) {
      for (const int64_t rows : {1, 3, 38}) {
        check_matmul(rig, DType::float32, rows, 37, 11, form | adds);
        check_matmul(rig, DType::float32, rows, 1, 19, form);
        check_matmul(rig, DType::float32, rows, 9, 0, form | multiplies);
      }
      check_matmul(rig, DType::float64, 38, 9, 5, form);
      check_matmul(rig, DType::int32, 5, 35, 9, form);
      check_matmul(rig, DType::float32, 2, 9, 601, form | adds);
      check_matmul(rig, DType::float32, 2, 261, 3, form | multiplies);
    }
    check_matmul(rig, DType::float32, 301, 5, 3, multiplies);
    check_matmul(rig, DType::float32, 37, 33, 400, 0);
  });
}

TEST_CASE("attention applies its formula between the two products", "[product]") {
  on_each_rig([](Rig& rig) {
    for (const int64_t queries : {1, 7, 75}) {
      for (const int64_t keys : {0, 1, 13, 35}) {
        CAPTURE(queries, keys);
        const Array q = rig.array(DType::float32, {queries, 9});
        const Array k = rig.array(DType::float32, {9, keys}, true);
        const Array v = rig.array(DType::float32, {keys, 7});
        const Array mask = rig.array(DType::float32, {queries, keys});
        const Array output = rig.array(DType::float32, {queries, 7});
        Array scores{mask.layout, nullptr, multiply(q, k)};
        for (std::size_t i = 0; i < scores.values.size(); ++i) scores.values[i] *= mask.values[i];
        const std::vector<int> wanted = multiply(scores, v);
        rig.check(
            plan_attention(rig.request({q.layout, k.layout, v.layout}, output), combine_with(Primitive::mul, mask)),
            {q.data, k.data, v.data, mask.data, output.data}, DType::float32, {wanted.begin(), wanted.end()});
      }
    }
  });
}

/// Calls `visit(position, tap, offset)` for each element that a square window reads in an image.
template <typename Visit>
void slide(const WindowAxes& axes, Visit visit) {
  const int64_t taps = axes[0].taps.value();
  const int64_t width = axes[1].positions.value();
  const auto index = [&](int axis, int64_t position, int64_t tap) {
    const int64_t at = position * axes[axis].stride.value() + tap - axes[axis].pad_before.value();
    return at < axes[axis].size.value() ? at : -1;
  };
  for (int64_t position = 0; position < axes[0].positions.value() * width; ++position) {
    for (int64_t tap = 0; tap < taps * taps; ++tap) {
      const int64_t y = index(0, position / width, tap / taps);
      const int64_t x = index(1, position % width, tap % taps);
      if (y >= 0 && x >= 0) visit(position, tap, y * axes[1].size.value() + x);
    }
  }
}

TEST_CASE("windows are right and stay inside their images", "[product]") {
  struct Case {
    int64_t taps, stride, pad, width, channels, filters;
  };
  const Case cases[] = {{1, 1, 0, 11, 3, 13}, {3, 1, 1, 7, 2, 5},   {3, 2, 1, 21, 2, 3}, {2, 3, 0, 26, 2, 2},
                        {1, 2, 0, 15, 2, 7},  {3, 1, 0, 19, 17, 1}, {3, 1, 1, 2, 67, 14}};
  on_each_rig([&](Rig& rig) {
    for (const Case& c : cases) {
      CAPTURE(c.taps, c.stride, c.width);
      const auto axis = [&](int64_t size) {
        return WindowAxis{size, c.taps, c.stride, 1, c.pad, c.pad, (size + 2 * c.pad - c.taps) / c.stride + 1};
      };
      const WindowAxes axes = {axis(5), axis(c.width)};
      const int64_t positions = (axes[0].positions * axes[1].positions).value();
      const int64_t taps = c.taps * c.taps;
      enum Kind { dense, depthwise, maximum };
      for (const Kind kind : {dense, depthwise, maximum}) {
        CAPTURE(kind);
        const int64_t rows = kind == dense ? c.filters : c.channels;
        const int64_t depth = kind == dense ? c.channels : 1;
        const Array w = rig.array(DType::float32, {rows, depth, c.taps, c.taps}, false, true);
        const Array x = rig.array(DType::float32, {1, c.channels, 5, c.width});
        const Array bias = rig.array(DType::float32, {rows});
        const Array y = rig.array(DType::float32, {1, rows, axes[0].positions.value(), axes[1].positions.value()});
        std::vector<double> wanted;
        for (const int value : bias.values) wanted.insert(wanted.end(), positions, kind == maximum ? -INFINITY : value);
        slide(axes, [&](int64_t position, int64_t tap, int64_t offset) {
          for (int64_t row = 0; row < rows; ++row) {
            double& result = wanted[row * positions + position];
            for (int64_t i = 0; i < depth; ++i) {
              const double value = x.values[(kind == dense ? i : row) * 5 * c.width + offset];
              result =
                  kind == maximum ? std::max(result, value) : result + value * w.values[(row * depth + i) * taps + tap];
            }
          }
        });
        if (kind == maximum) {
          rig.check(plan_pool(rig.request({x.layout}, y), axes, Pooling::max), {x.data, y.data}, DType::float32,
                    wanted);
          continue;
        }
        const KernelRequest request = rig.request({w.layout, x.layout, bias.layout}, y);
        rig.check(kind == dense ? plan_conv(request, axes, 1) : plan_pool(request, axes, Pooling::weighted),
                  {w.data, x.data, bias.data, y.data}, DType::float32, wanted);
      }
    }
  });
}

}  // namespace
}  // namespace shapevm::ops
