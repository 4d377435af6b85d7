// Breakpoints and watches: setting them, and testing them after a step.
#include <algorithm>

#include "api/debug/state.hpp"
#include "core/text.hpp"

namespace shapevm {
namespace {

using expression::Node;

/// A keyword's value, and a dtype, may be words that name nothing.
void check_names(const Node& node, const expression::KnownNames& known) {
  if (node.kind == Node::Kind::name && !known.contains(node.word) && !dtype_named(node.word)) {
    const std::vector<std::string> names(known.begin(), known.end());
    throw Error(ErrorCode::invalid_argument,
                cat({"there is no dimension or register ", quote(node.word), suggestion(node.word, names)}));
  }
  for (const Node& child : node.children) {
    if (node.kind != Node::Kind::keyword || child.kind != Node::Kind::name) check_names(child, known);
  }
}

}  // namespace

api::Trigger Debugger::State::make_trigger(Breakpoint info, std::uint32_t function) {
  const bytecode::Program& source = executable().source;
  api::Trigger trigger{.info = std::move(info), .function = source.functions[function].name};
  const std::string& where = trigger.info.where;
  if (trigger.info.is_watch) {
    const std::vector<std::string> all = api::register_names(source);
    if (std::ranges::count(all, names.expanded(where)) == 0) {
      throw Error(ErrorCode::invalid_argument,
                  cat({"the program has no register ", quote(where), suggestion(where, all)}));
    }
    trigger.reason = Stop::Reason::watch;
  } else if (where == "nan" || where == "inf") {
    trigger.reason = where == "nan" ? Stop::Reason::nan : Stop::Reason::inf;
  } else {
    trigger.places = api::find_places(source, names, function, where);
  }
  if (trigger.info.condition.empty()) return trigger;
  const expression::KnownNames known = known_names();
  std::vector<Node> parsed = expression::parse(trigger.info.condition, known);
  if (parsed.size() > 1) expression::refuse(cat({"expected an operator before ", quote(parsed[1].text)}));
  check_names(parsed[0], known);
  trigger.condition = std::move(parsed[0]);
  return trigger;
}

bool Debugger::State::fires(api::Trigger& trigger, Stop& stop) {
  try {
    if (trigger.condition && !holds(*trigger.condition).value_or(false)) return false;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::cancelled) {
      stop.reason = Stop::Reason::interrupted;
      return true;
    }
    // Running on would hide that the condition was never tested.
    stop.error = Error(error.code(), cat({"in the condition ", quote(trigger.info.condition), ": ", error.summary()}),
                       error.details());
  }
  ++trigger.info.hits;
  stop.reason = trigger.reason;
  stop.breakpoint = trigger.info.id;
  return true;
}

bool Debugger::State::check_values(Stop& stop) {
  const std::span<const Tensor> registers = machine().registers(machine().stack().size() - 1);
  for (api::Trigger& trigger : triggers) {
    for (const auto& [reg, old] : history().overwritten()) {
      const std::string& name = executable().functions[site().function].register_names[reg];
      const Tensor& value = registers[reg];
      if (!value) continue;
      const bool is_watched = trigger.info.is_watch && name == names.expanded(trigger.info.where);
      const bool met = (trigger.reason == Stop::Reason::nan && api::holds_nan(value)) ||
                       (trigger.reason == Stop::Reason::inf && api::holds_infinity(value)) ||
                       (is_watched && !api::are_identical(old, value));
      if (!met || !fires(trigger, stop)) continue;
      stop.reg = name;
      return true;
    }
  }
  return false;
}

bool Debugger::State::check_places(Stop& stop) {
  if (triggers.empty()) return false;
  const Extent extent = next_extent();
  for (api::Trigger& trigger : triggers) {
    // What prepares an instruction may carry another's position.
    for (std::uint32_t pc = is_lowered ? extent.site.pc : extent.end - 1; pc < extent.end; ++pc) {
      const vm::Origin origin = instruction_at({extent.site.function, pc}).origin;
      if (!std::ranges::binary_search(trigger.places, api::Place(origin.function, origin.position))) continue;
      if (fires(trigger, stop)) return true;
      break;
    }
  }
  return false;
}

bool Debugger::State::has_trigger_at(api::Place place) const {
  return std::ranges::any_of(triggers, [&](const auto& one) { return std::ranges::binary_search(one.places, place); });
}

int Debugger::add_breakpoint(std::string_view where, std::string_view condition) {
  const Breakpoint info{state_->last_id + 1, false, std::string(where), std::string(condition)};
  state_->triggers.push_back(state_->make_trigger(info, state_->instruction_at(state_->site()).origin.function));
  return ++state_->last_id;
}

int Debugger::add_watch(std::string_view reg) {
  state_->triggers.push_back(state_->make_trigger({state_->last_id + 1, true, std::string(reg)}, state_->entry));
  return ++state_->last_id;
}

void Debugger::remove_breakpoint(int id) {
  if (std::erase_if(state_->triggers, [&](const api::Trigger& trigger) { return trigger.info.id == id; }) == 0) {
    throw Error(ErrorCode::invalid_argument, cat({"there is no breakpoint ", id}));
  }
}

std::vector<Breakpoint> Debugger::breakpoints() const {
  std::vector<Breakpoint> all;
  for (const api::Trigger& trigger : state_->triggers) all.push_back(trigger.info);
  return all;
}

std::vector<Breakpoint> Debugger::inherit(const Debugger& earlier) {
  State& state = *state_;
  const State& old = *earlier.state_;
  state.require_idle();
  state.user_registers = old.user_registers;
  state.last_result = old.last_result;
  state.history().limit = old.history().limit;
  state.poll = old.poll;
  state.callback = old.callback;
  state.last_id = old.last_id;
  std::vector<api::Trigger> kept;
  std::vector<Breakpoint> lost;
  const std::vector<bytecode::Function>& functions = state.executable().source.functions;
  for (const api::Trigger& trigger : old.triggers) {
    const auto function = std::ranges::find(functions, trigger.function, &bytecode::Function::name);
    try {
      kept.push_back(state.make_trigger(trigger.info, function == functions.end()
                                                          ? state.entry
                                                          : static_cast<std::uint32_t>(function - functions.begin())));
    } catch (const Error&) {
      lost.push_back(trigger.info);
    }
  }
  state.triggers = std::move(kept);
  return lost;
}

}  // namespace shapevm
