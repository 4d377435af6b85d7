#include "ops/kernels/loop/copy_planes.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace shapevm::ops {
namespace {

using std::byte;
using std::int64_t;

template <typename T>
struct Lanes {
  using Vector [[gnu::vector_size(16)]] = T;
  static constexpr int count = 16 / sizeof(T);
  static constexpr auto all = std::make_index_sequence<count>();

  static Vector load(const byte* from) {
    Vector vector;
    std::memcpy(&vector, from, 16);
    return vector;
  }
  static void store(byte* to, Vector vector) { std::memcpy(to, &vector, 16); }

  /// Alternates the elements of the low or the high halves.
  template <int Half, std::size_t... I>
  static Vector zip(Vector a, Vector b, std::index_sequence<I...>) {
    return __builtin_shufflevector(a, b, (I / 2 + I % 2 * count + Half * count / 2)...);
  }
  /// The even or the odd elements of both.
  template <int Parity, std::size_t... I>
  static Vector unzip(Vector a, Vector b, std::index_sequence<I...>) {
    return __builtin_shufflevector(a, b, (2 * I + Parity)...);
  }
  template <std::size_t... I>
  static Vector reverse(Vector a, std::index_sequence<I...>) {
    return __builtin_shufflevector(a, a, (count - 1 - I)...);
  }

