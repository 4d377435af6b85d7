// Elements are compared as signed integers of their own size, in which the wanted extreme is the largest.
#include "ops/kernels/index/extremes.hpp"

#include <algorithm>
#include <limits>

#include "ops/kernels/index/ordering.hpp"
#include "ops/kernels/slots.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

/// Loops of this fixed length are vectorized.
constexpr int block = 64;
/// Columns per unit of work.
constexpr int64_t strip_columns = 16 * block;

/// Fewer columns would fill no vector.
constexpr int64_t narrow_columns = 8;

template <typename T>
struct ExtremeSlots {
  T length, columns;
};

enum class Encoding : std::uint8_t { integer, real, truth };

template <typename T, Encoding encoding>
class Search {
 public:
  Search(DType dtype, Extreme which)
      : flip_(static_cast<T>((which.is_largest ? 0 : -1) ^
                             (is_unsigned(dtype) && encoding == Encoding::integer ? lowest : 0))),
        infinity_(static_cast<T>(infinity_bits(dtype))),
        takes_last_(which.takes_last) {}

  [[gnu::always_inline]] void run(const KernelArgs& args) const {
    const auto [length, columns] = read_slots<ExtremeSlots>(args);
    const std::byte* in = bytes_of(args, 0);
    auto* out = static_cast<int64_t*>(args.data[1]);
    const int64_t strips = divide_up(columns, strip_columns);
    const Search self = *this;
    Pace pace;
    for (int64_t unit = args.begin, end = args.end; unit < end && pace.spend(20 + 4 * std::min<int64_t>(length, block));
         ++unit) {
      if (columns == 1) {
        out[unit] = self.along_row(in + unit * length * size, length, pace);
      } else if (columns < narrow_columns) {
        self.down_narrow_columns(in + unit * length * columns * size, length, columns, out + unit * columns, pace);
      } else {
        const int64_t outer = unit / strips, first = unit % strips * strip_columns;
        self.down_columns(in + (outer * length * columns + first) * size, length, columns,
                          std::min(strip_columns, columns - first), out + outer * columns + first, pace);
      }
    }
  }

 private:
  static constexpr T lowest = std::numeric_limits<T>::min();
  static constexpr T highest = std::numeric_limits<T>::max();
  static constexpr int64_t size = sizeof(T);

  [[gnu::always_inline]] T key(const std::byte* data, int64_t position) const {
    const T bits = load_at<T>(data, position);
    if constexpr (encoding == Encoding::real) {
      const auto magnitude = static_cast<T>(bits & highest);
      // Masks, since a compiler turns choices into branches and then leaves the loop scalar.
      const auto negative = static_cast<T>(bits >> (8 * size - 1));
      const auto is_nan = static_cast<T>(static_cast<T>(infinity_ - magnitude) >> (8 * size - 1));
      const auto ordered = static_cast<T>(((magnitude ^ negative) - negative) ^ flip_);
      return static_cast<T>((ordered & ~is_nan) | (highest & is_nan));
    } else {
      return static_cast<T>((encoding == Encoding::truth ? T{bits != 0} : bits) ^ flip_);
    }
  }

  struct Leader {
    T key = lowest;
    int64_t position = 0;
  };

  /// Lets the elements [first, last), which lie `stride` apart, challenge a leader from before them.
  [[gnu::always_inline]] Leader scan(Leader leader, const std::byte* line, int64_t first, int64_t last,
                                     int64_t stride) const {
    for (int64_t at = first; at < last; ++at) {
      const T value = key(line, at * stride);
      const bool wins = (value > leader.key) | ((value == leader.key) & takes_last_);
      leader.position += (at - leader.position) & -int64_t{wins};
      leader.key = std::max(value, leader.key);
    }
    return leader;
  }

  /// Finds the block that holds the extreme, and then looks only there for its place.
  [[gnu::always_inline]] int64_t along_row(const std::byte* row, int64_t length, Pace& pace) const {
    if (length < block) return scan({}, row, 0, length, 1).position;
    Leader leader;
    for (int64_t next = 0; next < length && pace.spend(block); next += block) {
      const int64_t start = std::min(next, length - block);
      T peak = lowest;
      for (int i = 0; i < block; ++i) {
        const T value = key(row + start * size, i);
        peak = value > peak ? value : peak;
      }
      if (peak > leader.key || (peak == leader.key && takes_last_)) leader = {peak, start};
    }
    // The matching places are ranked so that the wanted one is the highest.
    const auto reversal = static_cast<T>(takes_last_ ? 0 : block - 1);
    T rank = 0;
    for (T i = 0; i < block; ++i) {
      const auto ranked = static_cast<T>((i ^ reversal) & -T{key(row + leader.position * size, i) == leader.key});
      rank = ranked > rank ? ranked : rank;
    }
    return leader.position + (rank ^ reversal);
  }

