#include "ops/kernels/product/gemm.hpp"

#include <algorithm>

#include "jit/code_cache.hpp"
#include "jit/cpu.hpp"
#include "ops/kernels/run_context.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

/// Up to this many rows, dot products with a transposed b cost less than packing it.
constexpr int64_t dot_rows = 8;
constexpr int64_t longest_dot = 8192;
/// Up to this many tiles of rows, a row-major b is read too few times for packing to pay.
constexpr int64_t unpacked_tiles = 3;
/// Walking down a panel of a wide b would miss at every row. This many rows at a time are that many steady streams.
constexpr int64_t streams = 16;

}  // namespace

Gemm::Gemm(jit::CodeCache& cache, DType right)
    : Tiles(cache, {factors_of(right == DType::float16 ? DType::float32 : right)}),
      isa_(cache.isa()),
      right_element_(static_cast<int>(size_of(right))),
      in_place_(cache, {factors_of(right)}),
      l2_bytes_(static_cast<int64_t>(jit::host_cpu().l2_bytes)) {}

std::vector<const jit::Code*> Gemm::code() const {
  std::vector<const jit::Code*> functions = Tiles::code();
  if (right_element_ != element() && in_place_.is_generated()) functions.push_back(in_place_.code()[0]);
  return functions;
}

Dim Gemm::scratch_bytes(Dim rows, Dim columns, Dim depth) const {
  const Dim block = min(depth, max_depth());
  return block * (min(columns, column_block) * element() + panel_bytes()) +
         min(rows, row_block()) * (block * element() + padded_row(1));
}

inline jit::TileArgs Gemm::block_args(const Product& p, int64_t first, int64_t depth,
                                      std::byte* scratch) const noexcept {
  const Matrix a = contiguous_rows(isa_, element(), p.a.from(0, first), p.rows, depth, p.columns, scratch);
  return {.a = a.data,
          .a_row = a.row_stride,
          .b_row = panel_bytes(),
          .b_panel = depth * panel_bytes(),
          .c = p.c,
          .c_row = p.c_row,
          .addend = first == 0 ? p.addend : p.c,
          .addend_row = first == 0 ? p.addend_row : p.c_row,
          .rows = p.rows,
          .width = p.columns * element(),
          .depth = depth};
}

bool Gemm::multiply_by_dots(const Product& p) const noexcept {
  if (kind().factors != jit::Factors::float32 || isa_ == Isa::portable || p.a.column_stride != 4) return false;
  if (p.b.row_stride != right_element_ || (p.whole_rows > dot_rows && p.whole_columns > 1)) return false;
  const bool is_one_row =
      p.columns == 1 && right_element_ == 4 && p.c_row == 4 && (p.addend == nullptr || p.addend_row == 4);
  Dots dots = is_one_row ? Dots{p.b.transposed(), 1, p.a, p.rows, 0, {p.addend, 0, 4}, p.c, 0}
                         : Dots{p.a, p.rows, p.b.transposed(), p.columns, 0, {p.addend, p.addend_row, 4}, p.c, p.c_row};
  Pace pace;
  int64_t left = p.depth;
  do {
    dots.depth = std::min(left, longest_dot);
    dot_products(dots);
    dots.a = dots.a.from(0, dots.depth);
    dots.b = dots.b.from(0, dots.depth);
    dots.addend = {dots.c, dots.c_row, 4};
    left -= dots.depth;
  } while (left > 0 && pace.spend((p.rows + 4) * p.columns * dots.depth / 8));
  return true;
}

inline bool Gemm::is_streamed(const Product& p) const noexcept {
  return p.b.column_stride == right_element_ && p.whole_rows <= unpacked_tiles * tile_rows() &&
         p.b.row_stride >= 1024 && p.depth * p.b.row_stride > l2_bytes_ && p.whole_columns > 64;
}

inline int64_t Gemm::next_depth(const Product& p, int64_t first) const noexcept {
  return is_streamed(p) ? std::min(streams, p.depth - first) : depth_block(p.depth - first);
}

