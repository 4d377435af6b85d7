// Register allocation and instruction choice, in one walk over a block.
#include "jit/vector/emitter.hpp"

#include <algorithm>

namespace shapevm::jit {

namespace x86 = asmjit::x86;
using Kind = Operation::Kind;

namespace {

/// For each operation, the last place in the schedule that reads it, or -1.
std::vector<int> last_uses(const VectorBlock& block) {
  std::vector<int> last(block.operations.size(), -1);
  for (int at = 0; at < std::ssize(block.schedule); ++at) {
    for (const Vec arg : block.operations[block.schedule[at]].args) {
      if (arg) last[arg.id] = at;
    }
  }
  return last;
}

}  // namespace

int register_pressure(const VectorBlock& block) {
  std::vector<int> last = last_uses(block);
  int live = 0;
  int peak = 0;
  for (int at = 0; at < std::ssize(block.schedule); ++at) {
    for (const Vec arg : block.operations[block.schedule[at]].args) {
      if (!arg || last[arg.id] != at || !block.operations[arg.id].is_computed()) continue;
      last[arg.id] = -1;
      --live;
    }
    peak = std::max(peak, live + 1);
    if (last[block.schedule[at]] > at) ++live;
  }
  return peak;
}

/// When registers run out, the value whose next use is furthest away gives up its own.
class VectorEmitter::Allocator {
 public:
  Allocator(VectorEmitter& emitter, const VectorBlock& block, int first_register, const Pins& pins)
      : e_(emitter),
        a_(emitter.a_),
        block_(block),
        last_use_(last_uses(block)),
        places_(block.operations.size()),
        holders_(emitter.registers(), unused) {
    std::fill_n(holders_.begin(), first_register, reserved);
    for (const auto& [value, index] : pins) {
      places_[value.id].index = index;
      holders_[index] = reserved;
    }
    for (std::size_t id = 0; id < places_.size(); ++id) {
      const Operation& operation = block.operations[id];
      if (operation.kind == Kind::accumulator) places_[id].index = static_cast<int>(operation.bits);
    }
  }

  void run() {
    for (at_ = 0; at_ < std::ssize(block_.schedule); ++at_) {
      const int id = block_.schedule[at_];
      const Operation& operation = block_.operations[id];
      const int result = emit(operation);
      release_arguments(operation);
      if (last_use_[id] > at_) {
        places_[id].index = result;
        holders_[result] = id;
      }
    }
  }

 private:
  static constexpr int unused = -1;
  static constexpr int reserved = -2;

  struct Place {
    int index = -1;  ///< Its register.
    int spill = -1;  ///< Its offset in the frame.
  };

  bool reads(int at, int id) const {
    const Vec* args = block_.operations[block_.schedule[at]].args;
    return args[0].id == id || args[1].id == id || args[2].id == id;
  }

  /// Whether the current operation may overwrite the value's register.
  bool is_dying(Vec value) const {
    const int index = places_[value.id].index;
    return last_use_[value.id] == at_ && index >= 0 && holders_[index] != reserved;
  }

  /// One that holds no argument of the current operation.
  int free_register() {
    int victim = -1;
    int furthest = at_;
    for (int index = 0; index < e_.registers(); ++index) {
      if (holders_[index] == unused) return index;
    }
    for (int index = 0; index < e_.registers(); ++index) {
      if (holders_[index] == reserved) continue;
      int next = at_;
      while (!reads(next, holders_[index])) ++next;
      // A value that is in memory anyway costs no store.
      if (next > at_ && block_.operations[holders_[index]].is_in_memory()) next += std::ssize(block_.schedule);
      if (next > furthest) {
        furthest = next;
        victim = index;
      }
    }
    const int id = std::exchange(holders_[victim], unused);
    Place& place = places_[id];
    place.index = -1;
    if (place.spill < 0 && block_.operations[id].is_computed()) {
      if (e_.free_spills_.empty()) e_.free_spills_.push_back(e_.allocate(e_.vector_bytes()));
      place.spill = e_.free_spills_.back();
      e_.free_spills_.pop_back();
      a_.vmovaps(x86::ptr(x86::rsp, place.spill), e_.vector(victim));
    }
    return victim;
  }

