// One pass over the lines. A value stays in a register until its last use or, if registers run out, moves to its slot
// and is read from there. rdi holds the inputs and rsi the slots; rax, rcx and rdx are scratch.
#include "jit/shape/function.hpp"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <iterator>
#include <utility>

#include "jit/emitter.hpp"

namespace shapevm::jit {
namespace {

namespace x86 = asmjit::x86;
namespace Inst = asmjit::x86::Inst;
using asmjit::Label;
using x86::CondCode;
using x86::rax, x86::rcx, x86::rdx;
using Operation = ShapeProgram::Operation;
using Line = ShapeProgram::Line;

constexpr x86::Gpq value_registers[] = {x86::r8,  x86::r9,  x86::r10, x86::r11, x86::rbx,
                                        x86::r12, x86::r13, x86::r14, x86::r15};
constexpr int caller_saved = 4;
constexpr int in_memory = -1;
constexpr std::uint32_t vacant = UINT32_MAX;

bool fits_int32(std::int64_t value) { return value == static_cast<std::int32_t>(value); }

x86::Mem slot_address(std::int64_t slot) { return x86::qword_ptr(x86::rsi, static_cast<std::int32_t>(slot * 8)); }

class Generator {
 public:
  Generator(Emitter& out, const ShapeProgram& program)
      : out_(out), lines_(program.lines), last_use_(program.slot_count), register_of_(program.slot_count, in_memory) {
    holders_.assign(std::min(most_live_values(), std::size(value_registers)), vacant);
    if (out.logger() != nullptr) comments_ = listing(program);
  }

  void generate() {
    const int register_count = static_cast<int>(holders_.size());
    // The frame pointer lets a profiler find the callers.
    out_.push(x86::rbp);
    out_.mov(x86::rbp, x86::rsp);
    for (int i = caller_saved; i < register_count; ++i) out_.push(value_registers[i]);
    for (position_ = 0; position_ < lines_.size(); ++position_) {
      if (!comments_.empty()) out_.comment(("; " + comments_[position_]).c_str());
      generate_line();
      release_dead_values();
    }
    const Label exit = out_.newLabel();
    out_.xor_(x86::eax, x86::eax);
    out_.bind(exit);
    for (int i = register_count; i-- > caller_saved;) out_.pop(value_registers[i]);
    out_.pop(x86::rbp);
    out_.ret();

    for (const auto& [status, label] : failures_) {
      out_.bind(label);
      out_.mov(x86::eax, status);
      out_.jmp(exit);
    }
    if (division_.isValid()) generate_division();
  }

 private:
  const Line& line() const { return lines_[position_]; }
  static bool defines_value(const Line& line) {
    return line.target != Line::no_target && line.operation != Operation::copy;
  }

  // Also fills `last_use_`.
  std::size_t most_live_values() {
    std::vector<bool> is_live(last_use_.size());
    std::size_t live = 0;
    std::size_t most = 0;
    for (std::size_t position = lines_.size(); position-- > 0;) {
      const Line& current = lines_[position];
      const auto mention = [&](std::int64_t slot) {
        if (is_live[slot]) return;
        is_live[slot] = true;
        last_use_[slot] = position;
        most = std::max(most, ++live);
      };
      for (int i = 0; i < 3; ++i) {
        if (current.reads_slot(i)) mention(current.operands[i]);
      }
      if (!defines_value(current)) continue;
      mention(current.target);
      --live;
    }
    return most;
  }

  void release_dead_values() {
    for (std::uint32_t& holder : holders_) {
      if (holder != vacant && last_use_[holder] <= position_) holder = vacant;
    }
  }

  // A register for this line's value, which holds none of its operands. It leaves the flags as they are.
  x86::Gpq target() {
    auto chosen = std::find(holders_.begin(), holders_.end(), vacant);
    if (chosen == holders_.end()) {
      chosen = std::max_element(holders_.begin(), holders_.end(),
                                [&](std::uint32_t a, std::uint32_t b) { return last_use_[a] < last_use_[b]; });
      out_.mov(slot_address(*chosen), value_registers[chosen - holders_.begin()]);
      register_of_[*chosen] = in_memory;
    }
    *chosen = line().target;
    register_of_[*chosen] = static_cast<int>(chosen - holders_.begin());
    return value_registers[register_of_[*chosen]];
  }

