// The generator of the register tiles. matmul_tiles.cpp has its walk over a block and its stores, and tile_steps.cpp
// the multiplications.
#pragma once

#include <functional>

#include "jit/emitter.hpp"
#include "jit/tiles/matmul_tiles.hpp"

namespace shapevm::jit::tiles {

namespace x86 = asmjit::x86;
using asmjit::Label;

inline constexpr x86::Gp args = x86::rdi;
inline constexpr x86::Gp a_row = x86::rax;
/// Each addresses three rows of a.
inline constexpr x86::Gp a_cursors[] = {x86::r8, x86::r9, x86::r10, x86::r11};
inline constexpr x86::Gp b_cursor = x86::rsi;
inline constexpr x86::Gp b_row = x86::rdx;
inline constexpr x86::Gp counter = x86::rcx;
inline constexpr x86::Gp ahead = x86::rbx;
inline constexpr x86::Gp ahead_step = x86::r15;
inline constexpr x86::Gp panel = x86::r12;
inline constexpr x86::Gp row = x86::r13;
inline constexpr x86::Gp column = x86::r14;  // In bytes.

/// What the function keeps on its stack.
struct alignas(64) Frame {
  std::byte totals[16][64];  ///< The sums of a tile with runs, whose registers hold those of one run.
  std::byte word_ones[64];
  std::byte low_halves[64];
  std::int64_t row_dispatch;
  std::int64_t tile_a;
  std::int64_t next_tap;
  std::int64_t taps_end;
  std::int64_t partial_bytes;  ///< AVX2's stand-in for a mask.
};

inline x86::Mem field(std::size_t offset) { return x86::qword_ptr(args, static_cast<std::int32_t>(offset)); }
inline x86::Mem local(std::size_t offset) { return x86::qword_ptr(x86::rsp, static_cast<std::int32_t>(offset)); }
inline x86::Mem local_vector(std::size_t offset) { return x86::ptr(x86::rsp, static_cast<std::int32_t>(offset)); }

struct Tile {
  int rows;
  int vectors;
  bool masked;  ///< The last vector is partial.

  bool masks(int vector) const { return masked && vector == vectors - 1; }
  int panels() const { return (vectors + 1) / 2; }
};

/// Writes one function: for each panel, for each group of rows, a jump to the tile of that shape.
class TileWriter {
 public:
  TileWriter(Emitter& emitter, const TileKind& kind)
      : e_(emitter), kind_(kind), shape_(geometry_of(kind.factors, emitter.isa)) {}

  void write();

 private:
  using RowAction = std::function<void(int row, const x86::Mem& at)>;

  x86::Vec vec(int id) const {
    const auto number = static_cast<unsigned>(id);
    return shape_.is_wide ? x86::Vec(x86::zmm(number)) : x86::Vec(x86::ymm(number));
  }
  x86::Vec sum(const Tile& tile, int r, int v) const { return vec(r * tile.vectors + v); }
  x86::Vec b_vector(int v) const { return vec(2 * shape_.rows + v % 2); }
  /// The part of `x` that is multiplied for vector `v` of the tile.
  x86::Vec used(const Tile& tile, int v, const x86::Vec& x) const {
    return kind_.short_edge && tile.masks(v) ? x86::Vec(x.ymm()) : x;
  }
  x86::Vec a_vector() const { return vec(2 * shape_.rows + 2); }
  x86::Vec product() const { return vec(2 * shape_.rows + 3); }
  bool has_scales() const { return kind_.block > 0; }
  bool has_runs() const { return kind_.run > 1; }

  // matmul_tiles.cpp
  void enter();
  void leave();
  void dispatch_to(const Label& tiles);
  void set_mask();
  void load(const x86::Vec& to, const x86::Mem& from, bool masked);
  void broadcast(const x86::Vec& to, const x86::Mem& from);
  void add(const x86::Vec& to, const x86::Vec& other);
  void for_each_row(const Tile& tile, std::size_t start_field, std::size_t stride_field, const RowAction& action);
  void start_tile();
  void write_tiles(const Label& entry, int vectors, bool masked);
  void write_streaming_tiles(int rows);
  void write_tile(const Tile& tile);
  void store_sums(const Tile& tile);
  void store_pieces(const Tile& tile);
  void add_and_store(const Tile& tile, const RowAction& add_row, const RowAction& store_row);

  // tile_steps.cpp
  void make_constants();
  void start_sums(const Tile& tile);
  void tap_loop(const Tile& tile);
  void depth_loop(const Tile& tile);
  void steps(const Tile& tile, int count, bool prefetches);
  void step(const Tile& tile, int index, int first, const x86::Mem& b);
  void load_factors(const Tile& tile, int first, const x86::Mem& b);
  bool multiply(const x86::Vec& to, const x86::Vec& b, const x86::Vec& spare, bool starts_run);
  void prefetch_panel_row(const x86::Mem& at);
  void start_run_sums(const Tile& tile, int first);
  void start_scaled_run(const Tile& tile);
  void finish_run(const Tile& tile);

  Emitter& e_;
  const TileKind kind_;
  const TileGeometry shape_;
  Label tile_done_;
};

}  // namespace shapevm::jit::tiles
