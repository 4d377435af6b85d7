// The commands that read, change and save the values of registers.
#include <algorithm>

#include "cli/repl/session.hpp"
#include "cli/slice.hpp"
#include "cli/tensor_text.hpp"
#include "cli/values.hpp"
#include "cli/words.hpp"
#include "shapevm/files.hpp"

namespace shapevm::cli {
namespace {

/// A sequence's item takes two. The bound keeps a line of brackets from costing its square.
constexpr std::size_t most_subscripts = 8;

/// Splits `NAME[SUBSCRIPT]` at its last pair of brackets.
std::optional<std::pair<std::string_view, std::string_view>> split_subscript(std::string_view text) {
  const std::size_t open = text.rfind('[');
  if (!text.ends_with(']') || open == std::string_view::npos || open == 0) return std::nullopt;
  return std::pair{trim(text.substr(0, open)), text.substr(open + 1, text.size() - open - 2)};
}

/// For a type such as `float32[2, 3]`.
std::optional<Tensor> zeros_of(std::string_view text) {
  const auto parts = split_subscript(text);
  const auto dtype = parts ? dtype_named(parts->first) : std::nullopt;
  if (!dtype) return std::nullopt;
  std::vector<std::int64_t> shape;
  for (std::string_view part : split(parts->second, ',')) {
    const auto size = parse_integer(part);
    if (!size) refuse("{} is not a size", quote(part));
    shape.push_back(*size);
  }
  return Tensor::zeros(*dtype, shape);
}

bool is_tensor_file(std::string_view word) {
  const std::string path = unquoted(word);
  return path.ends_with(".npy") || path.ends_with(".safetensors");
}

}  // namespace

std::vector<std::string> Session::names() const {
  std::vector<std::string> all;
  for (const ValueInfo& each : debugger_.registers(frame_)) all.push_back(each.name);
  for (const std::string& name : debugger_.constants()) all.push_back(name);
  return all;
}

bool Session::is_name(std::string_view text) const { return std::ranges::count(names(), text) > 0; }

Tensor Session::value_of(std::string_view expression) const {
  std::vector<std::string_view> subscripts;
  while (!is_name(unquoted(expression)) && subscripts.size() < most_subscripts) {
    const auto parts = split_subscript(expression);
    if (!parts) break;
    expression = parts->first;
    subscripts.insert(subscripts.begin(), parts->second);
  }
  const std::string name = unquoted(expression);
  if (subscripts.empty() && !is_name(name)) {
    for (const DimensionValue& dimension : debugger_.dimensions()) {
      if (dimension.name == name) return Tensor::copy_of(DType::int64, {}, &dimension.value);
    }
  }
  Tensor value = debugger_.get(name, frame_);
  for (std::string_view subscript : subscripts) value = slice(value, subscript);
  return value;
}

void Session::show(std::string_view name, const std::string& value_text, std::string_view indent) {
  write_(Style::name, std::string(indent) + printable(name));
  say(" = " + value_text);
}

void Session::require_files() const {
  if (!options_.may_use_files) refuse("this session may not use files");
}

void Session::print(std::string_view rest) {
  if (rest.empty()) {
    const std::optional<StepInfo> current = debugger_.current();
    if (current) {
      if (current->args.empty()) say("the next instruction reads no register");
      for (const std::string& name : current->args) show(name, tensor_text(debugger_.get(name)));
    } else if (options_.functions.empty()) {
      refuse("'print' needs a register's name");
    } else {
      for (const auto& [name, value] : debugger_.outputs()) show(name, tensor_text(value));
    }
    return;
  }
  if (is_name(rest)) return show(rest, tensor_text(value_of(rest)));
  if (is_instruction(rest)) return evaluate(rest);
  for (std::string_view group : split(rest, ',')) {
    for (std::string_view word : words_of(group)) show(unquoted(word), tensor_text(value_of(word)));
  }
}

void Session::evaluate(std::string_view instruction) {
  if (frame_ != 0) refuse("instructions run in the innermost frame: go there with 'frame 0'");
  for (const auto& [name, value] : debugger_.evaluate(instruction)) {
    name.empty() ? say(tensor_text(value)) : show(name, tensor_text(value));
  }
}

Tensor Session::value_to_set(std::string_view text, std::optional<DType> dtype) {
  if (is_name(unquoted(text))) return value_of(text);
  if (const auto zeros = zeros_of(text)) return *zeros;
  if (is_instruction(text)) {
    const std::vector<NamedTensor> results = debugger_.evaluate(text);
    if (results.size() != 1) refuse("the instruction has {}, not one", counted(results.size(), "result"));
    return results.front().value;
  }
  if (is_tensor_file(text)) {
    require_files();
    return load_npy(unquoted(text));
  }
  const bool is_literal = text.find_first_of("[-0123456789") == 0 || text == "true" || text == "false" ||
                          unquoted(text) == "nan" || unquoted(text) == "inf" || unquoted(text) == "-inf";
  return is_literal && !names_file(text) ? read_value(std::string(text), dtype) : value_of(text);
}

void Session::set(std::string_view rest) {
  std::size_t end = find_outside(rest, '=');
  if (end == std::string_view::npos) end = find_outside(rest, ' ');
  const std::string_view target = trim(rest.substr(0, end));
  const std::string_view text = end == std::string_view::npos ? "" : trim(rest.substr(end + 1));
  if (target.empty() || text.empty()) refuse("expected NAME = VALUE ('help set' has examples)");
  if (frame_ != 0) refuse("only the innermost frame can be changed: go there with 'frame 0'");

  const auto parts = is_name(unquoted(target)) ? std::nullopt : split_subscript(target);
  if (!parts && is_instruction(text)) return evaluate(fmt::format("{} = {}", target, text));
  if (split(target, ',').size() > 1) refuse("only an instruction can set several registers");
  const std::string name = unquoted(parts ? parts->first : target);
  const Tensor old = parts || is_name(name) ? debugger_.get(name) : Tensor();
  // A register of the program keeps its dtype. In the calculator, a new literal starts afresh.
  const bool keeps_dtype = old && (parts || !options_.functions.empty());
  Tensor value = value_to_set(text, keeps_dtype ? std::optional(old.dtype()) : std::nullopt);
  if (parts) value = with_slice(old, parts->second, value);
  debugger_.set(name, value);
  show(name, brief_text(value));
}

void Session::registers(std::string_view rest) {
  std::vector<ValueInfo> held = debugger_.registers(frame_);
  std::erase_if(held, [&](const ValueInfo& each) { return each.name.find(unquoted(rest)) == std::string::npos; });
  if (held.empty()) say(rest.empty() ? "no register holds a value" : "no such register holds a value");
  constexpr std::size_t widest = 48;
  std::size_t width = 0;
  for (const ValueInfo& each : held) width = std::max(width, std::min(printable(each.name).size(), widest));
  for (const ValueInfo& each : held) {
    write_(Style::name, fmt::format("{:{}}", printable(each.name), width));
    say("  " + brief_text(debugger_.get(each.name, frame_)));
  }
}

void Session::dimensions(std::string_view rest) {
  expect_nothing(rest);
  const std::vector<DimensionValue> all = debugger_.dimensions();
  if (all.empty()) say("no dimension has a name here");
  for (const DimensionValue& dimension : all) show(dimension.name, std::to_string(dimension.value));
}

void Session::save(std::string_view rest) {
  std::vector<std::string_view> words = words_of(rest);
  const auto file = std::ranges::find_if(words, is_tensor_file);
  if (file == words.end()) refuse("'save' needs a file whose name ends in .npy or .safetensors");
  const std::string path = unquoted(*file);
  words.erase(file);

  std::vector<NamedTensor> tensors;
  for (std::string_view word : words) tensors.push_back({unquoted(word), value_of(word)});
  if (words.empty() && debugger_.is_finished() && !options_.functions.empty()) {
    tensors = debugger_.outputs();
  } else if (words.empty()) {
    for (const ValueInfo& each : debugger_.registers(frame_)) {
      tensors.push_back({each.name, debugger_.get(each.name, frame_)});
    }
  }
  require_files();
  save_tensors(path, tensors);
  say(fmt::format("saved {} to {}", counted(tensors.size(), "tensor"), printable(path)));
}

}  // namespace shapevm::cli