  // A register, a slot or an immediate of any size.
  asmjit::Operand place(int operand) const {
    const std::int64_t number = line().operands[operand];
    if (!line().reads_slot(operand)) return asmjit::Imm(number);
    if (register_of_[number] == in_memory) return slot_address(number);
    return value_registers[register_of_[number]];
  }

  x86::Gpq load(x86::Gpq to, int operand) {
    out_.emit(Inst::kIdMov, to, place(operand));
    return to;
  }

  // These three move the operand to `scratch` if an instruction could not take it otherwise.
  x86::Gpq in_register(int operand, x86::Gpq scratch) {
    const asmjit::Operand where = place(operand);
    return where.isReg() ? where.as<x86::Gpq>() : load(scratch, operand);
  }
  asmjit::Operand in_register_or_memory(int operand, x86::Gpq scratch) {
    return line().reads_slot(operand) ? place(operand) : asmjit::Operand(load(scratch, operand));
  }
  asmjit::Operand as_source(int operand, x86::Gpq scratch) {
    return fits_int32(line().operands[operand]) ? place(operand) : in_register_or_memory(operand, scratch);
  }

  void fail_if(CondCode condition) {
    if (failures_.empty() || failures_.back().first != line().failure) {
      failures_.emplace_back(line().failure, out_.newLabel());
    }
    out_.j(condition, failures_.back().second);
  }

  void arithmetic(asmjit::InstId instruction, bool can_overflow) {
    const x86::Gpq result = target();
    if (instruction == Inst::kIdImul && !line().reads_slot(1) && fits_int32(line().operands[1])) {
      out_.emit(instruction, result, in_register_or_memory(0, rax), place(1));
    } else {
      out_.emit(instruction, load(result, 0), as_source(1, rax));
    }
    if (can_overflow) fail_if(CondCode::kO);
  }

  void move_if(CondCode condition, x86::Gpq to, const asmjit::Operand& from) {
    out_.emit(Inst::cmovccFromCond(condition), to, from);
  }

  void extreme(CondCode second_wins) {
    const x86::Gpq result = load(target(), 0);
    const asmjit::Operand other = in_register_or_memory(1, rax);
    out_.emit(Inst::kIdCmp, result, other);
    move_if(second_wins, result, other);
  }

  // Ends a comparison, whose outcome is in the flags.
  void conclude(CondCode holds) {
    if (line().target == Line::no_target) return fail_if(x86::negateCond(holds));
    out_.set(holds, x86::al);
    out_.movzx(target().r32(), x86::al);
  }

  void compare(CondCode holds) {
    const int left = line().reads_slot(0) ? 0 : 1;
    out_.emit(Inst::kIdCmp, in_register(left, rax), as_source(1 - left, rcx));
    conclude(left == 0 ? holds : x86::reverseCond(holds));
  }

  void compare_for_broadcast() {
    const Label done = out_.newLabel();
    const x86::Gpq a = in_register(0, rax);
    const x86::Gpq b = in_register(1, rcx);
    out_.cmp(a, b);
    out_.short_().je(done);
    out_.cmp(a, 1);
    out_.short_().je(done);
    out_.cmp(b, 1);
    out_.bind(done);
    conclude(CondCode::kE);
  }

  // Gives the address of a field of the input that this line reads.
  x86::Mem input_field(std::size_t offset) {
    const std::int64_t input = line().operands[0];
    const Line* previous = position_ > 0 ? &lines_[position_ - 1] : nullptr;
    const bool is_loaded =
        previous != nullptr && previous->operation == Operation::axis && previous->operands[0] == input;
    if (!is_loaded) out_.mov(rdx, x86::qword_ptr(x86::rdi, static_cast<std::int32_t>(input * 8)));
    return x86::qword_ptr(rdx, static_cast<std::int32_t>(offset));
  }

