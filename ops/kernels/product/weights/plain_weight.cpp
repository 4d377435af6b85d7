// Weights that the tiles read as they are: float16, bfloat16, and the dtypes of 4 and 8 bytes.
#include <array>
#include <bit>

#include "core/half.hpp"
#include "core/text.hpp"
#include "ops/kernels/product/weights/packed_weight.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

/// Each subnormal would cost an Intel core a microcode assist at every multiplication. Says whether there was one.
template <typename Bits>
bool flush_subnormals(std::byte* data, int64_t bytes, Bits exponent) {
  constexpr Bits magnitude = static_cast<Bits>(~Bits{0}) >> 1;
  using Vector [[gnu::vector_size(16)]] = Bits;  // GCC makes a branch per element of a plain loop.
  Vector any_lost = {};
  for (int64_t at = 0; at < bytes; at += sizeof(Vector)) {
    Vector values;
    std::memcpy(&values, data + at, sizeof values);
    const Vector lost = values & magnitude & std::bit_cast<Vector>((values & exponent) == 0);
    any_lost |= lost;
    values ^= lost;
    std::memcpy(data + at, &values, sizeof values);
  }
  return std::bit_cast<std::array<std::uint64_t, 2>>(any_lost) != std::array<std::uint64_t, 2>{};
}

class PlainWeight final : public PackedWeight {
 public:
  PlainWeight(Planner& planner, const Weight& weight, DType dtype)
      : PackedWeight({planner.code(), {factors_of(dtype)}}), dtype_(dtype) {
    isa_ = planner.code().isa();
    steps_ = weight.depth;
    panel_stride_ = steps_ * tiles_.panel_bytes();
    packed_ = planner.packed_weight(weight.values.tensor, cat({dtype, weight.key()}), [&] { return pack(weight); });
  }

  std::string describe() const override {
    return size_of(dtype_) == 2 ? cat({"packed ", dtype_, " weights"}) : "packed weights";
  }

 private:
  Packed pack(const Weight& weight) const {
    const int64_t width = tiles_.panel_columns();
    const int64_t size = static_cast<int64_t>(size_of(dtype_));
    Packed packed{allocate_weight(divide_up(weight.columns, width) * panel_stride_)};
    bool is_exact = dtype_ == weight.values.dtype;
    for_each_patch(weight, width, [&](const Patch& patch) {
      std::byte* to = static_cast<std::byte*>(packed.tensor.mutable_data()) + patch.column / width * panel_stride_ +
                      patch.row * tiles_.panel_bytes();
      const int64_t bytes = patch.rows * tiles_.panel_bytes();
      if (patch.columns < width) std::memset(to, 0, bytes);
      copy_patch(weight.values, patch, to);
      if (dtype_ == DType::float32 && flush_subnormals<std::uint32_t>(to, bytes, 0x7f800000)) is_exact = false;
      if (dtype_ == DType::bfloat16 && flush_subnormals<std::uint16_t>(to, bytes, 0x7f80)) is_exact = false;
    });
    if (!is_exact) return packed;
    packed.restore = restorer(weight, [=, stride = panel_stride_](const std::byte* data, int64_t k, int64_t n) {
      std::uint64_t bits = 0;
      std::memcpy(&bits, data + n / width * stride + (k * width + n % width) * size, size);
      return bits;
    });
    return packed;
  }

  void copy_patch(const WeightPart& values, const Patch& patch, std::byte* to) const {
    const int element = static_cast<int>(size_of(values.dtype));
    const Matrix from{
        static_cast<const std::byte*>(values.tensor.data()) + values.position(patch.row, patch.column) * element,
        values.row_stride * element, values.column_stride * element};
    if (dtype_ == values.dtype)
      return copy_matrix(isa_, element, from, patch.rows, patch.columns, to, tiles_.panel_bytes());
    for (int64_t k = 0; k < patch.rows; ++k, to += tiles_.panel_bytes()) {
      for (int64_t n = 0; n < patch.columns; ++n) store_at(to, n, to_bfloat16(load_at<float>(from.from(k, n).data)));
    }
  }

  DType dtype_;
};

}  // namespace

std::shared_ptr<const PackedWeight> pack_plain_weight(Planner& planner, const Weight& weight) {
  const bool rounds = weight.values.dtype == DType::float32 && planner.allows_bfloat16();
  return std::make_shared<PlainWeight>(planner, weight, rounds ? DType::bfloat16 : weight.values.dtype);
}

}  // namespace shapevm::ops
