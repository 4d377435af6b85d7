#include "jit/window/channel_tiles.hpp"

#include <algorithm>
#include <vector>

#include "core/text.hpp"
#include "jit/emitter.hpp"

namespace shapevm::jit {
namespace {

namespace x86 = asmjit::x86;
using asmjit::Label;

constexpr x86::Gp args = x86::rdi;
constexpr x86::Gp x_row = x86::rax;
constexpr x86::Gp three_rows = x86::rbx;
constexpr x86::Gp column = x86::rcx;  // In bytes.
constexpr x86::Gp tap = x86::rsi;
constexpr x86::Gp cursor = x86::rdx;
constexpr x86::Gp x_rows = x86::r8;
constexpr x86::Gp y_rows = x86::r9;
constexpr x86::Gp rows_left = x86::r10;
constexpr x86::Gp weight_cursor = x86::r11;
constexpr x86::Gp x_tile = x86::r12;
constexpr x86::Gp weight_tile = x86::r13;
constexpr x86::Gp taps_end = x86::r14;
// A sliding tile walks from pixel to pixel, and has no use for three rows.
constexpr x86::Gp pixel_step = three_rows;
constexpr x86::Gp weight_step = x86::r15;
constexpr x86::Gp saved[] = {x86::rbx, x86::r12, x86::r13, x86::r14, x86::r15};

// The results of a tile fill twelve registers, which leaves one for each of its vectors' weights, and one more.
constexpr int most_rows = 4;
constexpr int most_vectors = 3;
constexpr int first_spare = most_rows * most_vectors;
constexpr int registers = 16;

x86::Mem field(std::size_t offset) { return x86::qword_ptr(args, static_cast<std::int32_t>(offset)); }
x86::Mem short_field(std::size_t offset) { return x86::dword_ptr(args, static_cast<std::int32_t>(offset)); }

/// A line of taps that slides along the rows. With no taps, each row reads its own.
struct Slide {
  int taps = 0;
  int stride = 1;
};

/// Writes one function: for each group of rows, tiles from its first channel to its last.
class ChannelWriter {
 public:
  ChannelWriter(Emitter& emitter, ChannelFold fold, int vector_bytes, Slide slide = {})
      : e_(emitter),
        fold_(fold),
        vector_bytes_(vector_bytes),
        slide_(slide),
        tile_rows_(slide.taps > 0 ? std::min(registers - 1 - slide.taps, first_spare) : most_rows),
        tile_vectors_(slide.taps > 0 ? 1 : most_vectors) {}

  void write() {
    e_.push(x86::rbp);
    e_.mov(x86::rbp, x86::rsp);
    for (const x86::Gp& reg : saved) e_.push(reg);
    e_.mov(x_rows, field(offsetof(ChannelArgs, x)));
    e_.mov(y_rows, field(offsetof(ChannelArgs, y)));
    e_.mov(rows_left, field(offsetof(ChannelArgs, rows)));
    e_.mov(x_row, field(offsetof(ChannelArgs, x_row)));
    e_.imul(taps_end, field(offsetof(ChannelArgs, tap_count)), sizeof(Tap));
    e_.add(taps_end, field(offsetof(ChannelArgs, taps)));
    if (slide_.taps > 0) {
      e_.mov(tap, field(offsetof(ChannelArgs, taps)));
      for (const auto& [step, offset] : {std::pair(pixel_step, offsetof(Tap, a)), {weight_step, offsetof(Tap, b)}}) {
        e_.mov(step, x86::ptr(tap, static_cast<std::int32_t>(sizeof(Tap) + offset)));
        e_.sub(step, x86::ptr(tap, static_cast<std::int32_t>(offset)));
      }
    } else {
      e_.lea(three_rows, x86::ptr(x_row, x_row, 1));
      e_.vbroadcastss(identity(), short_field(offsetof(ChannelArgs, identity)));
    }
    if (fold_ == ChannelFold::mean) e_.vbroadcastss(spare(0), short_field(offsetof(ChannelArgs, divisor)));

    const Label next_rows = e_.newLabel();
    const Label chosen = e_.newLabel();
    std::vector<Label> groups(tile_rows_ + 1);
    for (Label& group : groups) group = e_.newLabel();
    e_.bind(next_rows);
    // The last two groups share their rows evenly, since a few rows have too few sums in flight.
    e_.mov(cursor, rows_left);
    e_.cmp(cursor, tile_rows_);
    e_.jle(chosen);
    e_.inc(cursor);
    e_.shr(cursor, 1);
    e_.bind(chosen);
    for (int rows = tile_rows_; rows > 0; --rows) {
      e_.cmp(cursor, rows);
      e_.jge(groups[rows]);
    }
    e_.vzeroupper();
    for (auto reg = std::rbegin(saved); reg != std::rend(saved); ++reg) e_.pop(*reg);
    e_.pop(x86::rbp);
    e_.ret();
    for (int rows = 1; rows <= tile_rows_; ++rows) {
      e_.bind(groups[rows]);
      write_rows(rows);
      e_.jmp(next_rows);
    }
  }