  void release_arguments(const Operation& operation) {
    for (const Vec arg : operation.args) {
      if (!arg || last_use_[arg.id] != at_) continue;
      Place& place = places_[arg.id];
      if (is_dying(arg)) holders_[std::exchange(place.index, -1)] = unused;
      if (place.spill >= 0) e_.free_spills_.push_back(std::exchange(place.spill, -1));
    }
  }

  /// The value's register, or else its place in memory.
  asmjit::Operand wherever(Vec value) {
    const Place& place = places_[value.id];
    if (place.index >= 0) return e_.vector(place.index);
    return place.spill >= 0 ? x86::ptr(x86::rsp, place.spill) : e_.home(block_.operations[value.id]);
  }

  int in_register(Vec value) {
    if (places_[value.id].index < 0) {
      const int index = free_register();
      a_.emit(Inst::kIdVmovaps, e_.vector(index), wherever(value));
      places_[value.id].index = index;
      holders_[index] = value.id;
    }
    return places_[value.id].index;
  }

  /// For an instruction that reads its arguments before it writes.
  int result_register(const Operation& operation) {
    for (const Vec arg : operation.args) {
      if (arg && is_dying(arg)) return places_[arg.id].index;
    }
    return free_register();
  }

  /// A register with the value in it that the current operation may overwrite.
  int overwritable(Vec value) {
    if (is_dying(value)) return places_[value.id].index;
    const int index = free_register();
    a_.emit(Inst::kIdVmovaps, e_.vector(index), wherever(value));
    return index;
  }

  int emit_plain(const Operation& operation) {
    const auto [first, second, third] = operation.args;
    const int a = in_register(first);
    if (second && operation.source_shift != 0) in_register(second);
    const int result = result_register(operation);
    const bool to_mask = operation.kind == Kind::compare && e_.is_avx512_;

    asmjit::Operand operands[4] = {e_.vector(result, operation.result_shift)};
    std::size_t count = 1;
    if (to_mask) operands[0] = x86::k3;
    operands[count++] = e_.vector(a, second ? 0 : operation.source_shift);
    if (second) {
      operands[count++] =
          operation.source_shift != 0 ? e_.vector(places_[second.id].index, operation.source_shift) : wherever(second);
    }
    if (operation.immediate >= 0) operands[count++] = asmjit::Imm(operation.immediate);
    a_.emitOpArray(operation.instruction, operands, count);
    if (to_mask)
      a_.emit(operation.access.size == 4 ? Inst::kIdVpmovm2d : Inst::kIdVpmovm2q, e_.vector(result), x86::k3);
    return result;
  }

  int emit_multiply_add(const Operation& operation) {
    Vec a = operation.args[0];
    Vec b = operation.args[1];
    const Vec c = operation.args[2];
    const bool wide = operation.access.size == 8;
    const auto in_memory = [&](Vec value) { return places_[value.id].index < 0; };
    if (is_dying(c) && !is_dying(a) && !is_dying(b)) {
      if (in_memory(a)) std::swap(a, b);
      const int factor = in_register(a);
      const int result = places_[c.id].index;
      a_.emit(wide ? Inst::kIdVfmadd231pd : Inst::kIdVfmadd231ps, e_.vector(result), e_.vector(factor), wherever(b));
      return result;
    }
    // The factor to overwrite is one that dies here, or else one that has to be loaded anyway.
    if (!is_dying(a) && (is_dying(b) || in_memory(b))) std::swap(a, b);
    const int factor = in_register(b);
    const int result = overwritable(a);
    a_.emit(wide ? Inst::kIdVfmadd213pd : Inst::kIdVfmadd213ps, e_.vector(result), e_.vector(factor), wherever(c));
    return result;
  }

