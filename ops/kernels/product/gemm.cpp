#include "ops/kernels/product/gemm.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "core/files/mapped_file.hpp"
#include "core/text.hpp"
#include "jit/code_cache.hpp"
#include "jit/cpu.hpp"

namespace shapevm::ops {
namespace {

/// Up to this many rows, dot products with a transposed b cost less than packing it.
constexpr std::int64_t dot_rows = 4;
/// Up to this many tiles of rows, a row-major b is read too few times for packing to pay.
constexpr std::int64_t unpacked_tiles = 3;
/// The end of a packed weight is not prefetched if it is shorter than this.
constexpr std::int64_t prefetched_bytes = 32 << 10;
/// Added to the rows of a copied a, so that they fall into different cache sets.
constexpr std::int64_t row_padding = 64;

/// Drops the file pages behind a part of a constant that has been packed.
void evict(const Tensor& constant, const Matrix& part, std::int64_t rows, std::int64_t columns) {
  if (part.row_stride < 0 || part.column_stride < 0) return;
  evict_pages(constant, part.data, part.from(rows - 1, columns - 1).data - part.data + size_of(constant.dtype()));
}

}  // namespace

Tensor allocate_weight(std::int64_t bytes) {
  constexpr std::int64_t huge_page = 2 << 20;
  void* memory = nullptr;
  if (posix_memalign(&memory, bytes >= huge_page ? huge_page : 64, std::max<std::int64_t>(bytes, 1)) != 0) {
    throw Error(ErrorCode::out_of_memory, cat({"out of memory: a packed weight needs ", bytes, " bytes"}));
  }
  if (bytes >= huge_page) madvise(memory, bytes / huge_page * huge_page, MADV_HUGEPAGE);
  return Tensor::borrow(DType::uint8, {&bytes, 1}, memory, std::free, memory);
}

Gemm::Gemm(jit::CodeCache& cache, DType dtype)
    : Tiles(cache, {factors_of(dtype)}),
      isa_(cache.isa()),
      dtype_(dtype),
      element_(static_cast<int>(size_of(dtype))),
      l2_bytes_(static_cast<std::int64_t>(jit::host_cpu().l2_bytes)) {}

Dim Gemm::packed_scratch_bytes(Dim rows, Dim depth) const {
  return min(rows, row_block()) * (min(depth, max_depth()) * element_ + 2 * row_padding);
}

Dim Gemm::scratch_bytes(Dim rows, Dim columns, Dim depth) const {
  return min(depth, max_depth()) * (min(columns, column_block) * element_ + panel_bytes()) +
         packed_scratch_bytes(rows, depth);
}

inline bool Gemm::rows_collide(const Product& p) const noexcept {
  return p.a.row_stride % 2048 == 0 && p.rows >= tile_rows() && p.columns >= 64;
}

inline jit::TileArgs Gemm::block_args(const Product& p, std::int64_t first, std::int64_t depth,
                                      std::byte* scratch) const noexcept {
  Matrix a = p.a.from(0, first);
  if (a.column_stride != element_ || rows_collide(p)) {
    const std::int64_t stride = round_up(depth * element_, row_padding) + row_padding;
    copy_matrix(isa_, element_, a, p.rows, depth, scratch, stride);
    a = {scratch, stride, element_};
  }
  return {.a = a.data,
          .a_row = a.row_stride,
          .b = nullptr,
          .b_row = panel_bytes(),
          .b_panel = depth * panel_bytes(),
          .c = p.c,
          .c_row = p.c_row,
          .addend = first == 0 ? p.addend : p.c,
          .addend_row = first == 0 ? p.addend_row : p.c_row,
          .row_bias = nullptr,
          .rows = p.rows,
          .width = p.columns * element_,
          .depth = depth,
          .prefetch_offset = 0,
          .prefetch_step = 0};
}

bool Gemm::multiply_by_dots(const Product& p) const noexcept {
  if (dtype_ != DType::float32 || isa_ == Isa::portable || p.a.column_stride != 4 || p.b.row_stride != 4) return false;
  if (p.columns == 1 && p.c_row == 4 && (p.addend == nullptr || p.addend_row == 4)) {
    dot_products(p.b.data, p.a, p.rows, p.depth, p.addend, p.c);
    return true;
  }
  if (p.rows > dot_rows) return false;
  // Every row takes its turn at a few columns while they are in cache.
  const std::int64_t step = p.rows == 1 ? p.columns : p.depth <= 128 ? 64 : 8;
  for (std::int64_t column = 0; column < p.columns; column += step) {
    for (std::int64_t row = 0; row < p.rows; ++row) {
      const std::byte* addend = p.addend == nullptr ? nullptr : p.addend + row * p.addend_row + column * 4;
      dot_products(p.a.from(row, 0).data, p.b.from(0, column).transposed(), std::min(step, p.columns - column), p.depth,
                   addend, p.c + row * p.c_row + column * 4);
    }
  }
  return true;
}

void Gemm::multiply_in_place(const Product& p, std::byte* scratch) const noexcept {
  // Walking down a panel of a wide b would miss at every row. A few rows at a time are that many steady streams.
  constexpr std::int64_t streams = 16;
  const bool streamed = p.b.row_stride >= 1024 && p.depth * p.b.row_stride > l2_bytes_ && p.columns > 64;
  std::int64_t first = 0;
  do {
    const std::int64_t depth = streamed ? std::min(streams, p.depth - first) : depth_block(p.depth - first);
    jit::TileArgs args = block_args(p, first, depth, scratch);
    args.b = p.b.from(first, 0).data;
    args.b_row = p.b.row_stride;
    args.b_panel = panel_bytes();
    if (streamed && first + (unpacked_tiles + 1) * streams <= p.depth) {
      args.prefetch_offset = streams * p.b.row_stride;
      args.prefetch_step = p.b.row_stride;
    }
    tiles(args);
    first += depth;
  } while (first < p.depth);
}

void Gemm::multiply(const Product& whole, std::byte* scratch) const noexcept {
  if (multiply_by_dots(whole)) return;
  std::int64_t column = 0;
  if (whole.b.column_stride == element_ && (whole.rows <= unpacked_tiles * tile_rows() || whole.b.row_stride <= 128)) {
    Product p = whole;
    // AVX2 tiles would read past a partial vector, so its panel is packed.
    const std::int64_t width = whole.columns * element_;
    if (isa_ == Isa::avx2 && width % 32 != 0) p.columns &= element_ == 4 ? -16 : -8;
    for (std::int64_t row = 0; row < p.rows && p.columns > 0; row += row_block()) {
      multiply_in_place(p.some_rows(row, row_block()), scratch);
    }
    column = p.columns;
  }
  for (; column < whole.columns; column += column_block) {
    Product p = whole;
    p.columns = std::min(column_block, whole.columns - column);
    p.c += column * element_;
    if (p.addend != nullptr) p.addend += column * element_;
    const std::int64_t width = (p.columns * element_ + panel_bytes() - 1) & -panel_bytes();
    // Colliding rows are copied a tile at a time, so that the copy stays in the first-level cache.
    const std::int64_t height = p.a.column_stride == element_ && rows_collide(p) ? tile_rows() : row_block();
    std::int64_t first = 0;
    do {
      const std::int64_t depth = depth_block(p.depth - first);
      pack_panels(isa_, element_, p.b.from(first, column), depth, p.columns, scratch);
      for (std::int64_t row = 0; row < p.rows; row += height) {
        jit::TileArgs args = block_args(p.some_rows(row, height), first, depth, scratch + depth * width);
        args.b = scratch;
        tiles(args);
      }
      first += depth;
    } while (first < p.depth);
  }
}

void Gemm::multiply_packed(const Product& p, const std::byte* end, std::byte* scratch) const noexcept {
  const std::int64_t width = (p.columns * element_ + panel_bytes() - 1) & -panel_bytes();
  // The tiles of one panel share the prefetching of the next. A lone tile need not look that far ahead, least of
  // all one that reads several panels at once.
  const bool one_tile = p.rows <= tile_rows();
  const std::int64_t reach = p.rows <= jit::streaming_rows ? 512 : 4096;
  const auto tile_count = one_tile ? 1U : static_cast<unsigned>(p.rows - 1) / static_cast<unsigned>(tile_rows()) + 1;
  const std::int64_t step = one_tile ? panel_bytes() : (static_cast<unsigned>(panel_bytes()) - 1) / tile_count + 1;
  std::int64_t first = 0;
  do {
    const std::int64_t depth = depth_block(p.depth - first);
    jit::TileArgs args = block_args(p, first, depth, scratch);
    args.b = p.b.data + first * width;
    // The last two panels of a weight have nothing to prefetch.
    const std::int64_t left = end - args.b;
    std::int64_t leading = args.width;
    if (left < depth * (width + 2 * panel_bytes())) {
      leading = left < prefetched_bytes ? 0 : std::min(args.width, (left / args.b_panel - 2) * panel_bytes());
    }
    if (leading > 0) {
      jit::TileArgs part = args;
      part.width = leading;
      part.prefetch_offset = one_tile ? std::min(reach, args.b_panel) : args.b_panel;
      part.prefetch_step = step;
      tiles(part);
      args.b += leading * depth;
      args.c += leading;
      if (args.addend != nullptr) args.addend += leading;
      args.width -= leading;
    }
    if (args.width > 0) tiles(args);
    first += depth;
  } while (first < p.depth);
}

Tensor Gemm::pack(Planner& planner, const Strided& b, std::int64_t block) const {
  const std::size_t rank = b.shape.size();
  const std::int64_t depth = b.shape[rank - 2].value();
  const std::int64_t columns = b.shape[rank - 1].value();
  const Matrix source{static_cast<const std::byte*>(b.constant_data), b.strides[rank - 2].value() * element_,
                      b.strides[rank - 1].value() * element_};
  const auto pack_part = [&](std::byte* packed, std::int64_t first, std::int64_t column) {
    const std::int64_t count = std::min(block, columns - column);
    pack_panels(isa_, element_, source.from(first, column), depth_block(depth - first), count,
                packed + (column * depth + first * round_up(count, panel_columns())) * element_);
  };
  const std::int64_t layout[] = {depth, columns, source.row_stride, source.column_stride, element_, block};
  return planner.derived_constant(cat({"matmul ", reinterpret_cast<std::uintptr_t>(source.data), layout}), [&] {
    Tensor tensor = allocate_weight(depth * round_up(columns, panel_columns()) * element_);
    auto* packed = static_cast<std::byte*>(tensor.mutable_data());
    // The source is read in the order in which it lies, and leaves memory a slice at a time.
    if (source.row_stride >= source.column_stride) {
      for (std::int64_t first = 0; first < depth; first += depth_block(depth - first)) {
        for (std::int64_t column = 0; column < columns; column += block) pack_part(packed, first, column);
        evict(b.constant, source.from(first, 0), depth_block(depth - first), columns);
      }
    } else {
      for (std::int64_t column = 0; column < columns; column += block) {
        for (std::int64_t first = 0; first < depth; first += depth_block(depth - first))
          pack_part(packed, first, column);
        evict(b.constant, source.from(0, column), depth, std::min(block, columns - column));
      }
    }
    evict(b.constant, source, depth, columns);  // The pages that two slices share.
    return tensor;
  });
}

}  // namespace shapevm::ops
