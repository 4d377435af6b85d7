// The inner loops of windows that keep channels apart: depthwise convolution and pooling, with channels innermost.
#pragma once

#include "jit/tiles/matmul_tiles.hpp"

namespace shapevm::jit {

/// How the taps of one channel combine. The first three are for float32, and its maximum keeps a NaN.
/// `weighted_bytes` is a weighted sum whose x is uint8, less a zero point.
enum class ChannelFold : std::uint8_t { weighted_sum, mean, max, max_uint8, max_int8, weighted_bytes };

constexpr bool has_weights(ChannelFold fold) {
  return fold == ChannelFold::weighted_sum || fold == ChannelFold::weighted_bytes;
}

/// Row i of y = the fold, over all taps, of the row at x + i * x_row + tap.a, times the row at weights + tap.b.
/// Strides count bytes. Nothing need be aligned, and nothing outside those rows is read or written.
struct ChannelArgs {
  const std::byte* x;
  std::int64_t x_row;
  const std::byte* weights;
  std::byte* y;  ///< Overlaps no input.
  std::int64_t y_row;
  std::int64_t rows;   ///< At least 1.
  std::int64_t width;  ///< Bytes of a row of y, at least one vector.
  const Tap* taps;
  std::int64_t tap_count;             ///< At least 1.
  std::uint32_t identity;             ///< Four bytes of a row that no tap has changed.
  float divisor;                      ///< Of a mean.
  alignas(64) std::int32_t zero[16];  ///< The zero point, in every lane.
};

using ChannelFunction = void (*)(const ChannelArgs*);

/// The widest vector, in bytes, that the code for `fold` can use.
constexpr int widest_channel_vector(Isa isa, ChannelFold fold) {
  return isa == Isa::avx512 && has_weights(fold) ? 64 : 32;
}

/// Code of type ChannelFunction, or null where the cache generates none.
const Code* compile_channel_tiles(CodeCache& cache, ChannelFold fold, int vector_bytes);

/// The most taps along a line that `compile_sliding_tiles` takes.
inline constexpr int longest_slide = 11;

/// The same for a weighted sum that loads each pixel once for all the rows that use it. Its taps come in lines of
/// `line_taps`, at least 2, that are evenly spaced in x and in the weights, and x_row is `stride` such spaces.
const Code* compile_sliding_tiles(CodeCache& cache, ChannelFold fold, int line_taps, int stride, int vector_bytes);

}  // namespace shapevm::jit