  int emit_select(const Operation& operation) {
    const auto [condition, then, otherwise] = operation.args;
    if (e_.is_avx512_) {
      // Each immediate is the truth table of the selection, for that order of its three operands.
      const bool into_then = !is_dying(condition) && is_dying(then);
      const int second = in_register(into_then ? condition : then);
      const int result = overwritable(into_then ? then : condition);
      a_.emit(Inst::kIdVpternlogd, e_.vector(result), e_.vector(second), wherever(otherwise), into_then ? 0xe2 : 0xca);
      return result;
    }
    const int mask = in_register(condition);
    const int base = in_register(otherwise);
    const int result = result_register(operation);
    a_.emit(Inst::kIdVblendvps, e_.vector(result), e_.vector(base), wherever(then), e_.vector(mask));
    return result;
  }

  /// Returns the register of the result, if there is one.
  int emit(const Operation& operation) {
    if (operation.kind == Kind::plain || operation.kind == Kind::compare) return emit_plain(operation);
    if (operation.kind == Kind::multiply_add) return emit_multiply_add(operation);
    if (operation.kind == Kind::select) return emit_select(operation);
    const Access& access = operation.access;
    const int bits = static_cast<int>(operation.bits);
    if (operation.kind == Kind::assign) {
      a_.emit(Inst::kIdVmovaps, e_.vector(bits), wherever(operation.args[0]));
      return -1;
    }

    const int value = operation.args[0] ? in_register(operation.args[0]) : -1;
    int result = -1;
    switch (operation.kind) {
      case Kind::patch: {
        const int arguments = in_register(operation.args[1]);
        const int condition = in_register(operation.args[2]);
        e_.patch(result = overwritable(operation.args[0]), arguments, condition, operation.bits);
        break;
      }
      case Kind::load:
        e_.load(result = result_register(operation), access, value);
        break;
      case Kind::broadcast:
        e_.broadcast(result = free_register(), access);
        break;
      case Kind::recall:
        a_.vmovaps(e_.vector(result = free_register()), e_.kept(operation));
        break;
      case Kind::store:
        e_.store(value, access.is_tail ? result_register(operation) : value, access);
        break;
      case Kind::store_one:
        e_.store_bytes(x86::ptr(e_.row_start(access)), value, access.size);
        break;
      case Kind::keep:
        a_.vmovaps(e_.kept(operation), e_.vector(value));
        break;
      default:
        a_.vmovaps(x86::ptr(x86::rsp, bits), e_.vector(value));
    }
    return result;
  }

  VectorEmitter& e_;
  Emitter& a_;
  const VectorBlock& block_;
  std::vector<int> last_use_;
  std::vector<Place> places_;  ///< By operation.
  std::vector<int> holders_;   ///< By register: an operation, `unused` or `reserved`.
  int at_ = 0;
};

Pins VectorEmitter::hoist(const VectorBlock& block, int first_register) {
  std::vector<int> uses(block.operations.size());
  for (const int id : block.schedule) {
    for (const Vec arg : block.operations[id].args) {
      if (arg && block.operations[arg.id].is_in_memory()) ++uses[arg.id];
    }
  }
  // An operation needs at most three arguments and a result in registers, and what is not pinned passes through one.
  const int lowest = first_register + std::max(4, register_pressure(block) + 1);
  Pins pins;
  for (int index = registers() - 1; index >= lowest; --index) {
    const auto most = std::max_element(uses.begin(), uses.end());
    if (most == uses.end() || *most == 0) break;
    *most = 0;
    const Vec value{static_cast<int>(most - uses.begin())};
    a_.vmovaps(vector(index), home(block.operations[value.id]));
    pins.emplace_back(value, index);
  }
  return pins;
}

void VectorEmitter::emit(const VectorBlock& block, int first_register, const Pins& pins) {
  Allocator(*this, block, first_register, pins).run();
}

}  // namespace shapevm::jit
