#include "jit/window/channel_tiles.hpp"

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
constexpr x86::Gp saved[] = {x86::rbx, x86::r12, x86::r13, x86::r14};

// The results of a tile fill twelve registers, which leaves one for each of its vectors' weights, and one more.
constexpr int most_rows = 4;
constexpr int most_vectors = 3;
constexpr int first_spare = most_rows * most_vectors;

x86::Mem field(std::size_t offset) { return x86::qword_ptr(args, static_cast<std::int32_t>(offset)); }
x86::Mem short_field(std::size_t offset) { return x86::dword_ptr(args, static_cast<std::int32_t>(offset)); }

/// Writes one function: for each group of rows, tiles from its first channel to its last.
class ChannelWriter {
 public:
  ChannelWriter(Emitter& emitter, ChannelFold fold, int vector_bytes)
      : e_(emitter), fold_(fold), vector_bytes_(vector_bytes) {}

  void write() {
    e_.push(x86::rbp);
    e_.mov(x86::rbp, x86::rsp);
    for (const x86::Gp& reg : saved) e_.push(reg);
    e_.mov(x_rows, field(offsetof(ChannelArgs, x)));
    e_.mov(y_rows, field(offsetof(ChannelArgs, y)));
    e_.mov(rows_left, field(offsetof(ChannelArgs, rows)));
    e_.mov(x_row, field(offsetof(ChannelArgs, x_row)));
    e_.lea(three_rows, x86::ptr(x_row, x_row, 1));
    e_.imul(taps_end, field(offsetof(ChannelArgs, tap_count)), sizeof(Tap));
    e_.add(taps_end, field(offsetof(ChannelArgs, taps)));
    e_.vbroadcastss(identity(), short_field(offsetof(ChannelArgs, identity)));
    if (fold_ == ChannelFold::mean) e_.vbroadcastss(spare(0), short_field(offsetof(ChannelArgs, divisor)));

    const Label next_rows = e_.newLabel();
    Label groups[most_rows + 1];
    for (Label& group : groups) group = e_.newLabel();
    e_.bind(next_rows);
    // Five rows go as three and two, since a lone row has too few sums in flight.
    e_.cmp(rows_left, most_rows + 1);
    e_.je(groups[most_rows - 1]);
    for (int rows = most_rows; rows > 0; --rows) {
      e_.cmp(rows_left, rows);
      e_.jge(groups[rows]);
    }
    e_.vzeroupper();
    for (auto reg = std::rbegin(saved); reg != std::rend(saved); ++reg) e_.pop(*reg);
    e_.pop(x86::rbp);
    e_.ret();
    for (int rows = 1; rows <= most_rows; ++rows) {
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
  x86::Vec result(int row, int vector) const { return vec(row * most_vectors + vector); }
  x86::Vec spare(int index) const { return vec(first_spare + index); }
  x86::Vec identity() const { return spare(most_vectors); }

  void write_rows(int rows) {
    const Label again = e_.newLabel();
    const Label done = e_.newLabel();
    e_.xor_(column, column);
    e_.bind(again);
    e_.mov(cursor, field(offsetof(ChannelArgs, width)));
    e_.sub(cursor, column);
    e_.jz(done);
    for (int vectors = most_vectors; vectors > 0; --vectors) {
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
    const bool is_weighted = fold_ == ChannelFold::weighted_sum;
    e_.comment(cat({"; tile of ", rows, " x ", vectors}).c_str());
    for (int r = 0; r < rows; ++r) {
      for (int v = 0; v < vectors; ++v) e_.vmovaps(result(r, v), identity());
    }
    e_.lea(x_tile, x86::ptr(x_rows, column));
    e_.mov(weight_tile, field(offsetof(ChannelArgs, weights)));
    e_.add(weight_tile, column);
    e_.mov(tap, field(offsetof(ChannelArgs, taps)));

    const Label next_tap = e_.newLabel();
    e_.align(asmjit::AlignMode::kCode, 16);
    e_.bind(next_tap);
    e_.mov(cursor, x86::ptr(tap, offsetof(Tap, a)));
    e_.add(cursor, x_tile);
    if (is_weighted) e_.mov(weight_cursor, x86::ptr(tap, offsetof(Tap, b)));
    for (int v = 0; v < vectors; ++v) {
      const int offset = v * vector_bytes_;
      if (is_weighted) e_.vmovups(spare(v), x86::ptr(weight_tile, weight_cursor, 0, offset));
      for (int r = 0; r < rows; ++r) {
        const x86::Mem at = r == 0   ? x86::ptr(cursor, offset)
                            : r == 3 ? x86::ptr(cursor, three_rows, 0, offset)
                                     : x86::ptr(cursor, x_row, r - 1, offset);
        fold(result(r, v), spare(v), at);
      }
    }
    e_.add(tap, sizeof(Tap));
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

  /// `other` holds the weights, if there are any.
  void fold(const x86::Vec& to, const x86::Vec& other, const x86::Mem& x) {
    switch (fold_) {
      case ChannelFold::weighted_sum:
        e_.vfmadd231ps(to, other, x);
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
};

}  // namespace

const Code* compile_channel_tiles(CodeCache& cache, ChannelFold fold, int vector_bytes) {
  constexpr const char* names[] = {"weighted_sum", "mean", "max", "max_uint8", "max_int8"};
  const std::string name = cat({"channel_tiles_", names[static_cast<int>(fold)], "_", vector_bytes * 8});
  return cache.get(name, name, [=](Emitter& emitter) { ChannelWriter(emitter, fold, vector_bytes).write(); });
}

}  // namespace shapevm::jit