  /// Transposes a row-major matrix with `Rows` rows, a power of two, or undoes that. Among n elements, a perfect
  /// shuffle moves element i to 2i mod (n - 1), and the transpose moves it to Rows * i mod (n - 1).
  template <int Rows, bool Undo, int Vectors>
  [[gnu::always_inline]] static void transpose(Vector (&vectors)[Vectors]) {
    constexpr int half = Vectors / 2;
    for (int rows = 1; rows < Rows; rows *= 2) {
      Vector next[Vectors];
#pragma GCC unroll 8
      for (int i = 0; i < half; ++i) {
        if constexpr (Undo) {
          next[i] = unzip<0>(vectors[2 * i], vectors[2 * i + 1], all);
          next[i + half] = unzip<1>(vectors[2 * i], vectors[2 * i + 1], all);
        } else {
          next[2 * i] = zip<0>(vectors[i], vectors[i + half], all);
          next[2 * i + 1] = zip<1>(vectors[i], vectors[i + half], all);
        }
      }
#pragma GCC unroll 16
      for (int i = 0; i < Vectors; ++i) vectors[i] = next[i];
    }
  }
};

/// Calls `visit(start)` for blocks that cover `size`, which is at least `block`. The last may overlap the one before.
template <typename Visit>
[[gnu::always_inline]] inline void cover(int64_t size, int64_t block, Visit visit) {
  for (int64_t start = 0, last = size - block;; start = std::min(start + block, last)) {
    visit(start);
    if (start == last) return;
  }
}

template <typename Move>
[[gnu::always_inline]] inline void each_item(byte* to, const byte* from, CopyAxis outer, CopyAxis inner, Move move) {
  for (int64_t i = 0; i < outer.size; ++i) {
    for (int64_t j = 0; j < inner.size; ++j)
      move(to + i * outer.to + j * inner.to, from + i * outer.from + j * inner.from);
  }
}

template <int Bytes>
void copy_elements(byte* to, const byte* from, const CopyAxis& outer, const CopyAxis& inner, int64_t) {
  each_item(to, from, outer, inner, [](byte* out, const byte* in) { std::memcpy(out, in, Bytes); });
}

/// Items of `Bytes` to twice that, as two moves that may overlap.
template <int Bytes>
void copy_short(byte* to, const byte* from, const CopyAxis& outer, const CopyAxis& inner, int64_t bytes) {
  each_item(to, from, outer, inner, [last = bytes - Bytes](byte* out, const byte* in) {
    std::memcpy(out, in, Bytes);
    std::memcpy(out + last, in + last, Bytes);
  });
}

void copy_long(byte* to, const byte* from, const CopyAxis& outer, const CopyAxis& inner, int64_t bytes) {
  each_item(to, from, outer, inner, [bytes](byte* out, const byte* in) { copy_run(out, in, bytes); });
}

/// Dense rows, from a source that moves by `Motion` elements.
template <typename T, int Motion>
void copy_stepped(byte* to, const byte* from, const CopyAxis& outer, const CopyAxis& inner, int64_t) {
  using L = Lanes<T>;
  constexpr int64_t size = sizeof(T);
  each_item(to, from, outer, {1, 0, 0}, [columns = inner.size](byte* out, const byte* in) {
    if constexpr (Motion == 0) {
      T element;
      std::memcpy(&element, in, size);
      cover(columns, L::count, [&](int64_t i) { L::store(out + i * size, typename L::Vector{} + element); });
    } else if constexpr (Motion == -1) {
      cover(columns, L::count,
            [&](int64_t i) { L::store(out + i * size, L::reverse(L::load(in - (i + L::count - 1) * size), L::all)); });
    } else {
      // The gap after the last element may lie outside the buffer.
      cover(columns - 1, L::count, [&](int64_t i) {
        L::store(out + i * size,
                 L::template unzip<0>(L::load(in + 2 * i * size), L::load(in + 2 * i * size + 16), L::all));
      });
      std::memcpy(out + (columns - 1) * size, in + 2 * (columns - 1) * size, size);
    }
  });
}

/// The source is dense along `outer` and the destination along `inner`. Each is at least one vector long.
template <typename T>
void transpose(byte* to, const byte* from, const CopyAxis& outer, const CopyAxis& inner, int64_t) {
  using L = Lanes<T>;
  constexpr int64_t size = sizeof(T);
  const int64_t to_stride = outer.to;
  const int64_t from_stride = inner.from;
  // A block uses up the cache lines that it touches on both sides, even where strides map them all to one set.
  const int64_t block_rows = std::min(outer.size, 64 / size);
  const int64_t block_columns = std::min(inner.size, 64 / size);
  const int64_t columns = inner.size;
  cover(outer.size, block_rows, [&](int64_t row) {
    cover(columns, block_columns, [&](int64_t column) {
      cover(block_rows, L::count, [&](int64_t i) {
        cover(block_columns, L::count, [&](int64_t j) {
          const byte* in = from + (row + i) * size + (column + j) * from_stride;
          byte* out = to + (row + i) * to_stride + (column + j) * size;
          typename L::Vector tile[L::count];
#pragma GCC unroll 16
          for (int k = 0; k < L::count; ++k) tile[k] = L::load(in + k * from_stride);
          L::template transpose<L::count, false>(tile);
#pragma GCC unroll 16
          for (int k = 0; k < L::count; ++k) L::store(out + k * to_stride, tile[k]);
        });
      });
    });
  });
}

/// A transpose between `Channels` long rows and one dense run that interleaves them, as in an image's pixels.
template <typename T, int Channels, bool Interleave>
void transpose_channels(byte* to, const byte* from, const CopyAxis& outer, const CopyAxis& inner, int64_t) {
  using L = Lanes<T>;
  constexpr int64_t size = sizeof(T);
  const int64_t channel_stride = Interleave ? inner.from : outer.to;
  cover(Interleave ? outer.size : inner.size, 2 * L::count, [&](int64_t pixel) {
    const auto packed = [&](int k) { return pixel * Channels * size + k * 16; };
    const auto planar = [&](int k) { return k / 2 * channel_stride + pixel * size + k % 2 * 16; };
    typename L::Vector tile[2 * Channels];
#pragma GCC unroll 8
    for (int k = 0; k < 2 * Channels; ++k) tile[k] = L::load(from + (Interleave ? planar(k) : packed(k)));
    L::template transpose<2 * L::count, Interleave>(tile);
#pragma GCC unroll 8
    for (int k = 0; k < 2 * Channels; ++k) L::store(to + (Interleave ? packed(k) : planar(k)), tile[k]);
  });
}

template <typename T, bool Interleave>
PlaneCopy choose_channels(int64_t channels) {
  if constexpr (sizeof(T) < 4) {
    if (channels == 4) return transpose_channels<T, 4, Interleave>;
  }
  if constexpr (sizeof(T) < 8) {
    if (channels == 2) return transpose_channels<T, 2, Interleave>;
    if (channels == 3) return transpose_channels<T, 3, Interleave>;
  }
  return copy_elements<sizeof(T)>;
}

template <typename T>
PlaneCopy choose_for_elements(const CopyAxis& outer, const CopyAxis& inner) {
  constexpr int64_t size = sizeof(T);
  constexpr int64_t lanes = Lanes<T>::count;
  if (inner.to != size) return copy_elements<size>;
  if (inner.size >= lanes) {
    if (inner.from == 0) return copy_stepped<T, 0>;
    if (inner.from == -size) return copy_stepped<T, -1>;
  }
  if (outer.from == size) {
    if (outer.size >= lanes && inner.size >= lanes) return transpose<T>;
    if (outer.size >= 2 * lanes && outer.to == inner.size * size) return choose_channels<T, true>(inner.size);
    if (inner.size >= 2 * lanes && inner.from == outer.size * size) return choose_channels<T, false>(outer.size);
  }
  if (inner.size > lanes && inner.from == 2 * size) return copy_stepped<T, 2>;
  return copy_elements<size>;
}

}  // namespace

PlaneCopy choose_plane_copy(const CopyAxis& outer, const CopyAxis& inner, int64_t bytes) {
  if (bytes > 128) return copy_long;
  if (bytes > 64) return copy_short<64>;
  if (bytes > 32) return copy_short<32>;
  if (bytes > 16) return copy_short<16>;
  if (bytes == 16) return copy_elements<16>;
  if (bytes > 8) return copy_short<8>;
  if (bytes == 8) return choose_for_elements<std::uint64_t>(outer, inner);
  if (bytes > 4) return copy_short<4>;
  if (bytes == 4) return choose_for_elements<std::uint32_t>(outer, inner);
  if (bytes == 3) return copy_short<2>;
  return bytes == 2 ? choose_for_elements<std::uint16_t>(outer, inner)
                    : choose_for_elements<std::uint8_t>(outer, inner);
}

}  // namespace shapevm::ops