 private:
  x86::Vec vec(int id) const {
    const auto number = static_cast<unsigned>(id);
    return vector_bytes_ == 64 ? x86::Vec(x86::zmm(number)) : x86::Vec(x86::ymm(number));
  }
  x86::Vec result(int row, int vector) const { return vec(row * tile_vectors_ + vector); }
  x86::Vec spare(int index) const { return vec(first_spare + index); }
  x86::Vec identity() const { return spare(most_vectors); }

  bool reads_bytes() const { return fold_ == ChannelFold::weighted_bytes; }

  void load_pixel(const x86::Vec& to, const x86::Mem& from) {
    e_.emit(reads_bytes() ? x86::Inst::kIdVpmovzxbd : x86::Inst::kIdVmovups, to, from);
    if (!reads_bytes()) return;
    e_.vpsubd(to, to, x86::ptr(args, offsetof(ChannelArgs, zero)));
    e_.vcvtdq2ps(to, to);
  }

  void write_rows(int rows) {
    const Label again = e_.newLabel();
    const Label done = e_.newLabel();
    e_.xor_(column, column);
    e_.bind(again);
    e_.mov(cursor, field(offsetof(ChannelArgs, width)));
    e_.sub(cursor, column);
    e_.jz(done);
    for (int vectors = tile_vectors_; vectors > 0; --vectors) {
      const Label narrower = e_.newLabel();
      // The last vector steps back to end with the row, and computes some channels a second time.
      if (vectors == 1) {
        e_.sub(cursor, vector_bytes_);
        e_.jge(narrower);
        e_.add(column, cursor);
        e_.bind(narrower);
      } else {
        e_.cmp(cursor, vectors * vector_bytes_);
        e_.jl(narrower);
      }
      write_tile(rows, vectors);
      e_.add(column, vectors * vector_bytes_);
      e_.jmp(again);
      if (vectors > 1) e_.bind(narrower);
    }
    e_.bind(done);
    e_.imul(cursor, x_row, rows);
    e_.add(x_rows, cursor);
    e_.imul(cursor, field(offsetof(ChannelArgs, y_row)), rows);
    e_.add(y_rows, cursor);
    e_.sub(rows_left, rows);
  }

  void write_tile(int rows, int vectors) {
    const bool is_weighted = has_weights(fold_);
    e_.comment(cat({"; tile of ", rows, " x ", vectors}).c_str());
    for (int r = 0; r < rows; ++r) {
      for (int v = 0; v < vectors; ++v) {
        const x86::Vec sum = result(r, v);
        if (is_weighted) {
          e_.vxorps(sum.xmm(), sum.xmm(), sum.xmm());
        } else {
          e_.vmovaps(sum, identity());
        }
      }
    }
    e_.mov(x_tile, column);
    if (reads_bytes()) e_.shr(x_tile, 2);
    e_.add(x_tile, x_rows);
    e_.mov(weight_tile, field(offsetof(ChannelArgs, weights)));
    e_.add(weight_tile, column);
    e_.mov(tap, field(offsetof(ChannelArgs, taps)));

    const Label next_tap = e_.newLabel();
    e_.align(asmjit::AlignMode::kCode, 16);
    e_.bind(next_tap);
    e_.mov(cursor, x86::ptr(tap, offsetof(Tap, a)));
    e_.add(cursor, x_tile);
    if (is_weighted) e_.mov(weight_cursor, x86::ptr(tap, offsetof(Tap, b)));
    if (slide_.taps > 0) {
      slide_line(rows);
    } else {
      fold_tap(rows, vectors);
    }
    e_.add(tap, std::max(slide_.taps, 1) * sizeof(Tap));
    e_.cmp(tap, taps_end);
    e_.jne(next_tap);

    e_.lea(cursor, x86::ptr(y_rows, column));
    for (int r = 0; r < rows; ++r) {
      for (int v = 0; v < vectors; ++v) {
        if (fold_ == ChannelFold::mean) e_.vdivps(result(r, v), result(r, v), spare(0));
        e_.vmovups(x86::ptr(cursor, v * vector_bytes_), result(r, v));
      }
      if (r + 1 < rows) e_.add(cursor, field(offsetof(ChannelArgs, y_row)));
    }
  }