  void read_element() {
    const auto dtype = static_cast<DType>(line().operands[2]);
    const auto size = static_cast<std::uint32_t>(size_of(dtype));
    out_.mov(rax, input_field(offsetof(Object, data)));
    const x86::Mem address = x86::ptr(rax, static_cast<std::int32_t>(line().operands[1] * size), size);
    if (dtype == DType::boolean) {
      out_.cmp(address, 0);
      conclude(CondCode::kNE);
    } else if (size == 8) {
      out_.mov(target(), address);
    } else if (is_unsigned(dtype)) {
      out_.emit(size == 4 ? Inst::kIdMov : Inst::kIdMovzx, target().r32(), address);
    } else {
      out_.emit(size == 4 ? Inst::kIdMovsxd : Inst::kIdMovsx, target(), address);
    }
  }

  void store_result() {
    const Line* previous = position_ > 0 ? &lines_[position_ - 1] : nullptr;
    const bool is_loaded = previous != nullptr && previous->operation == Operation::copy &&
                           previous->slot_operands == line().slot_operands &&
                           previous->operands[0] == line().operands[0];
    out_.mov(slot_address(line().target), is_loaded && !place(0).isReg() ? rax : in_register(0, rax));
  }

  void divide() {
    const Operation operation = line().operation;
    const std::int64_t divisor = line().operands[1];
    load(rax, 0);
    if (!line().reads_slot(1) && divisor > 0 && fits_int32(divisor) && std::has_single_bit(std::uint64_t(divisor))) {
      out_.mov(rdx, rax);
      out_.sar(rax, std::countr_zero(std::uint64_t(divisor)));
      out_.and_(rdx, divisor - 1);
    } else {
      if (!division_.isValid()) division_ = out_.newLabel();
      load(rcx, 1);
      out_.call(division_);
      if (operation != Operation::floor_mod) fail_if(CondCode::kO);
    }
    // The quotient is rounded down. Truncation rounds a negative one up.
    if (operation == Operation::trunc_div) {
      out_.mov(rcx, rax);
      out_.sar(rcx, 63);
      out_.and_(rdx, rcx);
    }
    if (operation == Operation::trunc_div || operation == Operation::ceil_div) {
      out_.neg(rdx);
      out_.adc(rax, 0);
    }
    out_.mov(target(), operation == Operation::floor_mod ? rdx : rax);
  }

  // rax, rdx = the floor quotient and remainder of rax by rcx, with the overflow flag for the quotient. The two
  // divisors that would make `idiv` trap never reach it.
  void generate_division() {
    const Label by_zero = out_.newLabel();
    const Label by_minus_one = out_.newLabel();
    const Label wide = out_.newLabel();
    const Label done = out_.newLabel();
    out_.bind(division_);
    out_.comment("; rax, rdx = rax // rcx, rax % rcx");
    out_.test(rcx, rcx);
    out_.jz(by_zero);
    out_.mov(rdx, rax);
    out_.or_(rdx, rcx);
    out_.shr(rdx, 32);
    out_.jnz(wide);
    out_.div(x86::edx, x86::eax, x86::ecx);
    out_.bind(done);
    out_.test(rax, rax);
    out_.ret();

    out_.bind(wide);
    out_.cmp(rcx, -1);
    out_.je(by_minus_one);
    out_.cqo(rdx, rax);
    out_.idiv(rdx, rax, rcx);
    out_.test(rdx, rdx);
    out_.jz(done);
    out_.xor_(rcx, rdx);
    out_.jns(done);
    out_.xor_(rcx, rdx);
    out_.add(rdx, rcx);
    out_.dec(rax);
    out_.jmp(done);

    out_.bind(by_zero);
    out_.xor_(x86::eax, x86::eax);
    out_.bind(by_minus_one);
    out_.xor_(x86::edx, x86::edx);
    out_.neg(rax);
    out_.ret();
  }

