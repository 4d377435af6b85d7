// Runs the products with narrow factors against guard pages, at every tail, on every instruction set.
// Elements are small integers, so that every sum is exact and must equal that of a plain loop.
#include "core/half.hpp"
#include "ops/kernels/product/matmul.hpp"
#include "tests/ops/kernels/kernel_rig.hpp"

namespace shapevm::ops {
namespace {

struct Size {
  int64_t rows, depth, columns;
};

/// Every height of tile with every kind of edge, then several blocks of the depth and of the columns.
std::vector<Size> sizes(int64_t grain) {
  std::vector<Size> all = {{1, 9 * grain, 133}, {2, 2 * grain, 70}, {7, 1664, 17}, {3, grain, 261}};
  for (int64_t rows = 1; rows <= 13; ++rows) {
    for (const int64_t columns : {1 + rows % 7, int64_t{8}, 9 + rows, int64_t{32}}) {
      all.push_back({rows, (1 + (rows + columns) % 9) * grain, columns});
    }
  }
  return all;
}

/// `a` is row-major, and `b(k, n)` gives the other factor.
std::vector<double> product_of(const Size& size, const std::vector<int>& a,
                               const std::function<int(int64_t, int64_t)>& b) {
  std::vector<double> sums(size.rows * size.columns);
  for (int64_t k = 0; k < size.depth; ++k) {
    for (int64_t n = 0; n < size.columns; ++n) {
      const int weight = b(k, n);
      for (int64_t row = 0; row < size.rows; ++row) sums[row * size.columns + n] += a[row * size.depth + k] * weight;
    }
  }
  return sums;
}

Array halves(Rig& rig, DType dtype, const Size& size, bool transposed, bool constant) {
  Array x = rig.array(dtype, {size.depth, size.columns}, transposed, constant);
  for (std::size_t i = 0; i < x.values.size(); ++i) {
    const auto value = static_cast<float>(x.values[i]);
    store_at(x.data, static_cast<int64_t>(i), dtype == DType::float16 ? to_float16(value) : to_bfloat16(value));
  }
  return x;
}

WeightPart part_of(const Array& x) {
  return {x.layout.constant, x.layout.dtype, 0, 0, x.layout.strides[0].value(), x.layout.strides[1].value()};
}

int element(const Array& x, int64_t row, int64_t column) {
  return x.values[row * x.layout.strides[0].value() + column * x.layout.strides[1].value()];
}

TEST_CASE("16-bit right factors are right and stay inside their operands", "[product]") {
  on_each_rig([](Rig& rig) {
    int form = 0;
    for (const Size& size : sizes(3)) {
      CAPTURE(size.rows, size.depth, size.columns, ++form);
      const bool is_weight = form % 5 < 2;
      const Array a = rig.array(DType::float32, {size.rows, size.depth});
      const Array b = halves(rig, form % 5 == 0 ? DType::bfloat16 : DType::float16, size, form % 3 == 0, is_weight);
      const Array c = rig.array(DType::float32, {size.rows, size.columns});
      const auto wanted = product_of(size, a.values, [&](int64_t k, int64_t n) { return element(b, k, n); });
      if (is_weight) {
        const WeightProduct product({size.depth, size.columns, size.depth, part_of(b)}, LeftFormat::plain);
        rig.check(product.plan(rig.request({a.layout}, c)), {a.data, c.data}, DType::float32, wanted);
      } else {
        rig.check(MatrixProduct().plan(rig.request({a.layout, b.layout}, c)), {a.data, b.data, c.data}, DType::float32,
                  wanted);
      }
    }
  });
}

TEST_CASE("products that may round to bfloat16 are right and stay inside their operands", "[product]") {
  on_each_rig([](Rig& rig) {
    rig.may_round = true;
    int form = 0;
    for (const Size& size : sizes(7)) {
      CAPTURE(size.rows, size.depth, size.columns, ++form);
      const Array a = rig.array(DType::float32, {size.rows, size.depth}, form % 7 == 0);
      const Array b = form % 5 == 0 ? halves(rig, DType::bfloat16, size, form % 3 == 0, true)
                                    : rig.array(DType::float32, {size.depth, size.columns}, form % 3 == 0, true);
      const Array c = rig.array(DType::float32, {size.rows, size.columns});
      std::vector<int> rows;
      for (int64_t i = 0; i < size.rows * size.depth; ++i) rows.push_back(element(a, i / size.depth, i % size.depth));
      const WeightProduct product({size.depth, size.columns, size.depth, part_of(b)}, LeftFormat::plain);
      rig.check(product.plan(rig.request({a.layout}, c)), {a.data, c.data}, DType::float32,
                product_of(size, rows, [&](int64_t k, int64_t n) { return element(b, k, n); }));
    }
  });
}

TEST_CASE("integer products are exact and stay inside their operands", "[product]") {
  on_each_rig([](Rig& rig) {
    int form = 0;
    for (const int64_t grain : {3, 4, 32}) {
      for (const Size& size : sizes(grain)) {
        CAPTURE(size.rows, size.depth, size.columns, ++form);
        Array a = rig.array(DType::uint8, {size.rows, size.depth});
        const Array zeros = rig.array(DType::int32, {size.rows, 1});
        Array b = rig.array(DType::int8, {size.depth, size.columns}, form % 2 == 0, true);
        const Array c = rig.array(DType::int32, {size.rows, size.columns});
        // Larger weights take shorter runs, and the largest are widened.
        const int factor = 2 << form % 5;
        for (int64_t i = 0; i < std::ssize(b.values); ++i) store_at<std::int8_t>(b.data, i, b.values[i] *= factor);
        for (int64_t i = 0; i < std::ssize(a.values); ++i)
          a.values[i] = (a.values[i] & 255) - zeros.values[i / size.depth];
        const WeightProduct product({size.depth, size.columns, size.depth, part_of(b)}, LeftFormat::bytes);
        rig.check(product.plan(rig.request({a.layout, zeros.layout}, c)), {a.data, zeros.data, c.data}, DType::int32,
                  product_of(size, a.values, [&](int64_t k, int64_t n) { return element(b, k, n); }));
      }
    }
  });
}

/// The rows as jit::Factors::nibbles takes them, with scales of 1.
Array in_runs(Rig& rig, const Array& a, const Size& size, const Weight& weight, int run) {
  const Array runs = rig.array(DType::uint8, {size.rows, bytes_of_runs(weight, run)});
  std::byte* to = runs.data;
  for (auto value = a.values.begin(); value != a.values.end(); to += sizeof(jit::RunHeader) + run) {
    jit::RunHeader header{{}, 1};
    for (int i = 0; i < run; ++i, ++value) {
      header.negated_sums[i % 4 / 2] = static_cast<std::int16_t>(header.negated_sums[i % 4 / 2] - *value);
      store_at(to + sizeof header, i, static_cast<std::int8_t>(*value));
    }
    store_at(to, 0, header);
  }
  return runs;
}

TEST_CASE("blocked weights are right and stay inside their operands", "[product]") {
  on_each_rig([](Rig& rig) {
    int form = 0;
    for (const int64_t block : {16, 32, 128}) {
      for (const Size& size : sizes(block)) {
        CAPTURE(size.rows, size.depth, size.columns, block, ++form);
        const int bits = form % 5 == 0 ? 2 : form % 5 == 1 ? 8 : 4;
        const Array a = rig.array(DType::float32, {size.rows, size.depth});
        const Array bytes = rig.array(DType::uint8, {size.columns, size.depth * bits / 8}, false, true);
        const Array scales = rig.array(DType::float32, {size.depth / block, size.columns}, true, true);
        const Array c = rig.array(DType::float32, {size.rows, size.columns});
        const Weight weight{
            size.depth, size.columns,
            block,      {bytes.layout.constant, form % 3 == 0 ? DType::uint8 : DType::int8, bits % 8, 0, 1, size.depth},
            {},         part_of(scales)};
        const auto wanted = product_of(size, a.values, [&](int64_t k, int64_t n) {
          const int field = element(bytes, n, k * bits / 8) >> (k * bits % 8) & ((1 << bits) - 1);
          return (form % 3 != 0 && field >> (bits - 1) != 0 ? field - (1 << bits) : field) *
                 element(scales, k / block, n);
        });
        const int run = form % 5 > 2 ? takes_runs(rig.code(), weight) : 0;
        const Array left = run != 0 ? in_runs(rig, a, size, weight, run) : a;
        const WeightProduct product(weight, run != 0 ? LeftFormat::runs : LeftFormat::plain);
        rig.check(product.plan(rig.request({left.layout}, c)), {left.data, c.data}, DType::float32, wanted);
      }
    }
  });
}

}  // namespace
}  // namespace shapevm::ops
