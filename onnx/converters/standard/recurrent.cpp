// RNN, GRU and LSTM: one matmul projects the whole input, and a loop over time does the rest.
#include "onnx/converters/standard/recurrent.hpp"

#include <algorithm>
#include <cctype>

#include "core/object.hpp"
#include "core/text.hpp"
#include "onnx/converters/standard/activations.hpp"
#include "onnx/loop.hpp"

namespace shapevm::onnx {
namespace {

struct Activation {
  std::string_view name;
  Value (*formula)(Value x, double alpha, double beta);
  int parameters = 0;  ///< How many of alpha and beta it takes from the node's lists.
  double alpha = 0, beta = 0;

  Value operator()(Value x) const { return formula(x, alpha, beta); }
};

constexpr Activation known_activations[] = {
    {"Affine", [](Value x, double alpha, double beta) { return x * alpha + beta; }, 2, 1, 0},
    {"Elu", [](Value x, double alpha, double) { return elu(x, alpha); }, 1, 1},
    {"HardSigmoid", hard_sigmoid, 2, 0.2F, 0.5},
    {"LeakyRelu", [](Value x, double alpha, double) { return leaky_relu(x, alpha); }, 1, 0.01F},
    {"Relu", [](Value x, double, double) { return emit("relu", {x}); }},
    {"ScaledTanh", [](Value x, double alpha, double beta) { return emit("tanh", {x * beta}) * alpha; }, 2, 1, 1},
    {"Sigmoid", [](Value x, double, double) { return emit("sigmoid", {x}); }},
    {"Softplus", [](Value x, double, double) { return softplus(x); }},
    {"Softsign", [](Value x, double, double) { return softsign(x); }},
    {"Tanh", [](Value x, double, double) { return emit("tanh", {x}); }},
    {"ThresholdedRelu", [](Value x, double alpha, double) { return thresholded_relu(x, alpha); }, 1, 1},
};

Activation activation_named(std::string_view name) {
  const auto same_letter = [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); };
  for (const Activation& activation : known_activations) {
    if (std::ranges::equal(activation.name, name, same_letter)) return activation;
  }
  refuse(cat({"there is no activation ", quote(name)}));
}

/// Those of the first direction, then those of the second.
std::vector<Activation> read_activations(const Use& use, std::initializer_list<std::string_view> defaults,
                                         std::size_t directions) {
  const NodeAttribute* names = use.find("activations");
  const std::size_t count = defaults.size() * directions;
  if (names != nullptr && names->texts.size() < count) refuse(cat({"it needs ", count, " activations"}));
  const auto consume = [&](const char* list_name, std::size_t& next, double& parameter) {
    const NodeAttribute* list = use.find(list_name);
    if (list != nullptr && next < list->reals.size()) parameter = list->reals[next++];
  };
  std::vector<Activation> activations;
  std::size_t alphas = 0, betas = 0;
  for (std::size_t i = 0; i < count; ++i) {
    Activation activation =
        activation_named(names != nullptr ? names->texts[i] : defaults.begin()[i % defaults.size()]);
    if (activation.parameters > 0) consume("activation_alpha", alphas, activation.alpha);
    if (activation.parameters > 1) consume("activation_beta", betas, activation.beta);
    activations.push_back(activation);
  }
  return activations;
}

Value project(Value x, Value weights) { return emit("matmul", {x, weights}, {{"transpose_b", true}}); }

Values split_gates(Value x, std::size_t count, int axis = -1) {
  return emit_many("split", {x}, count, {{"axis", axis}});
}

/// One direction of a layer. A constructor writes what precedes the loop, and `step` writes its body.
class Cell {
 public:
  Cell(const Use& use, std::int64_t direction, const Activation* activations, Projection projection)
      : use_(use),
        direction_(direction),
        activations_(activations),
        projection_(projection),
        recurrence_(parameter(2)) {
    if (use.optional_input(3)) biases_ = split_gates(parameter(3), 2);
  }

  Value hidden_size() const { return extent_of(recurrence_, projection_ != nullptr ? 0 : 1); }

  Value project_input(Value x) const {
    return projection_ != nullptr ? projection_(use_, x, 1, direction_) : project(x, parameter(1));
  }

