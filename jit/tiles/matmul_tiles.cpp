#include "jit/tiles/matmul_tiles.hpp"

#include <algorithm>
#include <string>
#include <vector>

#include "jit/emitter.hpp"

namespace shapevm::jit {
namespace {

namespace x86 = asmjit::x86;
using asmjit::Label;

constexpr x86::Gp args = x86::rdi;
constexpr x86::Gp a_row = x86::rax;
/// Each addresses three rows of a.
constexpr x86::Gp a_cursors[] = {x86::r8, x86::r9, x86::r10, x86::r11};
constexpr x86::Gp b_cursor = x86::rsi;
constexpr x86::Gp b_row = x86::rdx;
constexpr x86::Gp counter = x86::rcx;
constexpr x86::Gp ahead = x86::rbx;
constexpr x86::Gp ahead_step = x86::rbp;
constexpr x86::Gp panel = x86::r12;
constexpr x86::Gp row = x86::r13;
constexpr x86::Gp column = x86::r14;  // In bytes.
constexpr x86::Gp row_dispatch = x86::r15;
constexpr x86::Gp saved[] = {x86::rbx, x86::rbp, x86::r12, x86::r13, x86::r14, x86::r15};

constexpr int unroll = 4;
/// In a tile of several panels, which needs only the first cursor for a.
constexpr x86::Gp one_panel = a_cursors[1];
constexpr x86::Gp three_panels = a_cursors[2];

x86::Mem field(std::size_t offset) { return x86::qword_ptr(args, static_cast<std::int32_t>(offset)); }

using RowAction = std::function<void(int row, const x86::Mem& at)>;

struct Tile {
  int rows;
  int vectors;
  bool masked;  ///< The last vector is partial.

  /// A small tile sums alternate steps apart, so that enough multiplications are in flight.
  int sets() const { return rows * vectors <= 2 ? 4 : rows * vectors <= 4 ? 2 : 1; }
  bool masks(int vector) const { return masked && vector == vectors - 1; }
  int panels() const { return (vectors + 1) / 2; }
};

/// Writes one function: for each panel, for each group of rows, a jump to the tile of that shape.
class TileWriter {
 public:
  TileWriter(Emitter& emitter, DType dtype)
      : e_(emitter),
        dtype_(dtype),
        element_(static_cast<int>(size_of(dtype))),
        wide_(emitter.isa == Isa::avx512),
        vector_bytes_(panel_bytes(emitter.isa) / 2),
        max_rows_(tile_rows(emitter.isa)) {}

  void write() {
    const Label next_panel = e_.newLabel();
    const Label edge = e_.newLabel();
    const Label start_panel = e_.newLabel();

    const Label two = e_.newLabel();
    const Label two_masked = e_.newLabel();
    const Label one_masked = e_.newLabel();
    // AVX2 has no masks that are fast on every CPU, so a panel of one whole vector has tiles of its own.
    const Label one = wide_ ? one_masked : e_.newLabel();
    tile_done_ = e_.newLabel();
    const Label next_tile = e_.newLabel();

    for (const x86::Gp& reg : saved) e_.push(reg);
    e_.mov(panel, field(offsetof(TileArgs, b)));
    e_.mov(a_row, field(offsetof(TileArgs, a_row)));
    e_.mov(b_row, field(offsetof(TileArgs, b_row)));
    e_.mov(ahead_step, field(offsetof(TileArgs, prefetch_step)));
    e_.xor_(column, column);

    e_.bind(next_panel);
    e_.lea(row_dispatch, x86::ptr(two));
    e_.mov(counter, field(offsetof(TileArgs, width)));
    e_.sub(counter, column);
    e_.cmp(counter, 2 * vector_bytes_);
    e_.jl(edge);
    e_.bind(start_panel);
    e_.mov(ahead, field(offsetof(TileArgs, prefetch_offset)));
    e_.add(ahead, panel);
    e_.xor_(row, row);

    e_.bind(next_tile);
    start_tile();
    e_.jmp(row_dispatch);

    e_.bind(tile_done_);
    e_.cmp(row, field(offsetof(TileArgs, rows)));
    e_.jl(next_tile);
    e_.add(panel, field(offsetof(TileArgs, b_panel)));
    e_.add(column, 2 * vector_bytes_);
    e_.cmp(column, field(offsetof(TileArgs, width)));
    e_.jl(next_panel);
    e_.vzeroupper();
    for (auto reg = std::rbegin(saved); reg != std::rend(saved); ++reg) e_.pop(*reg);
    e_.ret();

    e_.bind(edge);
    const Label make_mask = e_.newLabel();
    e_.lea(row_dispatch, x86::ptr(one_masked));
    e_.cmp(counter, vector_bytes_);
    e_.jl(make_mask);
    e_.lea(row_dispatch, x86::ptr(one));
    e_.je(make_mask);
    e_.lea(row_dispatch, x86::ptr(two_masked));
    e_.sub(counter, vector_bytes_);
    e_.bind(make_mask);
    set_mask();
    e_.jmp(start_panel);

    write_tiles(two, 2, false);
    write_tiles(two_masked, 2, true);
    write_tiles(one_masked, 1, true);
    if (!wide_) write_tiles(one, 1, false);
  }

