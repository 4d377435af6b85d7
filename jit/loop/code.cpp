// The loop nest: the function's frame, and the outer axes, which move one pointer per operand.
#include "jit/loop/code.hpp"

#include <optional>

#include "core/text.hpp"
#include "jit/loop/row_code.hpp"

namespace shapevm::jit {
namespace {

namespace x86 = asmjit::x86;
using loop_registers::tail_length;
using loop_registers::whole_columns;

/// For the operands, and then the scratch.
constexpr x86::Gpq pointer_registers[] = {x86::r8,  x86::r9,  x86::r10, x86::r11, x86::rbx,
                                          x86::r12, x86::r13, x86::r14, x86::r15};
static_assert(std::size(pointer_registers) > Formula::max_loads);
constexpr int unsaved_registers = 4;

/// An operand that the formula loads or stores.
struct Stream {
  int operand;
  std::uint32_t shift;  ///< From elements to bytes.
  x86::Gp pointer;
};

std::vector<Stream> streams_of(const LoopPattern& pattern) {
  std::vector<Stream> streams;
  const auto add = [&](int operand, DType dtype) {
    for (const Stream& stream : streams) {
      if (stream.operand == operand) return;
    }
    streams.push_back(
        {operand, static_cast<std::uint32_t>(std::countr_zero(size_of(dtype))), pointer_registers[streams.size()]});
  };
  for (const Term& term : pattern.formula.terms) {
    if (term.primitive == Primitive::load) add(static_cast<int>(term.bits), term.dtype);
  }
  add(pattern.output(), pattern.formula.terms.back().dtype);
  return streams;
}

std::vector<x86::Gp> pointers_by_operand(const std::vector<Stream>& streams, int operands) {
  std::vector<x86::Gp> pointers(operands);
  for (const Stream& stream : streams) pointers[stream.operand] = stream.pointer;
  return pointers;
}

class LoopGenerator {
 public:
  LoopGenerator(Emitter& assembler, const LoopPattern& pattern, const RowPasses& plan, bool (*may_continue)())
      : a_(assembler),
        pattern_(pattern),
        plan_(plan),
        streams_(streams_of(pattern)),
        scratch_(plan.kept_rows > 0 ? pointer_registers[streams_.size()] : x86::Gpq()),
        e_(assembler, pointers_by_operand(streams_, pattern.operands()), plan.kept_rows, scratch_),
        poll_{may_continue, assembler.newLabel()} {}

  void generate() {
    // The frame pointer lets a profiler find the callers.
    a_.push(x86::rbp);
    a_.mov(x86::rbp, x86::rsp);
    const int used = static_cast<int>(streams_.size()) + (plan_.kept_rows > 0 ? 1 : 0);
    for (int i = unsaved_registers; i < used; ++i) a_.push(pointer_registers[i]);
    a_.sub(x86::rsp, e_.frame_bytes());
    a_.and_(x86::rsp, -e_.vector_bytes());

    take_arguments();
    row_.emplace(a_, e_, pattern_, plan_, poll_);
    emit_axis(0);

    a_.bind(poll_.exit);
    a_.lea(x86::rsp, x86::ptr(x86::rbp, -8 * std::max(used - unsaved_registers, 0)));
    for (int i = used; i-- > unsaved_registers;) a_.pop(pointer_registers[i]);
    a_.pop(x86::rbp);
    a_.vzeroupper();
    a_.ret();
    e_.finish();
  }

 private:
  x86::Mem word() { return x86::qword_ptr(x86::rsp, e_.allocate(8)); }

  void take_arguments() {
    for (const Stream& stream : streams_) a_.mov(stream.pointer, x86::ptr(x86::rdi, 8 * stream.operand));
    if (plan_.kept_rows > 0) a_.mov(scratch_, x86::rcx);
    if (pattern_.rank > 1) {
      a_.mov(sizes_ = word(), x86::rsi);
      a_.mov(strides_ = word(), x86::rdx);
    }
    a_.mov(tail_length, x86::ptr(x86::rsi, 8 * (pattern_.rank - 1)));
    a_.mov(whole_columns, tail_length);
    a_.and_(whole_columns, -e_.lanes());
    a_.and_(tail_length.r32(), e_.lanes() - 1);
  }

  /// Into rax.
  void load_stride(int axis, const Stream& stream) {
    a_.mov(x86::rax, strides_);
    a_.mov(x86::rax, x86::ptr(x86::rax, 8 * (axis * pattern_.operands() + stream.operand)));
  }

