#include "compiler/onnx/loop.hpp"

#include "compiler/onnx/compose.hpp"

namespace shapevm::compiler::onnx {

Loop::Loop(Code& code, Value trips, Value condition, const Values& initial_state)
    : code_(code), trips_(trips), start_(code.position()), body_(code.new_label("loop")), end_(body_ + "_end") {
  index_ = code.copy(code.scalar(0, DType::int64));
  for (const Value initial : initial_state) state_.push_back(code.copy(initial));
  test(condition);
  code.place(body_);
}

void Loop::test(Value condition) {
  const Value go = both(trips_ ? less(index_, trips_) : Value(), is_always(condition, true) ? Value() : condition);
  code_.branch(go ? go : code_.scalar(1, DType::boolean), body_, end_);
}

Values Loop::collect(const Values& items) {
  // The dtypes are known only now that the body is written.
  const std::size_t first = code_.position();
  Values lists;
  for (const Value item : items) {
    lists.push_back(emit(code_, "sequence_empty", {}, {{"dtype", std::string(name_of(item.dtype()))}}, 1)[0]);
  }
  code_.move_up(first, start_);
  for (std::size_t i = 0; i < items.size(); ++i) update(lists[i], "sequence_insert", items[i]);
  return lists;
}

void Loop::close(Values next_state, Value condition) {
  // The state changes all at once, so a value that is itself part of the state is saved first.
  const auto is_state = [&](Value x) { return x && x.id > index_.id && x.id <= index_.id + state_.size(); };
  for (std::size_t i = 0; i < state_.size(); ++i) {
    if (next_state[i] != state_[i] && is_state(next_state[i])) next_state[i] = code_.copy(next_state[i]);
  }
  if (is_state(condition)) condition = code_.copy(condition);
  for (std::size_t i = 0; i < state_.size(); ++i) code_.move(state_[i], next_state[i]);
  update(index_, "add", 1);
  test(condition);
  code_.place(end_);
}

}  // namespace shapevm::compiler::onnx