 private:
  x86::Vec vec(int id) const {
    return wide_ ? x86::Vec(x86::zmm(static_cast<unsigned>(id))) : x86::Vec(x86::ymm(static_cast<unsigned>(id)));
  }
  x86::Vec sum(const Tile& tile, int set, int r, int v) const { return vec((set * tile.rows + r) * tile.vectors + v); }
  x86::Vec b_vector(int v) const { return vec(2 * max_rows_ + v % 2); }
  x86::Vec a_vector() const { return vec(2 * max_rows_ + 2); }
  x86::Vec product() const { return vec(2 * max_rows_ + 3); }
  /// AVX2's stand-in for a mask. It is in the red zone, which a function that calls nothing may use.
  static x86::Mem partial_bytes() { return x86::byte_ptr(x86::rsp, -1); }

  /// Selects the first `counter` bytes of a vector. A mask has 4-byte lanes whatever the dtype.
  void set_mask() {
    if (!wide_) {
      e_.mov(partial_bytes(), counter.r8());
      return;
    }
    e_.shr(counter, 2);
    e_.mov(b_cursor, -1);
    e_.bzhi(b_cursor, b_cursor, counter);
    e_.kmovw(x86::k1, b_cursor.r32());
  }

  /// On AVX2 this reads a whole vector in any case.
  void load(const x86::Vec& to, const x86::Mem& from, bool masked) {
    if (masked && wide_) e_.k(x86::k1).z();
    e_.vmovups(to, from);
  }

  void broadcast(const x86::Vec& to, const x86::Mem& from) {
    e_.emit(element_ == 8 ? x86::Inst::kIdVbroadcastsd : x86::Inst::kIdVbroadcastss, to, from);
  }

  void add(const x86::Vec& to, const x86::Vec& other) {
    const auto id = dtype_ == DType::int32 ? x86::Inst::kIdVpaddd
                    : element_ == 8        ? x86::Inst::kIdVaddpd
                                           : x86::Inst::kIdVaddps;
    e_.emit(id, to, to, other);
  }

  void multiply_add(const x86::Vec& to, const x86::Vec& x, const x86::Vec& y) {
    if (dtype_ == DType::int32) {
      e_.vpmulld(product(), x, y);
      add(to, product());
    } else {
      e_.emit(element_ == 8 ? x86::Inst::kIdVfmadd231pd : x86::Inst::kIdVfmadd231ps, to, x, y);
    }
  }

