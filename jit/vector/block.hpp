// Straight-line vector code over virtual registers, which a VectorEmitter turns into instructions.
//
// A vector has 8 or 16 lanes of 32 bits. A condition is a vector too, with all or none of a lane's bits set, so that
// one description serves AVX2 and AVX-512. Only sources in jit/ include this.
#pragma once

#include <asmjit/x86.h>

#include <bit>
#include <cstdint>
#include <vector>

#include "shapevm/isa.hpp"

namespace shapevm::jit {

namespace Inst = asmjit::x86::Inst;

/// The operation that computes it.
struct Vec {
  int id = -1;
  explicit operator bool() const { return id >= 0; }
};

/// Immediates of vcmpps and vcmppd. Those that start with `not_` hold for NaN.
enum class Predicate : std::uint8_t {
  equal = 0,
  unordered = 3,
  not_equal = 4,
  ordered = 7,
  less = 17,
  less_equal = 18,
  not_less = 21,
  greater_equal = 29,
  greater = 30,
};

/// Short rows go this many at a time: one to each lane of 128 bits.
inline constexpr int group_rows = 4;

/// Which of an operand's elements a load or a store moves.
struct Access {
  int operand = 0;
  int size = 4;  ///< Bytes per element. A load extends smaller ones to a lane.
  bool is_signed = false;
  int row = 0;       ///< In a group of rows.
  int position = 0;  ///< Vectors past the current column.
  int half = 0;      ///< Elements of 8 bytes take two registers.
  bool is_grouped = false;
  bool is_tail = false;
};

/// Corrects, in place, the lanes of `results` that vector code could not compute from `arguments`.
using LanePatch = void (*)(float* results, const float* arguments, int lanes);

struct Operation {
  enum class Kind : std::uint8_t {
    // These name a value that is already somewhere.
    constant,     // `bits`, repeated
    saved,        // in the frame at offset `bits`
    accumulator,  // in register `bits`

    plain,         // instruction(args..., immediate)
    compare,       // the same, where AVX-512 would give a mask register; `access.size` is the lane's
    multiply_add,  // args[0] * args[1] + args[2]; `access.size` is the lane's
    select,        // args[0] ? args[1] : args[2]
    patch,         // args[0], after the LanePatch `bits` has seen args[1] if any lane of args[2] is set
    load,          // on AVX2, args[0] marks the lanes of a tail
    broadcast,     // the operand's current element in every lane
    recall,        // from row `bits` of the scratch

    // These give no value.
    store,      // the packed elements at the start of args[0]
    store_one,  // the first of them
    keep,       // to row `bits` of the scratch
    save,       // to the frame at offset `bits`
    assign,     // to register `bits`
  };

  Kind kind = Kind::plain;
  Inst::Id instruction = Inst::kIdNone;
  Vec args[3];
  int immediate = -1;
  /// The result, and the last argument, use the full width shifted right by this much.
  std::uint8_t result_shift = 0;
  std::uint8_t source_shift = 0;
  std::uint64_t bits = 0;
  Access access;

  bool is_computed() const { return kind >= Kind::plain; }
  bool is_in_memory() const { return kind <= Kind::saved; }
};

class VectorBlock {
 public:
  using Kind = Operation::Kind;

  explicit VectorBlock(Isa isa) : is_avx512(isa == Isa::avx512) {}

  const bool is_avx512;
  std::vector<Operation> operations;
  /// The computed operations, in the order in which they run.
  std::vector<int> schedule;

  Vec append(const Operation& operation);
  /// The schedule so far is `copies` equally long runs that do not depend on each other. Shuffles them together, so
  /// that each hides the others' latency.
  void interleave(int copies);

  Vec bits64(std::uint64_t bits) { return named(Kind::constant, bits); }
  Vec bits32(std::uint32_t bits) { return bits64(bits * 0x100000001ULL); }
  Vec float32(float value) { return bits32(std::bit_cast<std::uint32_t>(value)); }
  Vec float64(double value) { return bits64(std::bit_cast<std::uint64_t>(value)); }
  Vec saved(int offset) { return named(Kind::saved, offset); }
  Vec accumulator(int index) { return named(Kind::accumulator, index); }

  /// `b` may stay in memory, so constants are best there.
  Vec apply(Inst::Id instruction, Vec a, Vec b = {}, int immediate = -1);
  Vec apply(Inst::Id instruction, Vec a, int immediate) { return apply(instruction, a, {}, immediate); }
  Vec compare(Inst::Id instruction, int lane_bytes, Vec a, Vec b, int immediate = -1);
  Vec compare_floats(Predicate predicate, Vec a, Vec b, int lane_bytes = 4);
  Vec multiply_add(Vec a, Vec b, Vec c, int lane_bytes);
  Vec select(Vec condition, Vec a, Vec b);
  Vec bit_and(Vec a, Vec b) { return apply(Inst::kIdVandps, a, b); }
  Vec bit_or(Vec a, Vec b) { return apply(Inst::kIdVorps, a, b); }
  Vec bit_xor(Vec a, Vec b) { return apply(Inst::kIdVxorps, a, b); }
  Vec bit_not(Vec a) { return bit_xor(a, bits32(~0U)); }
  /// `a` where the condition does not hold, else 0.
  Vec unless(Vec condition, Vec a) { return apply(Inst::kIdVandnps, condition, a); }

  enum class Rounding : std::uint8_t { nearest = 8, down = 9, up = 10, toward_zero = 11 };
  Vec round(Rounding rounding, Vec a, int lane_bytes);

  /// An instruction that doubles the width of the elements, on the low or the high half of `a`.
  Vec widen(Inst::Id instruction, Vec a, int half);
  /// An instruction that halves it. Only the low half of the result is defined.
  Vec shrink(Inst::Id instruction, Vec a, int immediate = -1);
  /// The low halves of both.
  Vec join(Vec low, Vec high);
  /// The low 32 bits of each 64-bit lane of both.
  Vec truncate(Vec low, Vec high);
  /// Lanes that fit `size` bytes unsigned, as elements of that size at the start of the result.
  Vec pack(Vec a, int size);
  /// Exchanges neighbouring groups of `bytes`.
  Vec swap_groups(Vec a, int bytes);

  /// An operation that `bits` and `access` describe in full.
  Vec move(Kind kind, Vec value, std::uint64_t bits, const Access& access = {}) {
    return append({.kind = kind, .args = {value}, .bits = bits, .access = access});
  }

 private:
  Vec named(Kind kind, std::uint64_t bits);

  std::vector<int> named_;
};

}  // namespace shapevm::jit
