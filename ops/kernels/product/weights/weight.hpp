// The constant right factor of a product, in the format in which the model stores it.
#pragma once

#include <functional>
#include <string>

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

/// A matrix inside a constant. The offset and the strides count elements.
struct WeightPart {
  Tensor tensor;  ///< Null for a part that the weight lacks.
  DType dtype = DType::float32;
  /// 2 or 4 where a byte of `tensor` holds several int8 or uint8 elements, the first in its low bits. Otherwise 0.
  int packed_bits = 0;
  std::int64_t offset = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;

  explicit operator bool() const { return static_cast<bool>(tensor); }
  int bits() const { return packed_bits != 0 ? packed_bits : 8 * static_cast<int>(size_of(dtype)); }
  bool is_uniform() const { return row_stride == 0 && column_stride == 0; }
  std::int64_t position(std::int64_t row, std::int64_t column) const {
    return offset + row * row_stride + column * column_stride;
  }
  /// For any dtype but float64.
  double at(std::int64_t row, std::int64_t column) const;
};

/// Element (k, n) is (values(k, n) - zeros(k / block, n)) * scales(k / block, n). Only integers of 8 bits or fewer have
/// zeros or scales.
struct Weight {
  std::int64_t depth = 0;
  std::int64_t columns = 0;
  std::int64_t block = 0;  ///< At most the depth.
  WeightPart values;
  WeightPart zeros;
  WeightPart scales;

  std::int64_t blocks() const { return (depth + block - 1) / block; }
  /// What makes an integer of `values` unsigned.
  int bias() const { return is_unsigned(values.dtype) ? 0 : 1 << (values.bits() - 1); }
  /// The zero point of those unsigned integers.
  double biased_zero(std::int64_t block_index, std::int64_t column) const {
    return (zeros ? zeros.at(block_index, column) : 0) + bias();
  }
  /// Whether each of them is an integer that `values` could hold.
  bool has_plain_zeros() const;
  /// Names the weight among those of a loaded program.
  std::string key() const;
};

/// A piece of a weight's values that is small enough for the first-level cache.
struct Patch {
  static constexpr std::int64_t most_rows = 256;
  static constexpr std::int64_t most_columns = 32;

  std::int64_t row;  ///< A multiple of `most_rows`.
  std::int64_t rows;
  std::int64_t column;
  std::int64_t columns;
};

/// Visits patches of `width` columns in the order in which the values lie, and lets their file pages go on the way.
void for_each_patch(const Weight& weight, std::int64_t width, const std::function<void(const Patch&)>& visit);

/// Integer values with the weight's bias added, column by column.
struct PatchBytes {
  /// What lies outside the patch is 0.
  PatchBytes(const Weight& weight, const Patch& patch);

  alignas(32) std::uint8_t columns[Patch::most_columns][Patch::most_rows];
};

/// Gives the bits of value (k, n) from a packed form. An integer has the weight's bias added.
using PackedValue = std::function<std::uint64_t(const std::byte* packed, std::int64_t k, std::int64_t n)>;

/// A Packed::restore, which is empty unless the values are all of their tensor.
decltype(Packed::restore) restorer(const Weight& weight, PackedValue value);

/// Bytes for a packed weight, 64-byte aligned.
Tensor allocate_weight(std::int64_t bytes);

}  // namespace shapevm::ops
