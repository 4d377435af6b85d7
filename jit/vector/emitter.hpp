// Writes vector blocks as AVX2 or AVX-512 instructions, inside one function whose frame and constants it lays out.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "jit/emitter.hpp"
#include "jit/vector/block.hpp"

namespace shapevm::jit {

/// The general registers that loads and stores rely on. Any operation may overwrite rax and rdx.
namespace loop_registers {
inline constexpr asmjit::x86::Gpq column = asmjit::x86::rcx;
inline constexpr asmjit::x86::Gpq whole_columns = asmjit::x86::rdi;  ///< Those in whole vectors.
inline constexpr asmjit::x86::Gpq tail_length = asmjit::x86::rsi;    ///< The columns after the last whole vector.
}  // namespace loop_registers

/// Values that stay in a register while a loop runs, with that register.
using Pins = std::vector<std::pair<Vec, int>>;

class VectorEmitter {
 public:
  /// `pointers` has each operand's register. `scratch` points at `kept_rows` rows, interleaved by vectors.
  VectorEmitter(Emitter& assembler, std::vector<asmjit::x86::Gp> pointers, int kept_rows, asmjit::x86::Gp scratch = {});

  int vector_bytes() const { return is_avx512_ ? 64 : 32; }
  int lanes() const { return vector_bytes() / 4; }
  int registers() const { return is_avx512_ ? 32 : 16; }

  /// An offset from rsp, aligned for a vector if it holds one, and otherwise for a word.
  int allocate(int bytes);
  /// Holds the size of the frame, which is known only at the end.
  asmjit::x86::Mem frame_bytes() const { return asmjit::x86::qword_ptr(frame_bytes_); }

  /// Where in the frame a group keeps the pointer to one of its rows after the first.
  asmjit::x86::Mem row_pointer(int operand, int row);

  /// Call once `tail_length` is set. The masks are needed to load on AVX2, and otherwise only on request.
  void prepare_tail(bool needs_masks, bool has_wide_elements);
  /// The condition that holds in the tail's lanes.
  Vec tail_mask(VectorBlock& block, int lane_bytes, int half) const;

  /// Loads the block's most used constants and saved values into the registers that it can spare.
  Pins hoist(const VectorBlock& block, int first_register);
  /// Leaves the registers below `first_register`, and the pinned ones, as they are.
  void emit(const VectorBlock& block, int first_register, const Pins& pins = {});

  /// Asks for the cache lines that an operand will need some trips later, in a loop that takes `columns` at a time.
  void prefetch(const Access& access, int columns);

  /// Calls a C function and keeps every register but rax, its result, and rdx. `pass_arguments` runs just before.
  void call(std::uint64_t function, const std::function<void()>& pass_arguments = {});

  /// Puts cold code after the function's return.
  void defer(std::function<void()> generate) { deferred_.push_back(std::move(generate)); }
  /// Writes the cold code and the constants.
  void finish();

 private:
  class Allocator;

  asmjit::x86::Vec vector(int index, int shift = 0) const;
  /// Where a constant or a saved value is.
  asmjit::x86::Mem home(const Operation& operation);
  asmjit::x86::Mem kept(const Operation& operation);
  asmjit::x86::Gp row_start(const Access& access);
  asmjit::x86::Mem element(const Access& access);
  /// The element `tail_length & mask` past the current column.
  asmjit::x86::Mem tail_element(const Access& access, int mask);

  void load(int to, const Access& access, int mask);
  void load_short_tail(const asmjit::x86::Xmm& to, const Access& access);
  void broadcast(int to, const Access& access);
  /// May overwrite `spare`, which may be `from`.
  void store(int from, int spare, const Access& access);
  void store_tail_in_pieces(int from, int spare, const Access& access);
  void store_bytes(asmjit::x86::Mem to, int from, int bytes);
  void patch(int results, int arguments, int condition, std::uint64_t function);

  Emitter& a_;
  bool is_avx512_;
  std::vector<asmjit::x86::Gp> pointers_;
  int kept_rows_;
  asmjit::x86::Gp scratch_;
  int frame_size_ = 0;
  std::vector<int> free_spills_;
  int tail_masks_ = -1;  ///< In the frame: for 32-bit lanes, then for each half of 64-bit ones.
  int row_pointers_ = -1;
  int saved_registers_ = -1;  ///< In the frame, during a call: the vectors, then the others.
  std::vector<std::uint64_t> constants_;
  asmjit::Label constants_start_;
  asmjit::Label mask_table_;
  asmjit::Label frame_bytes_;
  std::vector<std::function<void()>> deferred_;
};

/// The most computed values that the block holds at once.
int register_pressure(const VectorBlock& block);

}  // namespace shapevm::jit
