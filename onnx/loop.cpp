#include "onnx/loop.hpp"

#include <algorithm>

#include "bytecode/json.hpp"
#include "onnx/compose.hpp"

namespace shapevm::onnx {

namespace {

/// `shape` with its length and its fixed sizes spelled out, so that the compiler knows them.
Value as_declared(Value shape, const Declaration& declaration) {
  if (shape.constant() || !declaration.shape || declaration.shape->empty()) return shape;
  Value known;
  for (std::int64_t axis = 0; axis < std::ssize(*declaration.shape); ++axis) {
    const std::int64_t fixed = (*declaration.shape)[axis].size;
    const Value size = fixed >= 0 ? shape.code->add_constant(Tensor::copy_of(DType::int64, {1}, &fixed))
                                  : reshape(take(shape, axis), Integers{1});
    known = known ? concat({known, size}) : size;
  }
  return known;
}

}  // namespace

Loop::Loop(Body& code, Value trips, Value condition, const Values& initial_state)
    : code_(code), trips_(trips), start_(code.position()), body_(code.new_label("loop")), end_(body_ + "_end") {
  index_ = code.copy(code.scalar(0, DType::int64));
  for (const Value initial : initial_state) state_.push_back(code.copy(initial));
  code.branch(continues(index_, condition), body_, end_);
  code.place(body_);
  body_start_ = code.position();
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
  body_start_ += code_.position() - first;
  body_end_ += code_.position() - first;
  code_.move_up(first, start_);
  for (std::size_t i = 0; i < items.size(); ++i) {
    emit(code_, "sequence_insert", Arguments{lists[i], items[i]}, {}, 1, {lists[i]});
  }
  return lists;
}

Values Loop::close(Values next_state, Value condition, const Values& items) {
  items_ = items;
  body_end_ = code_.position();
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

Values Loop::shapes_without_trips(const Values& declared) {
  std::optional<Body::Excerpt> body = code_.excerpt(body_start_, body_end_, items_);
  if (!body || body->inputs.empty()) return declared;
  const Value shapes =
      code_.copy(emit(code_, "sequence_construct", std::vector<Argument>(declared.begin(), declared.end()), {}, 1)[0]);
  const std::string infer = end_ + "_unrun", done = end_ + "_stack";
  code_.branch(equal(index_, 0), infer, done);
  code_.place(infer);
  std::vector<Argument> operands{shapes};
  for (std::size_t i = 0; i < body->inputs.size(); ++i) {
    // Only sizes and axes are needed by value. A weight that was passed would have to stay unpacked in memory.
    const Value input = body->inputs[i];
    const bool is_by_value = input.dtype() == DType::int32 || input.dtype() == DType::int64;
    if (!is_by_value) body->function.inputs[i].shape.emplace();
    operands.emplace_back(is_by_value ? input : shape_of(input));
  }
  bytecode::Program program;
  program.functions.push_back(std::move(body->function));
  emit(code_, "result_shapes", operands, {{"program", bytecode::to_json(program)}}, 1, {shapes});
  code_.place(done);
  Values results;
  for (std::int64_t i = 0; i < std::ssize(declared); ++i) results.push_back(emit("sequence_at", {shapes, i}));
  return results;
}

Values Loop::stack(const Values& lists, std::span<const Declaration> declarations) {
  Values shapes;
  bool are_fixed = true;
  for (const Declaration& declaration : declarations) {
    Integers sizes;
    for (const DeclaredSize& declared : declaration.shape.value_or(std::vector<DeclaredSize>()))
      sizes.push_back(declared.size);
    are_fixed =
        are_fixed && declaration.shape && std::ranges::all_of(sizes, [](std::int64_t size) { return size >= 0; });
    for (std::int64_t& size : sizes) size = std::max<std::int64_t>(size, 0);
    shapes.push_back(code_.add_constant(Tensor::copy_of(DType::int64, {std::ssize(sizes)}, sizes.data())));
  }
  if (!are_fixed) shapes = shapes_without_trips(shapes);
  Values stacked;
  for (std::size_t i = 0; i < lists.size(); ++i) {
    const Value none = code_.add_constant(Tensor::zeros(lists[i].held().dtype(), {0}));
    const Value if_empty = reshape(none, concat({Integers{0}, as_declared(shapes[i], declarations[i])}));
    stacked.push_back(emit("sequence_stack", {lists[i], Value{&code_, if_empty.id, lists[i].stands_for}}));
  }
  return stacked;
}

}  // namespace shapevm::onnx