  /// Walks down the tile in the matrix whose start and row stride are the given fields.
  void for_each_row(const Tile& tile, std::size_t start_field, std::size_t stride_field, const RowAction& action) {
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

  /// Sets the cursors, and leaves in `counter` the rows to do now: the last two tiles share theirs evenly.
  void start_tile() {
    e_.mov(b_cursor, panel);
    e_.mov(a_cursors[0], a_row);
    e_.imul(a_cursors[0], row);
    e_.add(a_cursors[0], field(offsetof(TileArgs, a)));
    const Label chosen = e_.newLabel();
    e_.mov(counter, field(offsetof(TileArgs, rows)));
    e_.sub(counter, row);
    e_.cmp(counter, max_rows_);
    e_.jle(chosen);
    e_.inc(counter);
    e_.shr(counter, 1);
    e_.bind(chosen);
  }

  void write_tiles(const Label& entry, int vectors, bool masked) {
    std::vector<Label> labels(max_rows_ + 1);
    e_.bind(entry);
    for (int rows = max_rows_; rows > 1; --rows) {
      labels[rows] = e_.newLabel();
      e_.cmp(counter, rows);
      e_.jge(labels[rows]);
    }
    for (int rows = 1; rows <= max_rows_; ++rows) {
      if (rows > 1) e_.bind(labels[rows]);
      if (vectors == 2 && !masked && rows <= streaming_rows) write_streaming_tiles(rows);
      write_tile({rows, vectors, masked});
    }
  }

  /// Takes four or two panels at once if the block has only these rows, and that many panels are left.
  void write_streaming_tiles(int rows) {
    const Label narrow = e_.newLabel();
    e_.cmp(field(offsetof(TileArgs, rows)), rows);
    e_.jne(narrow);
    e_.mov(counter, field(offsetof(TileArgs, width)));
    e_.sub(counter, column);
    for (int vectors = rows == 1 ? 8 : 4; vectors > 2; vectors /= 2) {
      const Label too_few = e_.newLabel();
      e_.cmp(counter, vectors * vector_bytes_);
      e_.jl(too_few);
      write_tile({rows, vectors, false});
      e_.bind(too_few);
    }
    e_.bind(narrow);
  }

  void write_tile(const Tile& tile) {
    const std::string title = std::to_string(tile.rows) + " x " + std::to_string(tile.vectors);
    e_.comment(("; tile of " + title + (tile.masked ? ", masked" : "")).c_str());
    prefetch_output(tile);
    start_sums(tile);
    depth_loop(tile);
    store_sums(tile);
    e_.add(row, tile.rows);
    for (int extra = 1; extra < tile.panels(); ++extra) {
      e_.add(panel, field(offsetof(TileArgs, b_panel)));
      e_.add(column, 2 * vector_bytes_);
    }
    e_.jmp(tile_done_);
  }

  void prefetch_output(const Tile& tile) {
    for_each_row(tile, offsetof(TileArgs, c), offsetof(TileArgs, c_row), [&](int /*row*/, const x86::Mem& at) {
      // The row's first line is likely there from the panel before.
      for (int offset = tile.vectors * vector_bytes_ - 4; offset > 0; offset -= 64)
        e_.prefetcht0(at.cloneAdjusted(offset));
    });
  }

  void start_sums(const Tile& tile) {
    for (int i = 0; i < tile.sets() * tile.rows * tile.vectors; ++i)
      e_.vxorps(vec(i).xmm(), vec(i).xmm(), vec(i).xmm());
    const Label done = e_.newLabel();
    e_.mov(counter, field(offsetof(TileArgs, row_bias)));
    e_.test(counter, counter);
    e_.jz(done);
    for (int r = 0; r < tile.rows; ++r) {
      broadcast(sum(tile, 0, r, 0), x86::ptr(counter, row, element_ == 8 ? 3 : 2, r * element_));
      for (int v = 1; v < tile.vectors; ++v) e_.vmovaps(sum(tile, 0, r, v), sum(tile, 0, r, 0));
    }
    e_.bind(done);
  }

  /// One row of the panel that starts with vector `first`, against element `index` of each row of a.
  void step(const Tile& tile, int index, int first, const x86::Mem& b) {
    const int end = std::min(first + 2, tile.vectors);
    for (int v = first; v < end; ++v) load(b_vector(v), b.cloneAdjusted(v % 2 * vector_bytes_), tile.masks(v));
    for (int r = 0; r < tile.rows; ++r) {
      const x86::Gp& cursor = a_cursors[r / 3];
      const int offset = index * element_;
      broadcast(a_vector(), r % 3 == 0 ? x86::ptr(cursor, offset) : x86::ptr(cursor, a_row, r % 3 - 1, offset));
      for (int v = first; v < end; ++v) multiply_add(sum(tile, index % tile.sets(), r, v), a_vector(), b_vector(v));
    }
  }

  void prefetch_panel_row(const x86::Mem& at) {
    for (int offset = 0; offset < 2 * vector_bytes_; offset += 64) e_.prefetcht1(at.cloneAdjusted(offset));
  }

  /// One row of every panel of the tile.
  void step_panels(const Tile& tile, int index, bool prefetches) {
    for (int p = 0; p < tile.panels(); ++p) {
      const auto at = [p](const x86::Gp& base) {
        return p == 0 ? x86::ptr(base) : p == 3 ? x86::ptr(base, three_panels) : x86::ptr(base, one_panel, p - 1);
      };
      if (prefetches) prefetch_panel_row(at(ahead));
      step(tile, index, 2 * p, at(b_cursor));
    }
    e_.add(b_cursor, b_row);
    if (prefetches) e_.add(ahead, ahead_step);
  }

  /// Two rows of a tile's only panel, which move the cursors once.
  void step_twice(const Tile& tile, int index) {
    prefetch_panel_row(x86::ptr(ahead));
    step(tile, index, 0, x86::ptr(b_cursor));
    prefetch_panel_row(x86::ptr(ahead, ahead_step));
    step(tile, index + 1, 0, x86::ptr(b_cursor, b_row));
    e_.lea(b_cursor, x86::ptr(b_cursor, b_row, 1));
    e_.lea(ahead, x86::ptr(ahead, ahead_step, 1));
  }

  void depth_loop(const Tile& tile) {
    const int cursors = (tile.rows + 2) / 3;
    if (cursors > 1) e_.lea(counter, x86::ptr(a_row, a_row, 1));
    for (int i = 1; i < cursors; ++i) e_.lea(a_cursors[i], x86::ptr(a_cursors[i - 1], counter));
    if (tile.panels() > 1) {
      e_.mov(one_panel, field(offsetof(TileArgs, b_panel)));
      e_.lea(three_panels, x86::ptr(one_panel, one_panel, 1));
    }
    const Label unrolled = e_.newLabel();
    const Label rest = e_.newLabel();
    const Label single = e_.newLabel();
    const Label done = e_.newLabel();
    e_.mov(counter, field(offsetof(TileArgs, depth)));
    e_.sub(counter, unroll);
    e_.jl(rest);

    e_.align(asmjit::AlignMode::kCode, 16);
    e_.bind(unrolled);
    if (tile.panels() > 1) {
      for (int index = 0; index < unroll; ++index) step_panels(tile, index, true);
    } else {
      for (int index = 0; index < unroll; index += 2) step_twice(tile, index);
    }
    for (int i = 0; i < cursors; ++i) e_.add(a_cursors[i], unroll * element_);
    e_.sub(counter, unroll);
    e_.jge(unrolled);

    e_.bind(rest);
    e_.add(counter, unroll);
    e_.jz(done);
    e_.bind(single);
    step_panels(tile, 0, false);
    for (int i = 0; i < cursors; ++i) e_.add(a_cursors[i], element_);
    e_.dec(counter);
    e_.jnz(single);
    e_.bind(done);
  }

  void store_sums(const Tile& tile) {
    for (int half = tile.sets() / 2; half > 0; half /= 2) {
      const int count = half * tile.rows * tile.vectors;
      for (int i = 0; i < count; ++i) add(vec(i), vec(count + i));
    }
    const int whole = tile.vectors - (tile.masked && !wide_ ? 1 : 0);
    if (whole > 0) {
      const auto add_row = [&](int r, const x86::Mem& at) {
        for (int v = 0; v < whole; ++v) {
          load(b_vector(v), at.cloneAdjusted(v * vector_bytes_), tile.masks(v));
          add(sum(tile, 0, r, v), b_vector(v));
        }
      };
      add_and_store(tile, add_row, [&](int r, const x86::Mem& at) {
        for (int v = 0; v < whole; ++v) {
          if (tile.masks(v)) e_.k(x86::k1);
          e_.vmovups(at.cloneAdjusted(v * vector_bytes_), sum(tile, 0, r, v));
        }
      });
    }
    if (whole < tile.vectors) store_pieces(tile);
  }

  /// Stores the partial vector in pieces of 16, 8 and 4 bytes, shifting it down after each.
  void store_pieces(const Tile& tile) {
    const int v = tile.vectors - 1;
    e_.mov(b_cursor, column);
    for (int bytes = 16; bytes >= element_; bytes /= 2) {
      const auto move = bytes == 16 ? x86::Inst::kIdVmovups : bytes == 8 ? x86::Inst::kIdVmovsd : x86::Inst::kIdVmovss;
      const Label skip = e_.newLabel();
      e_.test(partial_bytes(), bytes);
      e_.jz(skip);
      const auto add_row = [&](int r, const x86::Mem& at) {
        // The rest of the register becomes zero, which leaves the later pieces as they are.
        e_.emit(move, b_vector(0).xmm(), at.cloneAdjusted(v * vector_bytes_));
        add(sum(tile, 0, r, v), b_vector(0));
      };
      add_and_store(tile, add_row, [&](int r, const x86::Mem& at) {
        const x86::Vec value = sum(tile, 0, r, v);
        e_.emit(move, at.cloneAdjusted(v * vector_bytes_), value.xmm());
        if (bytes == 16) e_.vextractf128(value.xmm(), value.ymm(), 1);
        if (bytes == 8) e_.vunpckhpd(value.xmm(), value.xmm(), value.xmm());
      });
      e_.add(column, bytes);
      e_.bind(skip);
    }
    e_.mov(column, b_cursor);
  }

  void add_and_store(const Tile& tile, const RowAction& add_row, const RowAction& store_row) {
    const Label added = e_.newLabel();
    e_.cmp(field(offsetof(TileArgs, addend)), 0);
    e_.je(added);
    for_each_row(tile, offsetof(TileArgs, addend), offsetof(TileArgs, addend_row), add_row);
    e_.bind(added);
    for_each_row(tile, offsetof(TileArgs, c), offsetof(TileArgs, c_row), store_row);
  }

  Emitter& e_;
  DType dtype_;
  int element_;
  bool wide_;
  int vector_bytes_;
  int max_rows_;
  Label tile_done_;
};

}  // namespace

const Code* compile_tiles(CodeCache& cache, DType dtype) {
  const std::string name = "matmul_tiles_" + std::string(name_of(dtype));
  return cache.get(name, name, [dtype](Emitter& emitter) { TileWriter(emitter, dtype).write(); });
}

}  // namespace shapevm::jit
