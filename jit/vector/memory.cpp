// The vector emitter's frame, constants, loads and stores. A tail touches no byte past its last element.
#include <algorithm>
#include <iterator>

#include "jit/vector/emitter.hpp"

namespace shapevm::jit {

namespace x86 = asmjit::x86;
using loop_registers::column;
using loop_registers::tail_length;

namespace {

/// On AVX-512, k1 marks the tail's elements and k2 those from the ninth on.
x86::KReg tail_register(const Access& access) { return access.half == 0 ? x86::k1 : x86::k2; }

std::uint32_t log2_of(int size) { return std::countr_zero(static_cast<unsigned>(size)); }

/// How much narrower than a vector the elements of one register are in memory.
int packing_shift(const Access& access) { return access.size < 4 ? 3 - access.size : 0; }

Inst::Id masked_move(const Access& access) {
  static constexpr Inst::Id moves[] = {Inst::kIdVmovdqu8, Inst::kIdVmovdqu16, Inst::kIdVmovups, Inst::kIdVmovupd};
  return moves[log2_of(access.size)];
}

Inst::Id extension(const Access& access) {
  if (access.size == 1) return access.is_signed ? Inst::kIdVpmovsxbd : Inst::kIdVpmovzxbd;
  return access.is_signed ? Inst::kIdVpmovsxwd : Inst::kIdVpmovzxwd;
}

}  // namespace

VectorEmitter::VectorEmitter(Emitter& assembler, std::vector<x86::Gp> pointers, int kept_rows, x86::Gp scratch)
    : a_(assembler),
      is_avx512_(assembler.isa == Isa::avx512),
      pointers_(std::move(pointers)),
      kept_rows_(kept_rows),
      scratch_(scratch),
      constants_start_(assembler.newLabel()),
      mask_table_(assembler.newLabel()),
      frame_bytes_(assembler.newLabel()) {}

int VectorEmitter::allocate(int bytes) {
  const int alignment = bytes < vector_bytes() ? 8 : vector_bytes();
  const int offset = (frame_size_ + alignment - 1) / alignment * alignment;
  frame_size_ = offset + bytes;
  return offset;
}

void VectorEmitter::prepare_tail(bool needs_masks, bool has_wide_elements) {
  if (is_avx512_) {
    a_.mov(x86::eax, -1);
    a_.bzhi(x86::eax, x86::eax, tail_length.r32());
    a_.kmovw(x86::k1, x86::eax);
    if (has_wide_elements) a_.kshiftrw(x86::k2, x86::k1, 8);
    if (!needs_masks) return;
  }
  // The table is two vectors of ones and then two of zeros, and a mask is a window on it.
  const int masks = has_wide_elements ? 3 : 1;
  tail_masks_ = allocate(masks * vector_bytes());
  a_.lea(x86::rax, x86::ptr(mask_table_, 2 * vector_bytes()));
  a_.neg(tail_length);
  for (int i = 0; i < masks; ++i) {
    a_.vmovups(vector(0), x86::ptr(x86::rax, tail_length, i == 0 ? 2 : 3, i == 2 ? vector_bytes() : 0));
    a_.vmovaps(x86::ptr(x86::rsp, tail_masks_ + i * vector_bytes()), vector(0));
  }
  a_.neg(tail_length);
}

Vec VectorEmitter::tail_mask(VectorBlock& block, int lane_bytes, int half) const {
  return block.saved(tail_masks_ + (lane_bytes == 8 ? 1 + half : 0) * vector_bytes());
}

void VectorEmitter::finish() {
  for (std::size_t i = 0; i < deferred_.size(); ++i) std::exchange(deferred_[i], {})();
  a_.align(asmjit::AlignMode::kZero, vector_bytes());
  const std::size_t words = vector_bytes() / 8;
  a_.bind(constants_start_);
  for (const std::uint64_t bits : constants_) a_.embedUInt64(bits, words);
  a_.bind(mask_table_);
  if (tail_masks_ >= 0) {
    a_.embedUInt64(~std::uint64_t{0}, 2 * words);
    a_.embedUInt64(0, 2 * words);
  }
  a_.bind(frame_bytes_);
  a_.embedUInt64(frame_size_);
}

x86::Vec VectorEmitter::vector(int index, int shift) const {
  const int bytes = vector_bytes() >> shift;
  if (bytes == 64) return x86::zmm(index);
  if (bytes == 32) return x86::ymm(index);
  return x86::xmm(index);
}

x86::Mem VectorEmitter::home(const Operation& operation) {
  if (operation.kind == Operation::Kind::saved) return x86::ptr(x86::rsp, static_cast<int>(operation.bits));
  const auto index = std::find(constants_.begin(), constants_.end(), operation.bits) - constants_.begin();
  if (index == std::ssize(constants_)) constants_.push_back(operation.bits);
  return x86::ptr(constants_start_, static_cast<int>(index) * vector_bytes());
}

x86::Mem VectorEmitter::kept(const Operation& operation) {
  const Access& access = operation.access;
  const int offset = ((access.position + access.row) * kept_rows_ + static_cast<int>(operation.bits)) * vector_bytes();
  if (access.is_grouped) a_.imul(x86::eax, column.r32(), group_rows);
  return x86::ptr(scratch_, access.is_grouped ? x86::rax : column, log2_of(4 * kept_rows_), offset);
}

x86::Mem VectorEmitter::row_pointer(int operand, int row) {
  if (row_pointers_ < 0) row_pointers_ = allocate(8 * group_rows * static_cast<int>(pointers_.size()));
  return x86::qword_ptr(x86::rsp, row_pointers_ + 8 * (operand * group_rows + row));
}

x86::Gp VectorEmitter::row_start(const Access& access) {
  if (access.row == 0) return pointers_[access.operand];
  a_.mov(x86::rdx, row_pointer(access.operand, access.row));
  return x86::rdx;
}

x86::Mem VectorEmitter::element(const Access& access) {
  const int offset = access.position * lanes() * access.size + access.half * vector_bytes();
  return x86::ptr(row_start(access), column, log2_of(access.size), offset);
}

x86::Mem VectorEmitter::tail_element(const Access& access, int mask) {
  a_.mov(x86::eax, tail_length.r32());
  a_.and_(x86::eax, mask);
  a_.add(x86::rax, column);
  return x86::ptr(row_start(access), x86::rax, log2_of(access.size));
}

/// The hardware's own prefetchers stop at each page. A prefetch is only a hint, so it may point past a buffer.
void VectorEmitter::prefetch(const Access& access, int columns) {
  constexpr int distance = 1024;
  for (int offset = 0; offset < columns * access.size; offset += 64) {
    a_.prefetcht0(element(access).cloneAdjusted(distance + offset));
  }
}

void VectorEmitter::load(int to, const Access& access, int mask) {
  if (!access.is_tail) {
    a_.emit(access.size < 4 ? extension(access) : Inst::kIdVmovups, vector(to), element(access));
    return;
  }
  const x86::Vec packed = vector(to, packing_shift(access));
  if (is_avx512_) {
    const x86::Mem source = element(access);
    a_.k(tail_register(access)).z().emit(masked_move(access), packed, source);
  } else if (access.size >= 4) {
    a_.vmaskmovps(x86::ymm(to), x86::ymm(mask), element(access));
  } else {
    load_short_tail(x86::xmm(to), access);
  }
  if (access.size < 4) a_.emit(extension(access), vector(to), packed);
}

/// AVX2 cannot mask bytes or words. Each bit of the tail's length stands for one piece, and the last comes first.
void VectorEmitter::load_short_tail(const x86::Xmm& to, const Access& access) {
  static constexpr Inst::Id inserts[] = {Inst::kIdVpinsrb, Inst::kIdVpinsrw, Inst::kIdVpinsrd, Inst::kIdVpinsrq};
  a_.vpxor(to, to, to);
  for (int count = 1; count <= 4; count *= 2) {
    const asmjit::Label skip = a_.newLabel();
    const int bytes = count * access.size;
    a_.test(tail_length.r8(), count);
    a_.short_().jz(skip);
    if (count > 1) a_.vpslldq(to, to, bytes);
    x86::Mem piece = count == 4 ? element(access) : tail_element(access, 8 - 2 * count);
    piece.setSize(bytes);
    a_.emit(inserts[log2_of(bytes)], to, to, piece, 0);
    a_.bind(skip);
  }
}

void VectorEmitter::broadcast(int to, const Access& access) {
  const x86::Mem source = x86::ptr(row_start(access));
  if (access.size >= 4) {
    a_.emit(access.size == 4 ? Inst::kIdVbroadcastss : Inst::kIdVbroadcastsd, vector(to), source);
    return;
  }
  const x86::Vec packed = vector(to, packing_shift(access));
  a_.emit(access.size == 1 ? Inst::kIdVpbroadcastb : Inst::kIdVpbroadcastw, packed, source);
  a_.emit(extension(access), vector(to), packed);
}

void VectorEmitter::store_bytes(x86::Mem to, int from, int bytes) {
  to.setSize(bytes);
  if (bytes <= 2) {
    a_.emit(bytes == 1 ? Inst::kIdVpextrb : Inst::kIdVpextrw, to, x86::xmm(from), 0);
  } else if (bytes <= 8) {
    a_.emit(bytes == 4 ? Inst::kIdVmovss : Inst::kIdVmovsd, to, x86::xmm(from));
  } else {
    a_.vmovups(to, vector(from, static_cast<int>(log2_of(vector_bytes() / bytes))));
  }
}

void VectorEmitter::store(int from, int spare, const Access& access) {
  if (!access.is_tail) {
    store_bytes(element(access), from, vector_bytes() >> packing_shift(access));
  } else if (is_avx512_) {
    const x86::Mem destination = element(access);
    a_.k(tail_register(access)).emit(masked_move(access), destination, vector(from, packing_shift(access)));
  } else {
    store_tail_in_pieces(from, spare, access);
  }
}

/// AVX2's masked stores take dozens of cycles on AMD, and there are none for bytes or words.
void VectorEmitter::store_tail_in_pieces(int from, int spare, const Access& access) {
  const asmjit::Label done = a_.newLabel();
  if (access.size == 8) {
    // Four elements fill the low register, and the pieces are in the first register that is not full.
    const asmjit::Label pieces = a_.newLabel();
    a_.test(tail_length.r8(), 4);
    a_.jz(access.half == 0 ? pieces : done);
    if (access.half == 0) {
      store_bytes(element(access), from, 32);
      a_.jmp(done);
    }
    a_.bind(pieces);
  }
  if (spare != from) a_.vmovaps(vector(spare), vector(from));
  for (int count = access.size == 8 ? 2 : 4; count >= 1; count /= 2) {
    const asmjit::Label skip = a_.newLabel();
    const int bytes = count * access.size;
    a_.test(tail_length.r8(), count);
    a_.short_().jz(skip);
    store_bytes(count == 4 ? element(access) : tail_element(access, 8 - 2 * count), spare, bytes);
    if (bytes == 16) {
      a_.vextractf128(x86::xmm(spare), x86::ymm(spare), 1);
    } else if (count > 1) {
      a_.vpsrldq(x86::xmm(spare), x86::xmm(spare), bytes);
    }
    a_.bind(skip);
  }
  a_.bind(done);
}

void VectorEmitter::call(std::uint64_t function, const std::function<void()>& pass_arguments) {
  static constexpr x86::Gpq clobbered[] = {x86::rcx, x86::rsi, x86::rdi, x86::r8, x86::r9, x86::r10, x86::r11};
  const int vectors_bytes = registers() * vector_bytes();
  if (saved_registers_ < 0) {
    saved_registers_ = allocate(vectors_bytes + 8 * (static_cast<int>(std::size(clobbered)) + 2));
  }
  const auto move_all = [&](bool saving) {
    const auto move = [&](Inst::Id instruction, const asmjit::Operand& value, int offset) {
      const x86::Mem place = x86::ptr(x86::rsp, saved_registers_ + offset);
      saving ? a_.emit(instruction, place, value) : a_.emit(instruction, value, place);
    };
    for (int i = 0; i < registers(); ++i) move(Inst::kIdVmovaps, vector(i), i * vector_bytes());
    int offset = vectors_bytes - 8;
    for (const x86::Gpq& value : clobbered) move(Inst::kIdMov, value, offset += 8);
    for (int i = 1; is_avx512_ && i <= 2; ++i) move(Inst::kIdKmovw, x86::KReg(i), offset += 8);
  };
  move_all(true);
  a_.vzeroupper();
  if (pass_arguments) pass_arguments();
  a_.mov(x86::rax, function);
  a_.call(x86::rax);
  move_all(false);
}

void VectorEmitter::patch(int results, int arguments, int condition, std::uint64_t function) {
  const asmjit::Label start = a_.newLabel();
  const asmjit::Label resume = a_.newLabel();
  if (is_avx512_) {
    a_.vptestmd(x86::k3, vector(condition), vector(condition));
    a_.kortestw(x86::k3, x86::k3);
  } else {
    a_.vtestps(vector(condition), vector(condition));
  }
  a_.jnz(start);
  a_.bind(resume);

  defer([=, this] {
    a_.bind(start);
    call(function, [&] {
      a_.lea(x86::rdi, x86::ptr(x86::rsp, saved_registers_ + results * vector_bytes()));
      a_.lea(x86::rsi, x86::ptr(x86::rsp, saved_registers_ + arguments * vector_bytes()));
      a_.mov(x86::edx, lanes());
    });
    a_.jmp(resume);
  });
}

}  // namespace shapevm::jit
