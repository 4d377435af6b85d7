// Runs the matmul and attention kernels against guard pages, on every instruction set.
// Elements are small integers, so that every sum is exact and must equal that of a plain loop.
#include <algorithm>
#include <cmath>

#include "ops/kernels/product/attention.hpp"
#include "ops/kernels/product/matmul.hpp"
#include "tests/ops/kernels/kernel_rig.hpp"

namespace shapevm::ops {
namespace {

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
      const int* right = b.values.data();
      int* sums = result.data() + i * columns;
      for (int64_t j = 0; j < columns; ++j) sums[j] += x * right[k * steps[2] + j * steps[3]];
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

}  // namespace
}  // namespace shapevm::ops