  /// What is added to the projected input of every step. Omitted if nothing is.
  Value input_bias() const { return biases_.empty() ? Value() : biases_[0] + biases_[1]; }

  /// This direction's part of an input that has one for each.
  Value parameter(std::size_t index) const { return widen(leading_part(use_.input(index), direction_)); }

 protected:
  Value gate(std::size_t activation, Value x) const {
    if (use_.find("clip") != nullptr) x = clamp(x, -use_.real("clip", 0), use_.real("clip", 0));
    return activations_[activation](x);
  }

  const Use& use_;
  std::int64_t direction_;
  const Activation* activations_;
  Projection projection_;  ///< Null for plain weights.
  Value recurrence_;
  Values biases_;  ///< Of the input and of the recurrence, or neither.
};

struct PlainCell : Cell {
  static constexpr std::size_t states = 1;
  using Cell::Cell;

  Values step(Value input, const Values& state) const { return {gate(0, project(state[0], recurrence_) + input)}; }
};

class GatedCell : public Cell {
 public:
  static constexpr std::size_t states = 1;

  GatedCell(const Use& use, std::int64_t direction, const Activation* activations, Projection projection)
      : Cell(use, direction, activations, projection), resets_late_(use.flag("linear_before_reset")) {}

  Value input_bias() const { return resets_late_ && !biases_.empty() ? biases_[0] : Cell::input_bias(); }

  Values step(Value input, const Values& state) const {
    const Value hidden = state[0];
    // Unless the reset comes late, the candidate's weights wait for it.
    const Value gate_rows = resets_late_ ? Value() : size_of(recurrence_, 1) * 2;
    Value projected = project(hidden, resets_late_ ? recurrence_ : slice(recurrence_, 0, 0, gate_rows));
    if (resets_late_ && !biases_.empty()) projected = projected + biases_[1];
    const Values from_input = split_gates(input, 3), from_hidden = split_gates(projected, resets_late_ ? 3 : 2);
    const Value keep = gate(0, from_input[0] + from_hidden[0]), reset = gate(0, from_input[1] + from_hidden[1]);
    const Value recalled =
        resets_late_ ? reset * from_hidden[2] : project(reset * hidden, slice(recurrence_, 0, gate_rows, to_end));
    const Value candidate = gate(1, from_input[2] + recalled);
    return {(hidden - candidate) * keep + candidate};
  }

 private:
  bool resets_late_;
};

class MemoryCell : public Cell {
 public:
  static constexpr std::size_t states = 2;

  MemoryCell(const Use& use, std::int64_t direction, const Activation* activations, Projection projection)
      : Cell(use, direction, activations, projection) {
    if (use.optional_input(7)) peepholes_ = split_gates(parameter(7), 3);
  }

  Values step(Value input, const Values& state) const {
    const Value recalled =
        projection_ != nullptr ? projection_(use_, state[0], 2, direction_) : project(state[0], recurrence_);
    const Values sums = split_gates(recalled + input, 4);  // Input, output, forget, candidate.
    const auto open = [&](std::size_t index, Value memory) {
      return gate(0, peepholes_.empty() ? sums[index] : sums[index] + peepholes_[index] * memory);
    };
    const Value admit = open(0, state[1]);
    const Value kept = (use_.flag("input_forget") ? 1 - admit : open(2, state[1])) * state[1];
    const Value memory = kept + admit * gate(1, sums[3]);
    const Value reveal = open(1, memory);
    return {reveal * activations_[2](memory), memory};
  }