  void fold_tap(int rows, int vectors) {
    for (int v = 0; v < vectors; ++v) {
      if (has_weights(fold_)) e_.vmovups(spare(v), x86::ptr(weight_tile, weight_cursor, 0, v * vector_bytes_));
      const int offset = v * vector_bytes_ / (reads_bytes() ? 4 : 1);
      for (int r = 0; r < rows; ++r) {
        const x86::Mem at = r == 0   ? x86::ptr(cursor, offset)
                            : r == 3 ? x86::ptr(cursor, three_rows, 0, offset)
                                     : x86::ptr(cursor, x_row, r - 1, offset);
        fold(result(r, v), spare(v), at);
      }
    }
  }

  void slide_line(int rows) {
    const x86::Vec x = vec(registers - 1);
    const auto weight = [&](int index) { return vec(tile_rows_ + index); };
    const auto next = [&](const x86::Gp& from, const x86::Gp& step, int index) {
      if (index > 0 && index % 2 == 0) e_.lea(from, x86::ptr(from, step, 1));
      return index % 2 == 0 ? x86::ptr(from) : x86::ptr(from, step);
    };
    e_.add(weight_cursor, weight_tile);
    for (int i = 0; i < slide_.taps; ++i) e_.vmovups(weight(i), next(weight_cursor, weight_step, i));
    for (int pixel = 0; pixel < (rows - 1) * slide_.stride + slide_.taps; ++pixel) {
      load_pixel(x, next(cursor, pixel_step, pixel));
      for (int r = 0; r < rows; ++r) {
        const int index = pixel - r * slide_.stride;
        if (index >= 0 && index < slide_.taps) e_.vfmadd231ps(result(r, 0), weight(index), x);
      }
    }
  }

  /// `other` holds the weights, if there are any.
  void fold(const x86::Vec& to, const x86::Vec& other, const x86::Mem& x) {
    switch (fold_) {
      case ChannelFold::weighted_sum:
        e_.vfmadd231ps(to, other, x);
        break;
      case ChannelFold::weighted_bytes:
        load_pixel(identity(), x);  // A weighted sum has no other use for that register.
        e_.vfmadd231ps(to, other, identity());
        break;
      case ChannelFold::mean:
        e_.vaddps(to, to, x);
        break;
      case ChannelFold::max:
        // The instruction keeps a NaN in its second operand. One in the first is put in as all ones.
        e_.vmovups(other, x);
        e_.vmaxps(to, other, to);
        e_.vcmpps(other, other, other, x86::CmpImm::kUNORD);
        e_.vorps(to, to, other);
        break;
      case ChannelFold::max_uint8:
        e_.vpmaxub(to, to, x);
        break;
      case ChannelFold::max_int8:
        e_.vpmaxsb(to, to, x);
        break;
    }
  }

  Emitter& e_;
  ChannelFold fold_;
  int vector_bytes_;
  Slide slide_;
  int tile_rows_;
  int tile_vectors_;
};

}  // namespace

const Code* compile_channel_tiles(CodeCache& cache, ChannelFold fold, int vector_bytes) {
  constexpr const char* names[] = {"weighted_sum", "mean", "max", "max_uint8", "max_int8", "weighted_bytes"};
  const std::string name = cat({"channel_tiles_", names[static_cast<int>(fold)], "_", vector_bytes * 8});
  return cache.get(name, name, [=](Emitter& emitter) { ChannelWriter(emitter, fold, vector_bytes).write(); });
}

const Code* compile_sliding_tiles(CodeCache& cache, ChannelFold fold, int line_taps, int stride, int vector_bytes) {
  const std::string name = cat({"sliding_tiles_", line_taps, "_by_", stride, "_", vector_bytes * 8,
                                fold == ChannelFold::weighted_bytes ? "_from_bytes" : ""});
  return cache.get(name, name, [=](Emitter& emitter) {
    ChannelWriter(emitter, fold, vector_bytes, {line_taps, stride}).write();
  });
}

}  // namespace shapevm::jit
