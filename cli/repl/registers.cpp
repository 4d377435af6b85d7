// The commands that read, change and save the values of registers.
#include <algorithm>

#include "api/expression/syntax.hpp"
#include "cli/inputs/generated.hpp"
#include "cli/inputs/tensor_files.hpp"
#include "cli/repl/session.hpp"
#include "cli/tensor_text.hpp"
#include "cli/words.hpp"

namespace shapevm::cli {
namespace {

bool is_tensor_file(std::string_view word) { return !tensor_extension(unquoted(word)).empty(); }

}  // namespace

std::vector<std::string> Session::names() const {
  std::vector<std::string> all;
  for (const ValueInfo& each : debugger_.registers(frame_)) all.push_back(each.name);
  for (const std::string& name : debugger_.constants()) all.push_back(name);
  for (const DimensionValue& dimension : debugger_.dimensions(frame_)) all.push_back(dimension.name);
  return all;
}

bool Session::is_name(std::string_view text) const {
  return std::ranges::count(names(), debugger_.full_name(text)) > 0;
}

bool Session::is_part_of_name(std::string_view text) const {
  std::size_t head = find_outside(text, '[');
  if (head == std::string_view::npos || is_name(text)) return is_name(unquoted(text));
  if (!is_name(unquoted(text.substr(0, head)))) return false;
  text.remove_prefix(head);
  return text.ends_with(']') && std::ranges::none_of(std::string_view(" +-*/%@&|^<>=."), [&](char sign) {
           return find_outside(text, sign) != std::string_view::npos;
         });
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
      for (const std::string& name : current->args) show(debugger_.short_name(name), tensor_text(debugger_.get(name)));
    } else if (!options_.program) {
      refuse("'print' needs an expression");
    } else {
      for (const auto& [name, value] : debugger_.outputs()) show(name, tensor_text(value));
    }
    return;
  }
  if (!is_name(rest) && expression::assignment_sign(rest) != std::string_view::npos) return set(rest);
  const bool is_own_label = is_part_of_name(rest);
  for (const auto& [name, value] : debugger_.evaluate(rest, frame_))
    show(is_own_label ? unquoted(rest) : name, tensor_text(value));
}

/// A file or a generator, neither of which is an expression.
std::optional<Tensor> Session::outside_value(std::string_view text, const std::string& name) {
  const bool may_be_one =
      words_of(text).size() == 1 && (is_tensor_file(text) || find_outside(text, ':') != std::string_view::npos);
  if (!may_be_one || is_name(unquoted(text))) return std::nullopt;
  const std::optional<DType> dtype =
      is_name(name) ? std::optional(debugger_.inspect(name, frame_)[0].value.dtype()) : std::nullopt;
  if (!is_tensor_file(text)) return generated(text, name, dtype.value_or(DType::float32));
  require_files();
  return read_tensor(unquoted(text), name, dtype);
}

void Session::set(std::string_view rest) {
  std::size_t end = expression::assignment_sign(rest);
  if (end == std::string_view::npos) end = find_outside(rest, ' ');
  const std::string_view text = end == std::string_view::npos ? "" : trim(rest.substr(end + 1));
  if (end == 0 || text.empty()) refuse("expected NAME = VALUE ('help set' has examples)");
  const std::string_view target = rest.substr(0, end);

  std::vector<NamedTensor> results;
  if (const std::string name = unquoted(trim(target)); std::optional<Tensor> value = outside_value(text, name)) {
    if (!is_name(name) && name.find_first_of("[ ") != std::string::npos)
      refuse("a file or a generator sets a whole register: give it a name first");
    debugger_.set(name, *value, frame_);
    results.push_back({name, *value});
  } else {
    results = debugger_.evaluate(fmt::format("{}={}", target, text), frame_);
  }
  bool has_restarted = false;
  for (const auto& [name, value] : results) {
    show(name, is_call(text) ? tensor_text(value) : brief_text(value));
    const std::string full = debugger_.full_name(name);
    const bool is_outermost = frame_ + 1 >= debugger_.backtrace().size();
    if (!is_outermost || std::ranges::count(debugger_.inputs(), full, &NamedTensor::name) == 0)
      set_by_hand_.insert(full);
    has_restarted = has_restarted ||
                    (options_.mode == Debugger::Mode::lowered && std::ranges::count(debugger_.constants(), full) > 0);
  }
  if (!has_restarted) return;
  frame_ = 0;
  say("the regions were compiled again, and the run starts over", Style::notice);
  show_position();
}