  // The total lives in rdx:rax.
  void add_to_total(asmjit::InstId low, asmjit::InstId high) {
    load(rcx, 0);
    out_.emit(low, rax, rcx);
    out_.emit(high, rdx, asmjit::Imm(0));
    out_.sar(rcx, 63);
    out_.emit(low, rdx, rcx);
  }

  void generate_line() {
    switch (line().operation) {
      case Operation::axis: {
        const x86::Mem size = input_field(offsetof(Object, shape) + 8 * static_cast<std::size_t>(line().operands[1]));
        out_.mov(target(), size);
        return;
      }
      case Operation::element:
        return read_element();
      case Operation::copy:
        return store_result();
      case Operation::add:
        return arithmetic(Inst::kIdAdd, true);
      case Operation::subtract:
        return arithmetic(Inst::kIdSub, true);
      case Operation::multiply:
        return arithmetic(Inst::kIdImul, true);
      case Operation::both:
        return arithmetic(Inst::kIdAnd, false);
      case Operation::either:
        return arithmetic(Inst::kIdOr, false);
      case Operation::floor_div:
      case Operation::ceil_div:
      case Operation::trunc_div:
      case Operation::floor_mod:
        return divide();
      case Operation::min:
        return extreme(CondCode::kG);
      case Operation::max:
        return extreme(CondCode::kL);
      case Operation::select: {
        const x86::Gpq result = load(target(), 2);
        out_.cmp(in_register(0, rax), 0);
        return move_if(CondCode::kNE, result, in_register_or_memory(1, rax));
      }
      case Operation::broadcast: {
        const x86::Gpq result = load(target(), 0);
        out_.cmp(result, 1);
        return move_if(CondCode::kE, result, in_register_or_memory(1, rax));
      }
      case Operation::equal:
        return compare(CondCode::kE);
      case Operation::not_equal:
        return compare(CondCode::kNE);
      case Operation::less:
        return compare(CondCode::kL);
      case Operation::less_equal:
        return compare(CondCode::kLE);
      case Operation::broadcastable:
        return compare_for_broadcast();
      case Operation::total_start:
        out_.cqo(rdx, load(rax, 0));
        return;
      case Operation::total_add:
        return add_to_total(Inst::kIdAdd, Inst::kIdAdc);
      case Operation::total_subtract:
        return add_to_total(Inst::kIdSub, Inst::kIdSbb);
      case Operation::total_value:
        out_.mov(target(), rax);
        out_.sar(rax, 63);
        out_.cmp(rax, rdx);
        return fail_if(CondCode::kNE);
      case Operation::total_sign: {
        const x86::Gpq result = target();
        out_.or_(rax, rdx);
        out_.setnz(x86::al);
        out_.movzx(result.r32(), x86::al);
        out_.sar(rdx, 63);
        out_.or_(result, rdx);
        return;
      }
    }
  }

  Emitter& out_;
  const std::vector<Line>& lines_;
  std::size_t position_ = 0;
  std::vector<std::size_t> last_use_;   ///< By slot.
  std::vector<int> register_of_;        ///< By slot.
  std::vector<std::uint32_t> holders_;  ///< By register: the slot whose value it holds.
  std::vector<std::pair<std::int32_t, Label>> failures_;
  Label division_;
  std::vector<std::string> comments_;
};

std::string key_of(const ShapeProgram& program) {
  std::string key = "shape ";
  const auto append = [&](const auto& field) { key.append(reinterpret_cast<const char*>(&field), sizeof field); };
  for (const Line& line : program.lines) {
    append(line.operation);
    append(line.slot_operands);
    append(line.target);
    append(line.failure);
    append(line.operands);
  }
  return key;
}

}  // namespace

const Code* compile_shape_function(CodeCache& cache, const ShapeProgram& program) {
  if (cache.isa() == Isa::portable) return nullptr;
  return cache.get(key_of(program), "shape function", [&](Emitter& out) { Generator(out, program).generate(); });
}

}  // namespace shapevm::jit