  void advance(int axis, const Stream& stream) {
    load_stride(axis, stream);
    a_.lea(stream.pointer, x86::ptr(stream.pointer, x86::rax, stream.shift));
  }

  void emit_axis(int axis) {
    if (axis == pattern_.rank - 1) return row_->emit(1);
    const x86::Mem remaining = word();
    a_.mov(x86::rax, sizes_);
    a_.mov(x86::rax, x86::ptr(x86::rax, 8 * axis));
    a_.mov(remaining, x86::rax);
    const asmjit::Label top = a_.newLabel();
    const asmjit::Label done = a_.newLabel();
    // A row leaves the pointers as they are, but the loop of an outer axis does not.
    const bool restores = axis < pattern_.rank - 2;
    if (!restores && can_group_rows(pattern_)) emit_groups(axis, remaining, top, done);

    a_.bind(top);
    std::vector<x86::Mem> starts;
    for (std::size_t i = 0; restores && i < streams_.size(); ++i)
      a_.mov(starts.emplace_back(word()), streams_[i].pointer);
    emit_axis(axis + 1);
    for (std::size_t i = 0; i < streams_.size(); ++i) {
      if (restores) a_.mov(streams_[i].pointer, starts[i]);
      advance(axis, streams_[i]);
    }
    a_.sub(remaining, 1);
    a_.jnz(top);
    a_.bind(done);
  }

  /// Takes short rows in groups, and leaves long ones and a single last one to the loop at `singly`.
  void emit_groups(int axis, const x86::Mem& remaining, const asmjit::Label& singly, const asmjit::Label& done) {
    const asmjit::Label top = a_.newLabel();
    a_.cmp(whole_columns, longest_grouped_row);
    a_.jae(singly);
    a_.bind(top);
    a_.cmp(remaining, 1);
    a_.je(singly);
    // A group that is short of rows repeats its last.
    a_.xor_(x86::ecx, x86::ecx);
    for (const Stream& stream : streams_) {
      load_stride(axis, stream);
      for (int row = 1; row < group_rows; ++row) {
        if (row > 1) {
          a_.cmp(remaining, row);
          a_.cmovbe(x86::rax, x86::rcx);
        }
        a_.lea(x86::rdx, x86::ptr(row == 1 ? stream.pointer : x86::rdx, x86::rax, stream.shift));
        a_.mov(e_.row_pointer(stream.operand, row), x86::rdx);
      }
    }
    row_->emit(group_rows);
    for (const Stream& stream : streams_) {
      a_.mov(stream.pointer, e_.row_pointer(stream.operand, group_rows - 1));
      advance(axis, stream);
    }
    a_.sub(remaining, group_rows);
    a_.jg(top);
    a_.jmp(done);
  }

  Emitter& a_;
  const LoopPattern& pattern_;
  const RowPasses& plan_;
  std::vector<Stream> streams_;
  x86::Gp scratch_;
  VectorEmitter e_;
  Poll poll_;
  std::optional<RowCode> row_;
  x86::Mem sizes_;
  x86::Mem strides_;
};

std::string key_of(const LoopPattern& pattern) {
  std::string key = "loop";
  const auto append = [&](auto value) { key.append(reinterpret_cast<const char*>(&value), sizeof value); };
  append(pattern.rank);
  append(pattern.operands());
  for (const Motion step : pattern.steps) append(step);
  for (const Term& term : pattern.formula.terms) {
    append(term.primitive);
    append(term.dtype);
    for (const std::int16_t arg : term.args) append(arg);
    append(term.bits);
  }
  return key;
}

}  // namespace

LoopCode compile_loop(CodeCache& cache, const LoopPattern& pattern, bool (*may_continue)()) {
  if (cache.isa() == Isa::portable || !has_vector_form(pattern.formula)) return {};
  const RowPasses plan = plan_row_passes(pattern, streams_of(pattern).size() < std::size(pointer_registers));
  const std::string name = cat({"loop ", pattern.formula.terms.back().dtype, " ", to_string(pattern.formula)});
  const Code* code = cache.get(key_of(pattern), name, [&](Emitter& assembler) {
    LoopGenerator(assembler, pattern, plan, may_continue).generate();
  });
  return {code, 4 * plan.kept_rows, can_group_rows(pattern) ? group_rows * longest_grouped_row : 0};
}

}  // namespace shapevm::jit
