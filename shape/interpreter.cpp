// Runs a shape program line by line, and writes it out as text.
#include <cstring>

#include "core/bytes.hpp"
#include "core/text.hpp"
#include "shape/node.hpp"
#include "shape/program.hpp"

namespace shapevm {
namespace {

using Operation = ShapeProgram::Operation;
using Line = ShapeProgram::Line;

std::int64_t element(const void* data, std::int64_t index, DType dtype) {
  switch (dtype) {
    case DType::boolean:
      return load_at<std::uint8_t>(data, index) != 0 ? 1 : 0;
    case DType::int8:
      return load_at<std::int8_t>(data, index);
    case DType::int16:
      return load_at<std::int16_t>(data, index);
    case DType::int32:
      return load_at<std::int32_t>(data, index);
    case DType::uint8:
      return load_at<std::uint8_t>(data, index);
    case DType::uint16:
      return load_at<std::uint16_t>(data, index);
    case DType::uint32:
      return load_at<std::uint32_t>(data, index);
    default:
      return load_at<std::int64_t>(data, index);
  }
}

// False if the result overflows.
bool divide(Operation operation, std::int64_t a, std::int64_t b, std::int64_t& result) {
  result = 0;
  if (b == 0) return true;
  if (b == -1) return operation == Operation::floor_mod || !__builtin_sub_overflow(0, a, &result);
  const std::int64_t remainder = a % b;
  const bool rounds_up = remainder != 0 && (remainder < 0) != (b < 0);
  const bool rounds_down = remainder != 0 && !rounds_up;
  result = a / b;
  if (operation == Operation::floor_div && rounds_up) --result;
  if (operation == Operation::ceil_div && rounds_down) ++result;
  if (operation == Operation::floor_mod) result = rounds_up ? remainder + b : remainder;
  return true;
}

// In the order of Operation. "$0" to "$2" stand for the operands.
constexpr std::string_view notations[] = {"input $0 axis $1",
                                          "input $0 element $1",
                                          "$0",
                                          "$0 + $1",
                                          "$0 - $1",
                                          "$0 * $1",
                                          "$0 // $1",
                                          "ceil_div($0, $1)",
                                          "$0 / $1",
                                          "$0 % $1",
                                          "min($0, $1)",
                                          "max($0, $1)",
                                          "select($0, $1, $2)",
                                          "broadcast($0, $1)",
                                          "$0 and $1",
                                          "$0 or $1",
                                          "$0 == $1",
                                          "$0 != $1",
                                          "$0 < $1",
                                          "$0 <= $1",
                                          "broadcastable($0, $1)",
                                          "total = $0",
                                          "total += $0",
                                          "total -= $0",
                                          "total",
                                          "sign(total)"};
static_assert(std::size(notations) == static_cast<std::size_t>(Operation::total_sign) + 1);

std::string text_of(const Line& line) {
  std::string text;
  if (line.target != Line::no_target) {
    text = line.operation == Operation::copy ? cat({"slot ", line.target, " = "}) : cat({"t", line.target, " = "});
  } else if (line.operation < Operation::total_start) {
    text = cat({"check ", line.failure - 1, ": "});
  }
  const std::string_view notation = notations[static_cast<std::size_t>(line.operation)];
  for (std::size_t i = 0; i < notation.size(); ++i) {
    if (notation[i] != '$') {
      text += notation[i];
      continue;
    }
    const int operand = notation[++i] - '0';
    text += cat({line.reads_slot(operand) ? "t" : "", line.operands[operand]});
  }
  return text;
}

}  // namespace

int interpret(const ShapeProgram& program, const Object* const* inputs, std::int64_t* slots) noexcept {
  Wide total = 0;
  for (const Line& line : program.lines) {
    const auto operand = [&](int i) { return line.reads_slot(i) ? slots[line.operands[i]] : line.operands[i]; };
    const std::int64_t a = operand(0);
    const std::int64_t b = operand(1);
    std::int64_t result = a;
    bool fits = true;
    switch (line.operation) {
      case Operation::axis:
        result = inputs[a]->shape[b];
        break;
      case Operation::element:
        result = element(inputs[a]->data, b, static_cast<DType>(operand(2)));
        break;
      case Operation::copy:
        break;
      case Operation::add:
        fits = !__builtin_add_overflow(a, b, &result);
        break;
      case Operation::subtract:
        fits = !__builtin_sub_overflow(a, b, &result);
        break;
      case Operation::multiply:
        fits = !__builtin_mul_overflow(a, b, &result);
        break;
      case Operation::floor_div:
      case Operation::ceil_div:
      case Operation::trunc_div:
      case Operation::floor_mod:
        fits = divide(line.operation, a, b, result);
        break;
      case Operation::min:
        result = std::min(a, b);
        break;
      case Operation::max:
        result = std::max(a, b);
        break;
      case Operation::select:
        result = a != 0 ? b : operand(2);
        break;
      case Operation::broadcast:
        result = a == 1 ? b : a;
        break;
      case Operation::both:
        result = a & b;
        break;
      case Operation::either:
        result = a | b;
        break;
      case Operation::equal:
        result = a == b;
        break;
      case Operation::not_equal:
        result = a != b;
        break;
      case Operation::less:
        result = a < b;
        break;
      case Operation::less_equal:
        result = a <= b;
        break;
      case Operation::broadcastable:
        result = a == b || a == 1 || b == 1;
        break;
      case Operation::total_start:
        total = a;
        continue;
      case Operation::total_add:
        total += a;
        continue;
      case Operation::total_subtract:
        total -= a;
        continue;
      case Operation::total_value:
        fits = fits_int64(total);
        result = static_cast<std::int64_t>(total);
        break;
      case Operation::total_sign:
        result = (total > 0) - (total < 0);
        break;
    }
    if (!fits || (line.target == Line::no_target && result == 0)) return line.failure;
    if (line.target != Line::no_target) slots[line.target] = result;
  }
  return 0;
}

std::vector<std::string> listing(const ShapeProgram& program) {
  std::vector<std::string> lines;
  lines.reserve(program.lines.size());
  for (const Line& line : program.lines) lines.push_back(text_of(line));
  return lines;
}

}  // namespace shapevm