  [[gnu::always_inline]] void down_narrow_columns(const std::byte* in, int64_t rows, int64_t columns, int64_t* out,
                                                  Pace& pace) const {
    // Many rows are joined into wider ones, whose columns' winners then meet.
    constexpr int64_t joined = 32;
    const int64_t groups = rows < 4 * joined ? 0 : rows / joined, width = joined * columns;
    int64_t winners[joined * narrow_columns];
    if (groups > 0) down_columns(in, groups, width, width, winners, pace);
    for (int64_t column = 0; column < columns; ++column) {
      Leader leader;
      for (int64_t i = 0; groups > 0 && i < joined; ++i) {
        const int64_t row = winners[i * columns + column] * joined + i;
        const T value = key(in, row * columns + column);
        if (value > leader.key || (value == leader.key && (row > leader.position) == takes_last_))
          leader = {value, row};
      }
      out[column] = scan(leader, in + column * size, groups * joined, rows, columns).position;
    }
  }

  [[gnu::always_inline]] void down_columns(const std::byte* in, int64_t rows, int64_t stride, int64_t count,
                                           int64_t* out, Pace& pace) const {
    // Rows are counted in the keys' own type, which keeps the lanes in step, so they go in runs that it can count.
    constexpr int64_t run_rows = std::min<int64_t>(highest, 1 << 20);
    const int64_t step = takes_last_ ? -1 : 1;
    const int64_t first_row = takes_last_ ? rows - 1 : 0;
    T best[strip_columns], winners[strip_columns];
    std::fill_n(best, count, lowest);
    std::fill_n(out, count, first_row);
    for (int64_t done = 0; done < rows; done += run_rows) {
      std::fill_n(winners, count, T{-1});
      for (T number = 0; number < std::min(run_rows, rows - done); ++number) {
        if (!pace.spend(count + 10)) return;
        const std::byte* row = in + (first_row + (done + number) * step) * stride * size;
        const auto meet = [&](int64_t column, T value) {
          const T old = best[column], winner = winners[column];
          winners[column] = value > old ? number : winner;
          best[column] = value > old ? value : old;
        };
        constexpr int lanes = 32 / size;
        int64_t column = 0;
        for (; column + lanes <= count; column += lanes) {
          T values[lanes];
#pragma GCC unroll 1
          for (int i = 0; i < lanes; ++i) values[i] = key(row, column + i);
#pragma GCC unroll 1
          for (int i = 0; i < lanes; ++i) meet(column + i, values[i]);
        }
        for (; column < count; ++column) meet(column, key(row, column));
      }
      for (int64_t column = 0; column < count; ++column) {
        out[column] = winners[column] < 0 ? out[column] : first_row + (done + winners[column]) * step;
      }
    }
  }

  T flip_;
  T infinity_;
  bool takes_last_;
};

template <typename AnySearch>
[[gnu::target("avx2")]] void run_with_avx2(AnySearch search, const KernelArgs& args) {
  search.run(args);
}

template <typename T, Encoding encoding>
std::shared_ptr<const Kernel> search_kernel(DType dtype, Extreme which, Isa isa) {
  const auto run = [search = Search<T, encoding>(dtype, which), isa](const KernelArgs& args) {
    isa == Isa::portable ? search.run(args) : run_with_avx2(search, args);
    return true;
  };
  return fixed_kernel(which.is_largest ? "argmax" : "argmin", run);
}

auto kernel_maker(DType dtype) {
  using enum Encoding;
  const bool is_real = is_float(dtype);
  switch (size_of(dtype)) {
    case 1:
      return dtype == DType::boolean ? search_kernel<std::int8_t, truth> : search_kernel<std::int8_t, integer>;
    case 2:
      return is_real ? search_kernel<std::int16_t, real> : search_kernel<std::int16_t, integer>;
    case 4:
      return is_real ? search_kernel<std::int32_t, real> : search_kernel<std::int32_t, integer>;
    default:
      return is_real ? search_kernel<int64_t, real> : search_kernel<int64_t, integer>;
  }
}

}  // namespace

KernelPlan plan_extreme_position(const KernelRequest& request, Extreme which) {
  const Strided& x = request.inputs[0];
  const ThreeAxes axes(x.shape, which.axis, which.axis + 1);
  return {.kernel = kernel_maker(x.dtype)(x.dtype, which, request.isa),
          .slots = pack_slots(ExtremeSlots<Dim>{axes.along, axes.inner}),
          .work = unless_empty(x.shape, axes.outer * ceil_div(axes.inner, strip_columns)),
          .unit_cost = floor_div(axes.along * min(axes.inner, strip_columns), 2) + 20};
}

}  // namespace shapevm::ops
