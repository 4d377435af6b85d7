// What the kernels that order elements share: sort keys, and a sort and a selection that a run can interrupt.
// NaN is the largest value, and -0 equals 0.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "ops/kernels/fixed.hpp"
#include "ops/kernels/run_context.hpp"

namespace shapevm::ops {

/// The bits of a float dtype's positive infinity. Any larger magnitude is a NaN.
constexpr std::uint64_t infinity_bits(DType dtype) {
  return dtype == DType::float16    ? 0x7c00
         : dtype == DType::bfloat16 ? 0x7f80
         : dtype == DType::float32  ? 0x7f800000
                                    : 0x7ff0000000000000;
}

/// Turns elements into unsigned keys that have the same order, or the reverse one.
class Keys {
 public:
  explicit Keys(DType dtype, bool descending = false)
      : dtype_(dtype),
        is_float_(is_float(dtype)),
        size_(element_bytes(dtype)),
        sign_(std::uint64_t{1} << (8 * size_ - 1)),
        offset_(is_float_ || is_unsigned(dtype) ? 0 : sign_),
        infinity_(infinity_bits(dtype)),
        flip_(descending ? ~std::uint64_t{0} : 0) {}

  DType dtype() const { return dtype_; }
  bool descending() const { return flip_ != 0; }
  std::int64_t size() const { return size_; }

  std::uint64_t at(const void* data, std::int64_t position) const {
    const std::uint64_t bits = size_ == 4   ? load_at<std::uint32_t>(data, position)
                               : size_ == 8 ? load_at<std::uint64_t>(data, position)
                               : size_ == 2 ? load_at<std::uint16_t>(data, position)
                                            : load_at<std::uint8_t>(data, position);
    if (!is_float_) return (dtype_ == DType::boolean ? std::uint64_t{bits != 0} : bits ^ offset_) ^ flip_;
    const std::uint64_t magnitude = bits & (sign_ - 1);
    if (magnitude > infinity_) return ~flip_;
    const std::uint64_t negative = (bits & sign_) != 0 ? ~std::uint64_t{0} : 0;
    return (sign_ + ((magnitude ^ negative) - negative)) ^ flip_;
  }

 private:
  DType dtype_;
  bool is_float_;
  std::int64_t size_;
  std::uint64_t sign_;
  std::uint64_t offset_;
  std::uint64_t infinity_;
  std::uint64_t flip_;
};

struct Entry {
  std::uint64_t key;
  std::int64_t index;

  bool operator<(const Entry& other) const { return key != other.key ? key < other.key : index < other.index; }
};

inline constexpr std::int64_t entry_bytes = sizeof(Entry);

/// A Pace for code that cannot simply return, such as a comparison inside a sort. It throws, and `ordering_kernel`
/// catches.
class Effort {
 public:
  struct Ended {};

  void spend(std::int64_t cycles) {
    if (!pace_.spend(cycles)) [[unlikely]] {
      throw Ended{};
    }
  }

 private:
  Pace pace_;
};

std::shared_ptr<const Kernel> ordering_kernel(std::string description,
                                              std::function<void(const KernelArgs&, Effort&)> run);

/// Entries whose indices ascend. `spare` has room for as many.
void sort_entries(Entry* entries, Entry* spare, std::int64_t count, Effort& effort);

struct Selection {
  const std::byte* line;
  std::int64_t length;
  std::int64_t stride;               ///< In elements.
  std::int64_t count;                ///< At least 1.
  std::optional<Entry> after = {};   ///< If given, only later entries count.
  std::optional<float> before = {};  ///< If given, only float32 elements that are strictly earlier than this count.
};

/// The entries that `select_first` needs room for.
inline Dim selection_room(Dim length, Dim count) { return min(length, count * 2 + 32) * 2; }

/// Leaves the first entries of a line in order at the start of `room`, and gives how many there are.
std::int64_t select_first(const Selection& selection, const Keys& keys, Entry* room, Effort& effort);

}  // namespace shapevm::ops
