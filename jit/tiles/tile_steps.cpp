// The multiplications of one tile, for every kind of factors.
#include <algorithm>

#include "jit/tiles/tile_writer.hpp"

namespace shapevm::jit::tiles {
namespace {

constexpr int least_unroll = 4;
/// In a tile of several panels, which needs only the first cursor for a.
constexpr x86::Gp one_panel = a_cursors[1];
constexpr x86::Gp three_panels = a_cursors[2];
/// The scales of the block at hand, in a tile that is at most nine rows high.
constexpr x86::Gp block_header = a_cursors[3];

x86::Mem in_row(int r, int offset) {
  const x86::Gp& cursor = a_cursors[r / 3];
  return r % 3 == 0 ? x86::ptr(cursor, offset) : x86::ptr(cursor, a_row, r % 3 - 1, offset);
}

x86::Mem in_panel(const x86::Gp& base, int p, int offset = 0) {
  if (p == 0) return x86::ptr(base, offset);
  return p == 3 ? x86::ptr(base, three_panels, 0, offset) : x86::ptr(base, one_panel, p - 1, offset);
}

x86::Mem total(const Tile& tile, int r, int v) {
  return local_vector(offsetof(Frame, totals) + sizeof(Frame::totals[0]) * (r * tile.vectors + v));
}

}  // namespace

void TileWriter::make_constants() {
  if (kind_.factors != Factors::bytes && !has_scales()) return;
  for (const auto& [offset, value] :
       {std::pair{offsetof(Frame, word_ones), 0x00010001}, {offsetof(Frame, low_halves), 0x0f0f0f0f}}) {
    e_.mov(counter.r32(), value);
    e_.vmovd(x86::xmm0, counter.r32());
    e_.vpbroadcastd(vec(0), x86::xmm0);
    e_.vmovaps(local_vector(offset), vec(0));
  }
}

void TileWriter::start_sums(const Tile& tile) {
  for (int i = 0; i < tile.rows * tile.vectors; ++i) {
    e_.vxorps(vec(i).xmm(), vec(i).xmm(), vec(i).xmm());
    if (has_runs()) e_.vmovaps(total(tile, 0, i), vec(i));
  }
}

void TileWriter::load_factors(const Tile& tile, int first, const x86::Mem& b) {
  const int end = std::min(first + 2, tile.vectors);
  if (has_scales()) {
    e_.vmovups(b_vector(0), b);
    if (end - first == 2) e_.vpsrlw(b_vector(1), b_vector(0), 4);
    for (int v = first; v < end; ++v) e_.vandps(b_vector(v), b_vector(v), local_vector(offsetof(Frame, low_halves)));
    return;
  }
  for (int v = first; v < end; ++v) {
    const x86::Mem from = b.cloneAdjusted(v % 2 * shape_.panel_row / 2);
    if (kind_.factors == Factors::float16) {
      e_.vcvtph2ps(b_vector(v), from);
    } else if (kind_.factors == Factors::bfloat16) {
      e_.vpmovzxwd(b_vector(v), from);
      e_.vpslld(b_vector(v), b_vector(v), 16);
    } else if (kind_.factors == Factors::words_bytes) {
      e_.vpmovsxbw(b_vector(v), from);
    } else {
      load(used(tile, v, b_vector(v)), from, tile.masks(v));
    }
  }
}

/// Adds the products of a's vector and b's to `to`, or else leaves them in `spare` and says so.
bool TileWriter::multiply(const x86::Vec& to, const x86::Vec& b, const x86::Vec& spare, bool starts_run) {
  const x86::Vec a = to.isYmm() ? x86::Vec(a_vector().ymm()) : a_vector();
  switch (kind_.factors) {
    case Factors::float32:
    case Factors::float16:
    case Factors::bfloat16:
      e_.vfmadd231ps(to, a, b);
      return false;
    case Factors::bfloat16_dots:
      e_.vdpbf16ps(to, a, b);
      return false;
    case Factors::float64:
      e_.vfmadd231pd(to, a, b);
      return false;
    case Factors::int32:
    case Factors::int64:
      e_.vpmulld(spare, a, b);
      break;
    case Factors::words:
    case Factors::words_bytes:
      if (shape_.is_wide) {  // Only with VNNI.
        e_.vpdpwssd(to, a, b);
        return false;
      }
      e_.vpmaddwd(spare, a, b);
      break;
    case Factors::bytes:
      e_.vpmaddubsw(starts_run ? to : spare, a, b);
      if (!has_runs()) e_.vpmaddwd(spare, spare, local_vector(offsetof(Frame, word_ones)));
      return !starts_run;
    case Factors::byte_dots:
      e_.vpdpbusd(to, a, b);
      return false;
    case Factors::nibble_dots:
      e_.vpdpbusd(to, b, a);
      return false;
    case Factors::nibbles:
      e_.vpmaddubsw(spare, b, a);
      break;
  }
  return true;
}

/// One row of the panel that starts with vector `first`, against step `index` of each row of a.
void TileWriter::step(const Tile& tile, int index, int first, const x86::Mem& b) {
  load_factors(tile, first, b);
  const int header = has_scales() ? sizeof(RunHeader) : 0;
  const int count = std::min(2, tile.vectors - first);
  const x86::Vec spares[] = {product(), tile.rows == 1 ? b_vector(1) : a_vector()};
  for (int r = 0; r < tile.rows; ++r) {
    if (tile.vectors == 1 && shape_.is_wide && kind_.factors == Factors::float32) {
      // With one use of a, the multiplication itself broadcasts it.
      const x86::Vec to = used(tile, 0, sum(tile, r, 0));
      const x86::Mem a = in_row(r, index * shape_.element);
      e_.vfmadd231ps(to, used(tile, 0, b_vector(0)), to.isYmm() ? a._1to8() : a._1to16());
      continue;
    }
    if (first == 0 || tile.rows > 1) broadcast(a_vector(), in_row(r, header + index * shape_.element));
    bool adds = false;
    for (int v = 0; v < count; ++v) {
      adds = multiply(used(tile, v, sum(tile, r, first + v)), used(tile, v, b_vector(v)), spares[v],
                      has_runs() && index % kind_.run == 0);
    }
    for (int v = 0; v < count && adds; ++v) {
      const x86::Vec to = sum(tile, r, first + v);
      e_.emit(has_runs() ? x86::Inst::kIdVpaddw : x86::Inst::kIdVpaddd, to, to, spares[v]);
    }
  }
}

void TileWriter::prefetch_panel_row(const x86::Mem& at) {
  for (int offset = 0; offset < shape_.panel_row; offset += 64) e_.prefetcht1(at.cloneAdjusted(offset));
}

/// Starts the sums of a panel's run with what the zero points take from them.
void TileWriter::start_run_sums(const Tile& tile, int first) {
  const bool has_dots = kind_.factors == Factors::nibble_dots;
  const int end = std::min(first + 2, tile.vectors);
  for (int v = first; v < end && kind_.zero_points; ++v) {
    e_.vpmovzxbw(b_vector(v), in_panel(block_header, v / 2, 2 * shape_.vector + v % 2 * shape_.vector / 2));
  }
  for (int r = 0; r < tile.rows; ++r) {
    broadcast(a_vector(), in_row(r, offsetof(RunHeader, negated_sums)));
    for (int v = first; v < end; ++v) {
      if (kind_.zero_points) {
        e_.emit(has_dots ? x86::Inst::kIdVpmaddwd : x86::Inst::kIdVpmullw, sum(tile, r, v), a_vector(), b_vector(v));
      } else if (v == 0) {
        e_.vpsllw(sum(tile, r, v), a_vector(), 3);
        if (has_dots) e_.vpmaddwd(sum(tile, r, v), sum(tile, r, v), local_vector(offsetof(Frame, word_ones)));
      } else {
        e_.vmovaps(sum(tile, r, v), sum(tile, r, 0));
      }
    }
  }
}

/// Passes the header of a new block.
void TileWriter::start_scaled_run(const Tile& tile) {
  const Label inside_block = e_.newLabel();
  if (kind_.block > kind_.run) {
    // The counter has the steps that are left after this run.
    e_.lea(b_row, x86::ptr(counter, kind_.run));
    e_.test(b_row, kind_.block - 1);
    e_.mov(b_row, field(offsetof(TileArgs, b_row)));
    e_.jnz(inside_block);
  }
  e_.mov(block_header, b_cursor);
  for (int header_row = 0; header_row < (kind_.zero_points ? 3 : 2); ++header_row) {
    const bool starts_line = shape_.panel_row >= 64 || header_row % 2 == 0;
    for (int p = 0; p < tile.panels() && starts_line; ++p) prefetch_panel_row(in_panel(ahead, p));
    e_.add(b_cursor, b_row);
    e_.add(ahead, ahead_step);
  }
  e_.bind(inside_block);
  for (int first = 0; first < tile.vectors; first += 2) start_run_sums(tile, first);
}

/// Adds the sums of a run to the totals, and leaves those in the registers too.
void TileWriter::finish_run(const Tile& tile) {
  const bool scales = has_scales();
  const bool has_words = kind_.factors != Factors::nibble_dots;
  if (has_words) e_.vmovaps(b_vector(0), local_vector(offsetof(Frame, word_ones)));
  for (int r = 0; r < tile.rows; ++r) {
    if (scales) broadcast(a_vector(), in_row(r, offsetof(RunHeader, scale)));
    for (int v = 0; v < tile.vectors; ++v) {
      const x86::Vec value = sum(tile, r, v);
      if (has_words) e_.vpmaddwd(value, value, b_vector(0));
      if (scales) {
        e_.vcvtdq2ps(value, value);
        e_.vmulps(value, value, in_panel(block_header, v / 2, v % 2 * shape_.vector));
        e_.vfmadd213ps(value, a_vector(), total(tile, r, v));
      } else {
        e_.vpaddd(value, value, total(tile, r, v));
      }
      e_.vmovaps(total(tile, r, v), value);
    }
  }
}

/// Whole runs, after which the cursors have moved on. They move once for two rows of a tile's only panel.
void TileWriter::steps(const Tile& tile, int count, bool prefetches) {
  const bool scales = has_scales();
  const bool in_pairs = tile.panels() == 1 && count % 2 == 0;
  if (scales) start_scaled_run(tile);
  for (int index = 0; index < count; ++index) {
    const bool is_second = in_pairs && index % 2 == 1;
    const bool fetches = prefetches && (shape_.panel_row >= 64 || index % 2 == 0);
    for (int p = 0; p < tile.panels(); ++p) {
      if (fetches) prefetch_panel_row(is_second ? x86::ptr(ahead, ahead_step) : in_panel(ahead, p));
      step(tile, index, 2 * p, is_second ? x86::ptr(b_cursor, b_row) : in_panel(b_cursor, p));
    }
    if (is_second || !in_pairs) {
      e_.lea(b_cursor, x86::ptr(b_cursor, b_row, in_pairs ? 1 : 0));
      if (prefetches) e_.lea(ahead, x86::ptr(ahead, ahead_step, in_pairs ? 1 : 0));
    }
    if (has_runs() && (index + 1) % kind_.run == 0) finish_run(tile);
  }
  const int bytes = count * shape_.element + (scales ? static_cast<int>(sizeof(RunHeader)) : 0);
  for (int i = 0; i < (tile.rows + 2) / 3; ++i) e_.add(a_cursors[i], bytes);
}

void TileWriter::depth_loop(const Tile& tile) {
  const int unroll = std::max(least_unroll, kind_.run);
  const Label unrolled = e_.newLabel();
  const Label rest = e_.newLabel();
  e_.mov(counter, field(offsetof(TileArgs, depth)));
  e_.sub(counter, unroll);
  e_.jl(rest);
  e_.align(asmjit::AlignMode::kCode, 16);
  e_.bind(unrolled);
  steps(tile, unroll, true);
  e_.sub(counter, unroll);
  e_.jge(unrolled);
  e_.bind(rest);
  if (unroll == kind_.run) return;

  const Label single = e_.newLabel();
  const Label done = e_.newLabel();
  e_.add(counter, unroll);
  e_.jz(done);
  e_.bind(single);
  steps(tile, kind_.run, false);
  e_.sub(counter, kind_.run);
  e_.jnz(single);
  e_.bind(done);
}

void TileWriter::tap_loop(const Tile& tile) {
  const Label next = e_.newLabel();
  const Label done = e_.newLabel();
  if (tile.panels() > 1) {
    e_.mov(one_panel, field(offsetof(TileArgs, b_panel)));
    e_.lea(three_panels, x86::ptr(one_panel, one_panel, 1));
  }
  e_.mov(counter, field(offsetof(TileArgs, taps)));
  e_.cmp(counter, local(offsetof(Frame, taps_end)));
  e_.je(done);
  e_.bind(next);
  e_.mov(a_cursors[0], local(offsetof(Frame, tile_a)));
  e_.add(a_cursors[0], x86::ptr(counter, offsetof(Tap, a)));
  e_.mov(b_cursor, panel);
  e_.add(b_cursor, x86::ptr(counter, offsetof(Tap, b)));
  e_.add(counter, sizeof(Tap));
  e_.mov(local(offsetof(Frame, next_tap)), counter);
  const int cursors = (tile.rows + 2) / 3;
  if (cursors > 1) e_.lea(counter, x86::ptr(a_row, a_row, 1));
  for (int i = 1; i < cursors; ++i) e_.lea(a_cursors[i], x86::ptr(a_cursors[i - 1], counter));
  depth_loop(tile);
  e_.mov(counter, local(offsetof(Frame, next_tap)));
  e_.cmp(counter, local(offsetof(Frame, taps_end)));
  e_.jne(next);
  e_.bind(done);
}

}  // namespace shapevm::jit::tiles