void Gemm::multiply_in_place(const Product& p, std::byte* scratch) const noexcept {
  Pace pace;
  int64_t first = 0;
  do {
    const int64_t depth = next_depth(p, first);
    jit::TileArgs args = block_args(p, first, depth, scratch);
    args.b = p.b.from(first, 0).data;
    args.b_row = p.b.row_stride;
    args.b_panel = in_place_.panel_bytes();
    if (p.rows <= tile_rows() || is_streamed(p)) {
      const bool has_more = first + depth + streams <= p.depth;
      args.prefetch_offset = has_more || depth > 4 * streams ? streams * p.b.row_stride : 0;
      args.prefetch_step = p.b.row_stride;
    }
    in_place_.tiles(args);
    first += depth;
    if (!pace.spend((p.rows + 4) * (p.columns + 8) * depth / 8)) return;
  } while (first < p.depth);
}

void Gemm::multiply_by_panels(const Product& p, std::byte* scratch) const noexcept {
  const int64_t width = round_up(p.columns * element(), panel_bytes());
  // Colliding rows are copied a tile at a time, so that the copy stays in the first-level cache.
  const bool collide = p.a.column_stride == element() && rows_collide(p.a, p.rows, p.columns);
  const int64_t height = collide ? tile_rows() : row_block();
  Pace pace;
  int64_t first = 0;
  do {
    const int64_t depth = next_depth(p, first);
    pack_panels(isa_, right_element_, p.b.from(first, 0), depth, p.columns, scratch);
    for (int64_t row = 0; row < p.rows; row += height) {
      jit::TileArgs args = block_args(p.some_rows(row, height), first, depth, scratch + depth * width);
      args.b = scratch;
      tiles(args);
    }
    first += depth;
    if (!pace.spend((p.rows + 4) * (p.columns + 8) * depth / 8)) return;
  } while (first < p.depth);
}

void Gemm::multiply(const Product& whole, std::byte* scratch) const noexcept {
  if (multiply_by_dots(whole)) return;
  int64_t column = 0;
  if (whole.b.column_stride == right_element_ &&
      (whole.rows <= unpacked_tiles * tile_rows() || whole.b.row_stride <= 128)) {
    Product p = whole;
    // These tiles would read past a partial vector, so its panel is packed.
    const bool reads_vectors = isa_ == Isa::avx2 || (isa_ == Isa::avx512 && right_element_ == 2);
    if (reads_vectors && p.columns * element() % geometry().vector != 0) p.columns -= p.columns % panel_columns();
    for (int64_t row = 0; row < p.rows && p.columns > 0; row += row_block()) {
      multiply_in_place(p.some_rows(row, row_block()), scratch);
    }
    column = p.columns;
  }
  for (; column < whole.columns; column += column_block) {
    Product p = whole;
    p.b = p.b.from(0, column);
    p.columns = std::min(column_block, whole.columns - column);
    p.c += column * element();
    if (p.addend != nullptr) p.addend += column * element();
    multiply_by_panels(p, scratch);
  }
}

void Gemm::pack(const Matrix& b, int64_t columns, int64_t depth, std::byte* to) const noexcept {
  const int64_t width = round_up(columns * element(), panel_bytes());
  for (int64_t first = 0; first < depth; first += depth_block(depth - first)) {
    pack_panels(isa_, right_element_, b.from(first, 0), depth_block(depth - first), columns, to + first * width);
  }
}

void Gemm::multiply_packed(const Product& p, int64_t columns, int64_t depth, std::byte* scratch) const noexcept {
  const int64_t width = round_up(columns * element(), panel_bytes());
  int64_t first = 0;
  do {
    const int64_t packed = depth_block(depth - first);
    jit::TileArgs args = block_args(p, first, std::min(packed, p.depth - first), scratch);
    args.b = p.b.data + first * width;
    args.b_panel = packed * panel_bytes();
    // The tiles of one panel share the prefetching of the next.
    args.prefetch_offset = args.b_panel;
    args.prefetch_step = divide_up(panel_bytes(), divide_up(p.rows, tile_rows()));
    tiles(args);
    first += packed;
  } while (first < p.depth);
}

}  // namespace shapevm::ops
