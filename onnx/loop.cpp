#include "onnx/loop.hpp"

#include "onnx/compose.hpp"

namespace shapevm::onnx {

Loop::Loop(Body& code, Value trips, Value condition, const Values& initial_state)
    : code_(code), trips_(trips), start_(code.position()), body_(code.new_label("loop")), end_(body_ + "_end") {
  index_ = code.copy(code.scalar(0, DType::int64));
  for (const Value initial : initial_state) state_.push_back(code.copy(initial));
  code.branch(continues(index_, condition), body_, end_);
  code.place(body_);
}

Value Loop::continues(Value index, Value condition) const {
  const Value go = both(trips_ ? less(index, trips_) : Value(), is_always(condition, true) ? Value() : condition);
  return go ? go : code_.scalar(1, DType::boolean);
}

Values Loop::collect(const Values& items) {
  // The dtypes are known only now that the body is written.
  const std::size_t first = code_.position();
  Values lists;
  for (const Value item : items) {
    lists.push_back(emit(code_, "sequence_empty", {}, {{"dtype", std::string(name_of(item.dtype()))}}, 1)[0]);
  }
  code_.move_up(first, start_);
  for (std::size_t i = 0; i < items.size(); ++i) {
    emit(code_, "sequence_insert", Arguments{lists[i], items[i]}, {}, 1, {lists[i]});
  }
  return lists;
}

Values Loop::close(Values next_state, Value condition, const Values& items) {
  // The state changes all at once, so a value that is itself part of it is saved first.
  const auto saved = [&](Value x) {
    return x.id >= index_.id && x.id <= index_.id + state_.size() ? code_.copy(x) : x;
  };
  for (std::size_t i = 0; i < state_.size(); ++i) {
    if (next_state[i] != state_[i]) next_state[i] = saved(next_state[i]);
  }
  // An operator on sequences ends a region, so the counting comes before it.
  const Value next_index = index_ + 1;
  const Value go = saved(continues(next_index, condition));
  const Values lists = collect(items);
  for (std::size_t i = 0; i < state_.size(); ++i) code_.move(state_[i], next_state[i]);
  code_.move(index_, next_index);
  code_.branch(go, body_, end_);
  code_.place(end_);
  return lists;
}

}  // namespace shapevm::onnx
