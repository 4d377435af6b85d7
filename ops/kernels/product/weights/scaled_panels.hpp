// The packed form of weights of 2, 4 or 8 bits with scales, and the loops that read it.
//
// A panel has 16 columns. Each block in it starts with its scales and, unless all are equal, its zero points. Rows of
// 16 words follow. Byte j of a word has the depths j, j + 4 and so on, from its low bits up.
#pragma once

#include "core/bytes.hpp"
#include "shapevm/isa.hpp"

namespace shapevm::ops::scaled {

using std::int64_t;

inline constexpr int64_t width = 16;
inline constexpr int64_t word_row = 4 * width;

/// The layout of a panel.
struct Blocking {
  int bits;
  int64_t depth;
  int64_t block;  ///< In whole words.
  bool has_half_scales;
  int zero_bytes;  ///< 1 or 4, or 0 where every zero point is `zero`.
  float zero;

  int grain() const { return 32 / bits; }
  int64_t zeros_offset() const { return width * (has_half_scales ? 2 : 4); }
  int64_t header_bytes() const { return zeros_offset() + width * zero_bytes; }
  int64_t block_bytes() const { return header_bytes() + block / grain() * word_row; }
  int64_t header_offset(int64_t k) const { return k / block * block_bytes(); }
  int64_t word_offset(int64_t k) const { return header_offset(k) + header_bytes() + k % block / grain() * word_row; }

  unsigned value(const std::byte* panel, int64_t k, int64_t n) const {
    const unsigned byte = load_at<std::uint8_t>(panel + word_offset(k), 4 * n + k % 4);
    return byte >> (k % grain() / 4 * bits) & ((1U << bits) - 1);
  }
};

struct Loops {
  /// Writes whole words of depths, from `k` to at least `end`, as rows of 16 floats. Prefetches from `ahead` bytes on.
  void (*unpack)(const Blocking& blocking, const std::byte* panel, int64_t ahead, int64_t k, int64_t end, std::byte* to,
                 int64_t to_row);
  /// The products of one panel with `a`, which is padded with zeros to whole words. Null on the portable Isa.
  void (*multiply_row)(const Blocking& blocking, const std::byte* panel, const float* a, float* c);
};

Loops loops_for(Isa isa, const Blocking& blocking);

}  // namespace shapevm::ops::scaled
