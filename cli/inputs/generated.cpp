#include "cli/inputs/generated.hpp"

#include <algorithm>
#include <cstring>
#include <random>

#include "api/program_state.hpp"
#include "bytecode/number.hpp"
#include "cli/inputs/values.hpp"
#include "cli/tensor_text.hpp"
#include "cli/words.hpp"
#include "compiler/reports/reports.hpp"

namespace shapevm::cli {
namespace {

using bytecode::Number;

constexpr std::size_t most_listed = 8;

/// Random floats are standard normal. Random integers are 0 or 1, which serve as an index into nearly any table.
Tensor filled(std::string_view kind, std::string_view name, DType dtype, Tensor::Shape shape) {
  Tensor tensor = Tensor::zeros(dtype, shape);
  if (kind == "zeros") return tensor;
  if (dtype == DType::string) refuse("strings can only be generated as zeros, which are empty");
  std::seed_seq seed(name.begin(), name.end());
  std::mt19937_64 bits(seed);
  std::normal_distribution<float> normal;
  auto* next = static_cast<char*>(tensor.mutable_data());
  for (std::int64_t left = tensor.size(); left > 0; --left, next += size_of(dtype)) {
    Number number{Number::Kind::integer, kind == "ones" ? 1 : static_cast<std::int64_t>(bits() & 1)};
    if (kind == "random" && (is_float(dtype) || is_tiny_float(dtype))) number = {Number::Kind::real, 0, normal(bits)};
    bytecode::store(number, dtype, next);
  }
  return tensor;
}

std::vector<std::pair<std::string, std::int64_t>> parse_sizes(std::span<const std::string> assignments) {
  std::vector<std::pair<std::string, std::int64_t>> sizes;
  for (const std::string& text : assignments) {
    const std::size_t sign = text.rfind('=');
    const std::int64_t size = parse_integer(text.substr(sign + 1)).value_or(-1);
    if (sign == std::string::npos || size < 0) refuse("{} is not a size such as seq=128", quote(text));
    sizes.emplace_back(text.substr(0, sign), size);
  }
  return sizes;
}

}  // namespace

std::optional<std::vector<std::int64_t>> parse_shape(std::string_view text) {
  std::vector<std::int64_t> shape;
  if (text == "scalar") return shape;
  for (std::string_view part : split(text, 'x')) {
    const auto size = parse_integer(part);
    if (!size || *size < 0) return std::nullopt;
    shape.push_back(*size);
  }
  return shape;
}

std::optional<Tensor> generated(std::string_view text, std::string_view name, DType dtype) {
  const std::string_view kind = text.substr(0, text.find(':'));
  if (kind == text || (kind != "zeros" && kind != "ones" && kind != "random")) return std::nullopt;
  const auto shape = parse_shape(text.substr(kind.size() + 1));
  if (!shape) refuse("{} is not a shape such as 2x3x4", quote(text.substr(kind.size() + 1)));
  return filled(kind, name, dtype, *shape);
}

std::string generate_missing(const Program& program, std::vector<NamedTensor>& inputs,
                             std::span<const std::string> sizes) {
  const std::vector<const ValueInfo*> missing = missing_inputs(program, inputs);
  if (missing.empty() && sizes.empty()) return {};
  const auto fixed = parse_sizes(sizes);
  const Program::State& state = program.state();
  const std::vector<Tensor> given = state.by_position(inputs);
  std::vector<std::optional<compiler::InputSketch>> sketches(given.size());
  std::vector<const ValueInfo*> wanted;
  for (std::size_t i = 0; i < given.size(); ++i) {
    const ValueInfo& input = state.inputs[i];
    const Tensor& value = given[i] ? given[i] : input.default_value;
    // A default gives way to a size that was asked for.
    const auto is_sized = [&](const Dimension& axis) {
      return std::ranges::count(fixed, axis.symbol, &std::pair<std::string, std::int64_t>::first) > 0;
    };
    const bool gives_way = !given[i] && input.shape && std::ranges::any_of(*input.shape, is_sized);
    if (gives_way || std::ranges::count(missing, &input) > 0) {
      wanted.push_back(&input);
    } else if (value && !value.is_sequence()) {
      sketches[i] = {{value.shape().begin(), value.shape().end()}};
    }
  }
  const compiler::ChosenShapes chosen =
      compiler::choose_shapes(state.module->executable(), state.function, sketches, fixed);

  std::vector<std::string> choices;
  for (const auto& [name, size] : chosen.choices) choices.push_back(fmt::format("{} = {}", printable(name), size));
  std::string text = fmt::format("generated {}{}\n", counted(wanted.size(), "input"),
                                 choices.empty() ? "" : fmt::format(" with {} (--size NAME=N chooses)", join(choices)));
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const ValueInfo& input = *wanted[i];
    if (key_dtype(input.kind)) refuse("input {} is a map, which cannot be generated", quote(input.name));
    // Ones are a valid mask, index, count and divisor.
    const std::string_view kind = is_float(input.dtype) || is_tiny_float(input.dtype) ? "random"
                                  : input.dtype == DType::string                      ? "zeros"
                                                                                      : "ones";
    Tensor value = filled(kind, input.name, input.dtype, chosen.shapes[program.input_index(input.name)]);
    if (i < most_listed) text += fmt::format("  {} = {} {}\n", printable(input.name), type_text(value), kind);
    inputs.push_back({input.name, input.is_sequence ? Tensor::sequence(input.dtype, {&value, 1}) : value});
  }
  if (wanted.size() > most_listed) text += fmt::format("  and {} more\n", wanted.size() - most_listed);
  return wanted.empty() ? "" : text;
}

}  // namespace shapevm::cli
