#include "shapevm/error.hpp"

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/text.hpp"

namespace shapevm {
namespace {

std::string location_text(const Location& location) {
  std::string text = cat({printable(location.function), ":", location.position, "  ", printable(location.text)});
  return location.name.empty() ? text : cat({text, "  (", printable(location.name), ")"});
}

std::string padded(std::string text, std::size_t width) {
  text.resize(std::max(text.size(), width), ' ');
  return text;
}

// At load, a size that depends on the inputs is not known yet, and is -1.
std::string type_text(const OperandFacts& operand) {
  std::vector<std::string> sizes;
  for (const std::int64_t size : operand.shape) sizes.push_back(size < 0 ? "?" : std::to_string(size));
  return cat({operand.dtype, "[", join(sizes), "]"});
}

std::string operand_lines(const std::vector<OperandFacts>& operands) {
  std::size_t name_width = 0;
  std::size_t type_width = 0;
  for (const OperandFacts& operand : operands) {
    name_width = std::max(name_width, printable(operand.name).size());
    type_width = std::max(type_width, type_text(operand).size());
  }
  std::string text;
  for (const OperandFacts& operand : operands) {
    std::vector<std::string> notes;
    for (const Clash& clash : operand.clashes) {
      notes.push_back(cat({clash.is_element ? "element " : "axis ", clash.index, " is ", clash.value,
                           clash.origin.empty() ? "" : ", from ", printable(clash.origin)}));
    }
    const std::string type = type_text(operand);
    text += cat({"\n    ", padded(printable(operand.name), name_width + 2),
                 notes.empty() ? type : padded(type, type_width + 3), join(notes, "; ")});
  }
  return text;
}

std::string report(const std::string& summary, const ErrorDetails& details) {
  constexpr std::size_t shown_callers = 10;
  std::string text = summary;
  if (!details.stack.empty()) text += "\n  at " + location_text(details.stack.front());
  text += operand_lines(details.operands);
  for (std::size_t i = 1; i < details.stack.size(); ++i) {
    if (i > shown_callers) return cat({text, "\n  and ", details.stack.size() - i, " more callers"});
    text += "\n  called from " + location_text(details.stack[i]);
  }
  return text;
}

}  // namespace

struct Error::State {
  ErrorCode code;
  std::string text;
  std::string summary;
  ErrorDetails details;
  std::atomic<int> references{1};
};

Error::Error(ErrorCode code, std::string summary) : Error(code, std::move(summary), {}) {}

Error::Error(ErrorCode code, std::string summary, ErrorDetails details)
    : state_(new State{code, report(summary, details), std::move(summary), std::move(details)}) {}

Error::Error(const Error& other) noexcept : std::exception(other), state_(other.state_) { ++state_->references; }

Error& Error::operator=(const Error& other) noexcept {
  Error copy(other);
  std::swap(state_, copy.state_);
  return *this;
}

Error::~Error() {
  if (--state_->references == 0) delete state_;
}

ErrorCode Error::code() const noexcept { return state_->code; }
const std::string& Error::summary() const noexcept { return state_->summary; }
const ErrorDetails& Error::details() const noexcept { return state_->details; }
const char* Error::what() const noexcept { return state_->text.c_str(); }

}  // namespace shapevm
