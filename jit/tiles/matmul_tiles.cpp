#include "jit/tiles/matmul_tiles.hpp"

#include <algorithm>
#include <string>
#include <vector>

#include "core/text.hpp"
#include "jit/cpu.hpp"
#include "jit/tiles/tile_writer.hpp"

namespace shapevm::jit {
namespace {

struct FactorTraits {
  const char* name;
  bool sums_integers;
  bool serves_avx512;
  int step_depth;
  int b_bits;  ///< Of one weight.
  Features needs = 0;
};

constexpr FactorTraits factor_traits[] = {
    {"float32", false, true, 1, 32},
    {"float64", false, true, 1, 64},
    {"int32", true, true, 1, 32},
    {"int64", true, true, 1, 64},
    {"float16", false, true, 1, 16},
    {"bfloat16", false, true, 1, 16},
    {"bfloat16_dots", false, true, 2, 16, bf16},
    {"words", true, false, 2, 16},
    {"words_bytes", true, false, 2, 8},
    {"bytes", true, false, 4, 8},
    {"byte_dots", true, true, 4, 8, vnni},
    {"nibbles", false, false, 4, 4},
    {"nibble_dots", false, true, 4, 4, vnni},
};

const FactorTraits& traits_of(Factors factors) { return factor_traits[static_cast<int>(factors)]; }

}  // namespace

namespace tiles {
namespace {

constexpr x86::Gp saved[] = {x86::rbx, x86::r12, x86::r13, x86::r14, x86::r15};

}  // namespace

void TileWriter::write() {
  const Label next_panel = e_.newLabel();
  const Label edge = e_.newLabel();
  const Label start_panel = e_.newLabel();
  const Label two = e_.newLabel();
  const Label two_masked = e_.newLabel();
  const Label one_masked = e_.newLabel();
  // AVX2 has no masks that are fast on every CPU, so a panel of one whole vector has tiles of its own.
  const Label one = shape_.is_wide ? one_masked : e_.newLabel();
  tile_done_ = e_.newLabel();
  const Label next_tile = e_.newLabel();

  enter();
  e_.bind(next_panel);
  dispatch_to(two);
  e_.mov(counter, field(offsetof(TileArgs, width)));
  e_.sub(counter, column);
  e_.cmp(counter, 2 * shape_.vector);
  e_.jl(edge);
  e_.bind(start_panel);
  e_.mov(ahead, field(offsetof(TileArgs, prefetch_offset)));
  e_.add(ahead, panel);
  e_.xor_(row, row);

  e_.bind(next_tile);
  start_tile();
  e_.jmp(local(offsetof(Frame, row_dispatch)));

  e_.bind(tile_done_);
  e_.cmp(row, field(offsetof(TileArgs, rows)));
  e_.jl(next_tile);
  e_.add(panel, field(offsetof(TileArgs, b_panel)));
  e_.add(column, 2 * shape_.vector);
  e_.cmp(column, field(offsetof(TileArgs, width)));
  e_.jl(next_panel);
  leave();

  e_.bind(edge);
  const Label make_mask = e_.newLabel();
  dispatch_to(one_masked);
  e_.cmp(counter, shape_.vector);
  e_.jl(make_mask);
  dispatch_to(one);
  e_.je(make_mask);
  dispatch_to(two_masked);
  e_.sub(counter, shape_.vector);
  e_.bind(make_mask);
  set_mask();
  e_.jmp(start_panel);

  write_tiles(two, 2, false);
  write_tiles(two_masked, 2, true);
  write_tiles(one_masked, 1, true);
  if (!shape_.is_wide) write_tiles(one, 1, false);
}

void TileWriter::enter() {
  e_.push(x86::rbp);
  e_.mov(x86::rbp, x86::rsp);
  for (const x86::Gp& reg : saved) e_.push(reg);
  e_.sub(x86::rsp, sizeof(Frame));
  e_.and_(x86::rsp, -static_cast<int>(alignof(Frame)));
  e_.mov(panel, field(offsetof(TileArgs, b)));
  e_.mov(a_row, field(offsetof(TileArgs, a_row)));
  e_.mov(b_row, field(offsetof(TileArgs, b_row)));
  e_.mov(ahead_step, field(offsetof(TileArgs, prefetch_step)));
  e_.imul(counter, field(offsetof(TileArgs, tap_count)), sizeof(Tap));
  e_.add(counter, field(offsetof(TileArgs, taps)));
  e_.mov(local(offsetof(Frame, taps_end)), counter);
  e_.xor_(column, column);
  make_constants();
}

void TileWriter::leave() {
  e_.vzeroupper();
  e_.lea(x86::rsp, x86::ptr(x86::rbp, -8 * static_cast<int>(std::size(saved))));
  for (auto reg = std::rbegin(saved); reg != std::rend(saved); ++reg) e_.pop(*reg);
  e_.pop(x86::rbp);
  e_.ret();
}

/// Leaves the flags as they are.
void TileWriter::dispatch_to(const Label& tiles) {
  e_.lea(b_cursor, x86::ptr(tiles));
  e_.mov(local(offsetof(Frame, row_dispatch)), b_cursor);
}

/// Selects the first `counter` bytes of a vector. A mask has 4-byte lanes whatever the dtype.
void TileWriter::set_mask() {
  if (!shape_.is_wide) {
    e_.mov(local(offsetof(Frame, partial_bytes)), counter);
    return;
  }
  e_.shr(counter, 2);
  e_.mov(b_cursor, -1);
  e_.bzhi(b_cursor, b_cursor, counter);
  e_.kmovw(x86::k1, b_cursor.r32());
}

/// On AVX2 this reads a whole vector in any case.
void TileWriter::load(const x86::Vec& to, const x86::Mem& from, bool masked) {
  if (masked && shape_.is_wide) e_.k(x86::k1).z();
  e_.vmovups(to, from);
}

void TileWriter::broadcast(const x86::Vec& to, const x86::Mem& from) {
  e_.emit(shape_.element == 8 ? x86::Inst::kIdVbroadcastsd : x86::Inst::kIdVbroadcastss, to, from);
}

void TileWriter::add(const x86::Vec& to, const x86::Vec& other) {
  const auto id = traits_of(kind_.factors).sums_integers ? x86::Inst::kIdVpaddd
                  : shape_.element == 8                  ? x86::Inst::kIdVaddpd
                                                         : x86::Inst::kIdVaddps;
  e_.emit(id, to, to, other);
}

/// Walks down the tile in the matrix whose start and row stride are the given fields.
void TileWriter::for_each_row(const Tile& tile, std::size_t start_field, std::size_t stride_field,
                              const RowAction& action) {
  const x86::Gp cursor = a_cursors[1];
  const x86::Gp stride = a_cursors[2];
  e_.mov(stride, field(stride_field));
  e_.mov(cursor, stride);
  e_.imul(cursor, row);
  e_.add(cursor, field(start_field));
  e_.add(cursor, column);
  for (int r = 0; r < tile.rows; ++r) {
    action(r, x86::ptr(cursor));
    if (r + 1 < tile.rows) e_.add(cursor, stride);
  }
}

/// Finds the tile's first row, and leaves in `counter` the rows to do now: the last two tiles share theirs evenly, and
/// the one before leaves them enough to hide the latency of their sums.
void TileWriter::start_tile() {
  e_.mov(counter, a_row);
  e_.imul(counter, row);
  e_.add(counter, field(offsetof(TileArgs, a)));
  e_.mov(local(offsetof(Frame, tile_a)), counter);
  const Label chosen = e_.newLabel();
  e_.mov(counter, field(offsetof(TileArgs, rows)));
  e_.sub(counter, row);
  e_.cmp(counter, shape_.rows);
  e_.jle(chosen);
  const Label halve = e_.newLabel();
  e_.cmp(counter, 2 * shape_.rows + 1);
  e_.jne(halve);
  e_.sub(counter, 4);
  e_.bind(halve);
  e_.inc(counter);
  e_.shr(counter, 1);
  e_.bind(chosen);
}

void TileWriter::write_tiles(const Label& entry, int vectors, bool masked) {
  std::vector<Label> labels(shape_.rows + 1);
  e_.bind(entry);
  for (int rows = shape_.rows; rows > 1; --rows) {
    labels[rows] = e_.newLabel();
    e_.cmp(counter, rows);
    e_.jge(labels[rows]);
  }
  for (int rows = 1; rows <= shape_.rows; ++rows) {
    if (rows > 1) e_.bind(labels[rows]);
    if (vectors == 2 && !masked && rows <= streaming_rows) write_streaming_tiles(rows);
    write_tile({rows, vectors, masked});
  }
}

/// Takes four or two panels at once if the block has only these rows, and that many panels are left.
void TileWriter::write_streaming_tiles(int rows) {
  const Label narrow = e_.newLabel();
  e_.cmp(field(offsetof(TileArgs, rows)), rows);
  e_.jne(narrow);
  e_.mov(counter, field(offsetof(TileArgs, width)));
  e_.sub(counter, column);
  for (int vectors = 2 * streaming_panels(rows); vectors > 2; vectors /= 2) {
    const Label too_few = e_.newLabel();
    e_.cmp(counter, vectors * shape_.vector);
    e_.jl(too_few);
    write_tile({rows, vectors, false});
    e_.bind(too_few);
  }
  e_.bind(narrow);
}

void TileWriter::write_tile(const Tile& tile) {
  e_.comment(cat({"; tile of ", tile.rows, " x ", tile.vectors, tile.masked ? ", masked" : ""}).c_str());
  for_each_row(tile, offsetof(TileArgs, c), offsetof(TileArgs, c_row), [&](int /*row*/, const x86::Mem& at) {
    // The row's first line is likely there from the panel before.
    for (int offset = tile.vectors * shape_.vector - 4; offset > 0; offset -= 64) {
      e_.prefetcht0(at.cloneAdjusted(offset));
    }
  });
  start_sums(tile);
  tap_loop(tile);
  store_sums(tile);
  e_.add(row, tile.rows);
  for (int extra = 1; extra < tile.panels(); ++extra) {
    e_.add(panel, field(offsetof(TileArgs, b_panel)));
    e_.add(column, 2 * shape_.vector);
  }
  e_.jmp(tile_done_);
}

void TileWriter::store_sums(const Tile& tile) {
  const int whole = tile.vectors - (tile.masked && !shape_.is_wide ? 1 : 0);
  if (whole > 0) {
    const auto add_row = [&](int r, const x86::Mem& at) {
      for (int v = 0; v < whole; ++v) {
        load(b_vector(v), at.cloneAdjusted(v * shape_.vector), tile.masks(v));
        add(sum(tile, r, v), b_vector(v));
      }
    };
    add_and_store(tile, add_row, [&](int r, const x86::Mem& at) {
      for (int v = 0; v < whole; ++v) {
        if (tile.masks(v)) e_.k(x86::k1);
        e_.vmovups(at.cloneAdjusted(v * shape_.vector), sum(tile, r, v));
      }
    });
  }
  if (whole < tile.vectors) store_pieces(tile);
}

/// Stores the partial vector in pieces of 16, 8 and 4 bytes, shifting it down after each.
void TileWriter::store_pieces(const Tile& tile) {
  const int v = tile.vectors - 1;
  e_.mov(b_cursor, column);
  for (int bytes = 16; bytes >= shape_.element; bytes /= 2) {
    const auto move = bytes == 16 ? x86::Inst::kIdVmovups : bytes == 8 ? x86::Inst::kIdVmovsd : x86::Inst::kIdVmovss;
    const Label skip = e_.newLabel();
    e_.test(local(offsetof(Frame, partial_bytes)), bytes);
    e_.jz(skip);
    const auto add_row = [&](int r, const x86::Mem& at) {
      // The rest of the register becomes zero, which leaves the later pieces as they are.
      e_.emit(move, b_vector(0).xmm(), at.cloneAdjusted(v * shape_.vector));
      add(sum(tile, r, v), b_vector(0));
    };
    add_and_store(tile, add_row, [&](int r, const x86::Mem& at) {
      const x86::Vec value = sum(tile, r, v);
      e_.emit(move, at.cloneAdjusted(v * shape_.vector), value.xmm());
      if (bytes == 16) e_.vextractf128(value.xmm(), value.ymm(), 1);
      if (bytes == 8) e_.vunpckhpd(value.xmm(), value.xmm(), value.xmm());
    });
    e_.add(column, bytes);
    e_.bind(skip);
  }
  e_.mov(column, b_cursor);
}

void TileWriter::add_and_store(const Tile& tile, const RowAction& add_row, const RowAction& store_row) {
  const Label added = e_.newLabel();
  e_.cmp(field(offsetof(TileArgs, addend)), 0);
  e_.je(added);
  for_each_row(tile, offsetof(TileArgs, addend), offsetof(TileArgs, addend_row), add_row);
  e_.bind(added);
  for_each_row(tile, offsetof(TileArgs, c), offsetof(TileArgs, c_row), store_row);
}

}  // namespace tiles

TileGeometry geometry_of(Factors factors, Isa isa) {
  const FactorTraits& traits = traits_of(factors);
  const bool has_word_dots =
      traits.sums_integers && traits.step_depth == 2 && (host_cpu().usable_features(isa) & vnni) != 0;
  const Isa used = traits.serves_avx512 || has_word_dots ? isa : Isa::avx2;
  TileGeometry geometry{.is_wide = used == Isa::avx512,
                        // A register that would address a tenth row points at the scales.
                        .rows = std::min(tile_rows(used), factors == Factors::nibble_dots ? 8 : 12),
                        .element = traits.b_bits == 64 ? 8 : 4,
                        .vector = panel_bytes(used) / 2,
                        .step_depth = traits.step_depth};
  geometry.panel_row = geometry.panel_columns() * traits.step_depth * traits.b_bits / 8;
  return geometry;
}

const Code* compile_tiles(CodeCache& cache, const TileKind& kind) {
  if (kind.factors == Factors::int64) return nullptr;
  if ((traits_of(kind.factors).needs & ~host_cpu().usable_features(cache.isa())) != 0) return nullptr;
  const std::string name =
      cat({"matmul_tiles_", traits_of(kind.factors).name, kind.run > 1 ? cat({"_run", kind.run}) : "",
           kind.block > 0 ? cat({"_block", kind.block}) : "", kind.zero_points ? "_zeros" : "",
           kind.short_edge ? "_short_edge" : ""});
  return cache.get(name, name, [&kind](Emitter& emitter) { tiles::TileWriter(emitter, kind).write(); });
}

}  // namespace shapevm::jit