void Session::display(std::string_view rest) {
  if (rest.empty()) return displays_.empty() ? say("nothing is displayed") : show_displays();
  if (expression::assignment_sign(rest) != std::string_view::npos)
    refuse("'display' takes an expression, not an assignment");
  try {
    debugger_.inspect(rest, frame_);
  } catch (const Error& error) {
    // A register that is not set yet is no mistake.
    if (error.summary().find("has no value yet") == std::string::npos && !may_be_in_other_function(rest)) throw;
  }
  displays_.emplace(++last_display_, rest);
  show_display(last_display_, rest);
}

void Session::undisplay(std::string_view rest) {
  const std::vector<std::string_view> words = words_of(rest);
  for (const std::string_view word : words) {
    if (!displays_.contains(parse_integer(word).value_or(0))) refuse("there is no display {}", quote(word));
  }
  for (const std::string_view word : words) displays_.erase(*parse_integer(word));
  if (words.empty()) displays_.clear();
}

void Session::show_display(std::int64_t number, std::string_view text) {
  try {
    const std::vector<NamedTensor> results = debugger_.inspect(text, frame_);
    for (const auto& [name, value] : results)
      show(results.size() == 1 ? text : name, tensor_text(value), fmt::format("{}: ", number));
  } catch (const Error& error) {
    say(fmt::format("{}: {}  ({})", number, printable(text), error.summary()), Style::faint);
  }
}

void Session::show_displays() {
  for (const auto& [number, text] : displays_) show_display(number, text);
}

void Session::registers(std::string_view rest) {
  std::vector<ValueInfo> held = debugger_.registers(frame_);
  const std::string wanted = unquoted(rest);
  std::erase_if(held, [&](const ValueInfo& each) {
    return each.name.find(wanted) == std::string::npos &&
           debugger_.short_name(each.name).find(wanted) == std::string::npos;
  });
  if (held.empty()) say(rest.empty() ? "no register holds a value" : "no such register holds a value");
  constexpr std::size_t widest = 48;
  std::size_t width = 0;
  for (const ValueInfo& each : held)
    width = std::max(width, std::min(printable(debugger_.short_name(each.name)).size(), widest));
  for (const ValueInfo& each : held) {
    write_(Style::name, fmt::format("{:{}}", printable(debugger_.short_name(each.name)), width));
    say("  " + brief_text(debugger_.get(each.name, frame_)));
  }
}

void Session::dimensions(std::string_view rest) {
  expect_nothing(rest);
  const std::vector<DimensionValue> all = debugger_.dimensions(frame_);
  if (all.empty()) say("no dimension has a name here");
  for (const DimensionValue& dimension : all) show(dimension.name, std::to_string(dimension.value));
}

void Session::save(std::string_view rest) {
  const std::vector<std::string_view> words = words_of(rest);
  const auto file = std::ranges::find_if(words, is_tensor_file);
  if (file == words.end()) refuse("'save' needs a file whose name ends in .npy, .npz or .safetensors");
  const std::string path = unquoted(*file);
  const std::string values(
      trim(std::string(rest).erase(static_cast<std::size_t>(file->data() - rest.data()), file->size())));

  std::vector<NamedTensor> tensors;
  if (!values.empty()) {
    tensors = debugger_.inspect(values, frame_);
    if (tensors.size() == 1 && is_part_of_name(values)) tensors[0].name = unquoted(values);
    for (NamedTensor& tensor : tensors) tensor.name = debugger_.full_name(tensor.name);
  } else if (debugger_.is_finished() && options_.program) {
    tensors = debugger_.outputs();
  } else {
    for (const ValueInfo& each : debugger_.registers(frame_)) {
      tensors.push_back({each.name, debugger_.get(each.name, frame_)});
    }
  }
  require_files();
  save_tensors(path, tensors);
  say(fmt::format("saved {} to {}", counted(tensors.size(), "tensor"), printable(path)));
}

}  // namespace shapevm::cli