 private:
  Values peepholes_;
};

/// Runs a cell over `x`, which is [time, batch, features]. Gives all hidden states, if wanted, then the last state.
template <typename AnyCell>
Values run_direction(const Use& use, Value x, std::int64_t direction, bool is_reverse, const Activation* activations,
                     Projection projection) {
  const AnyCell cell(use, direction, activations, projection);
  Value inputs = cell.project_input(x);
  if (const Value bias = cell.input_bias()) inputs = inputs + bias;
  const Value state_shape = concat({extent_of(x, 1), cell.hidden_size()});
  const Value zero = use.code.scalar(0, x.dtype());
  Values initial;
  for (std::size_t i = 0; i < AnyCell::states; ++i) {
    const Value given = use.optional_input(5 + i);
    initial.push_back(given ? widen(take(given, direction, use.flag("layout") ? 1 : 0))
                            : emit("broadcast_to", {zero, state_shape}));
  }
  const Value steps = size_of(x, 0);
  const Value lengths = use.optional_input(4) ? expand_dims(cast(use.input(4), DType::int64), 1) : Value();
  if (lengths) require(equal(clamp(lengths, 0, steps), lengths), "a sequence length is out of range");

  Loop loop(use.code, steps, {}, initial);
  const Value time = is_reverse ? steps - 1 - loop.index() : loop.index();
  Values next = cell.step(take(inputs, time), loop.state());
  Value output = next[0];
  if (lengths) {  // Past its length, a sequence keeps its state and gives zeros.
    const Value is_inside = less(time, lengths);
    if (use.wants_output(0)) output = where(is_inside, output, zero);
    for (std::size_t i = 0; i < next.size(); ++i) next[i] = where(is_inside, next[i], loop.state()[i]);
  }
  const Values lists = loop.close(next, {}, use.wants_output(0) ? Values{output} : Values{});

  Values results(1);
  if (use.wants_output(0)) {
    // The reshape tells the compiler how many items the sequence has.
    const Value shape = concat({extent_of(x, 0), state_shape});
    const Value none = emit("broadcast_to", {zero, concat({Integers{0}, state_shape})});
    results[0] = reshape(emit("sequence_stack", {lists[0], none}), shape);
    if (is_reverse) results[0] = reverse(results[0], 0);
  }
  results.insert(results.end(), loop.state().begin(), loop.state().end());
  return results;
}

using RunDirection = Values (*)(const Use&, Value, std::int64_t, bool, const Activation*, Projection);

Values run_layer(const Use& use, RunDirection run, std::initializer_list<std::string_view> default_activations,
                 Projection projection = nullptr) {
  const std::string_view direction = use.choice("direction", {"forward", "reverse", "bidirectional"});
  const bool is_double = direction == "bidirectional", batch_first = use.flag("layout");
  const std::vector<Activation> activations = read_activations(use, default_activations, is_double ? 2 : 1);
  const Value x = widen(batch_first ? transpose(use.input(0), {1, 0, 2}) : use.input(0));
  Values results = run(use, x, 0, direction == "reverse", activations.data(), projection);
  const Values backward =
      is_double ? run(use, x, 1, true, &activations[default_activations.size()], projection) : Values();

  for (std::size_t i = 0; i < results.size(); ++i) {
    if (!use.wants_output(i)) continue;
    const std::int64_t axis = i == 0 || batch_first ? 1 : 0;
    Value joined = expand_dims(results[i], axis);
    if (is_double) joined = concat({joined, expand_dims(backward[i], axis)}, axis);
    results[i] = cast(i == 0 && batch_first ? transpose(joined, {2, 0, 1, 3}) : joined, use.input(0).dtype());
  }
  return results;
}

Results rnn(const Use& use) { return run_layer(use, run_direction<PlainCell>, {"Tanh"}); }
Results gru(const Use& use) { return run_layer(use, run_direction<GatedCell>, {"Sigmoid", "Tanh"}); }
Results lstm(const Use& use) { return lstm_with(use, nullptr); }

constexpr Converter converters[] = {
    {"GRU", gru},
    {"LSTM", lstm},
    {"RNN", rnn},
};

}  // namespace

Value leading_part(Value x, std::int64_t index) {
  const Tensor whole = x.constant();
  if (!whole || whole.shape().empty() || index >= whole.shape()[0]) return take(x, index);
  const char* data = static_cast<const char*>(whole.data()) + whole.bytes() / whole.shape()[0] * index;
  return x.code->add_constant(make_view(whole, whole.dtype(), whole.shape().subspan(1), data));
}

Results lstm_with(const Use& use, Projection projection) {
  return run_layer(use, run_direction<MemoryCell>, {"Sigmoid", "Tanh", "Tanh"}, projection);
}

std::span<const Converter> recurrent_converters() { return converters; }

}  // namespace shapevm::onnx
