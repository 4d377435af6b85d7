// Operators that make strings. The size of a result depends on its text, so they run outside any region.
#include <locale.h>
#include <wctype.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "bytecode/number.hpp"
#include "core/object.hpp"
#include "core/strings.hpp"
#include "core/tensor_source.hpp"
#include "core/text.hpp"
#include "core/utf8.hpp"
#include "ops/definition/family.hpp"
#include "ops/kernels/loop/copy.hpp"
#include "ops/types/pieces.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;
using Shape = std::vector<int64_t>;

/// `write(position, text)` appends an element to an empty text.
Tensor generate(Tensor::Shape shape, const std::function<void(int64_t, std::string&)>& write) {
  Pace pace;
  std::string text;
  return make_strings(shape, [&](int64_t position) -> std::string_view {
    text.clear();
    write(position, text);
    spend_on_text(pace, text.size());
    return text;
  });
}

/// Floats have 8 digits and these names, as in ONNX Runtime.
void append_real(std::string& text, double value) {
  if (std::isfinite(value)) {
    char digits[32];
    text.append(digits, std::to_chars(digits, std::end(digits), value, std::chars_format::general, 8).ptr);
  } else {
    text += std::isnan(value) ? "NaN" : value < 0 ? "-INF" : "INF";
  }
}

Tensor to_strings(std::span<Tensor> args, const Attributes&) {
  using Kind = bytecode::Number::Kind;
  const Tensor& x = args[0];
  return generate(x.shape(), [&](int64_t position, std::string& text) {
    bytecode::Number number = bytecode::load(x, static_cast<std::size_t>(position));
    if (number.kind == Kind::real) {
      return append_real(text, x.dtype() == DType::float64 ? number.real : static_cast<float>(number.real));
    }
    if (number.kind == Kind::boolean) number.kind = Kind::integer;
    text += bytecode::to_string(number);
  });
}

/// The element of `x` that broadcasting to `shape` puts at `position`.
std::string_view broadcast_at(const Tensor& x, const Shape& shape, int64_t position) {
  int64_t source = 0, stride = 1;
  for (std::size_t back = 1; back <= x.shape().size(); ++back) {
    const int64_t size = x.shape()[x.shape().size() - back];
    source += position % size * stride;
    stride *= size;
    position /= shape[shape.size() - back];
  }
  return string_at(x.data(), source);
}

Tensor string_concat(std::span<Tensor> args, const Attributes&) {
  Shape shape(std::max(args[0].shape().size(), args[1].shape().size()), 1);
  for (const Tensor& operand : args) {
    auto joint = shape.end() - std::ssize(operand.shape());
    for (const int64_t size : operand.shape()) {
      if (*joint != size && *joint != 1 && size != 1) {
        throw Error(ErrorCode::shape, cat({"cannot broadcast ", args[0].shape(), " with ", args[1].shape()}));
      }
      if (size != 1) *joint = size;
      ++joint;
    }
  }
  make_unfilled(DType::string, shape);  // A result whose elements alone pass the memory limit is refused at once.
  return generate(shape, [&](int64_t position, std::string& text) {
    for (const Tensor& operand : args) text += broadcast_at(operand, shape, position);
  });
}

/// The C library's tables for all of Unicode, whatever locale the host has set.
locale_t unicode_locale() {
  static const locale_t locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (locale == nullptr) throw Error(ErrorCode::unsupported, "changing the case of text needs the locale C.UTF-8");
  return locale;
}

template <wint_t (*change)(wint_t, locale_t)>
Tensor change_case(std::span<Tensor> args, const Attributes&) {
  const locale_t locale = unicode_locale();
  return generate(args[0].shape(), [&](int64_t position, std::string& text) {
    for (std::string_view rest = valid_text_at(args[0], position); !rest.empty();) {
      utf8::append(text, change(*utf8::take(rest), locale));
    }
  });
}

/// As Python's str.split.
void split_text(std::string_view text, const Attributes& attrs, const PutPiece& put) {
  constexpr std::string_view spaces = " \t\n\v\f\r";
  const std::string& delimiter = attrs["delimiter"].text;
  for (int64_t splits_left = attrs["max_splits"].integer;; splits_left -= splits_left > 0 ? 1 : 0) {
    if (delimiter.empty()) {
      text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
      if (text.empty()) return;
    }
    const std::size_t end = splits_left == 0    ? std::string_view::npos
                            : delimiter.empty() ? text.find_first_of(spaces)
                                                : text.find(delimiter);
    put(text.substr(0, end));
    if (end == std::string_view::npos) return;
    text.remove_prefix(end + delimiter.size());
  }
}

Tensor string_split(std::span<Tensor> args, const Attributes& attrs) {
  return split_each(args[0], "", [&](int64_t position, const PutPiece& put) {
    split_text(string_at(args[0].data(), position), attrs, put);
  });
}

Tensor string_split_count(std::span<Tensor> args, const Attributes& attrs) {
  Tensor counts = make_unfilled(DType::int64, args[0].shape());
  Pace pace;
  for (int64_t i = 0, size = counts.size(); i < size; ++i) {
    spend_on_text(pace, 0);
    int64_t count = 0;
    split_text(string_at(args[0].data(), i), attrs, [&](std::string_view piece) {
      ++count;
      spend_on_text(pace, piece.size());
    });
    store_at(counts.mutable_data(), i, count);
  }
  return counts;
}

}  // namespace

void spend_on_text(Pace& pace, std::size_t bytes) {
  if (!pace.spend(100 + 10 * static_cast<int64_t>(bytes))) throw Error(ErrorCode::cancelled, "the run has ended");
}

std::string_view valid_text_at(const Tensor& x, int64_t position) {
  const std::string_view text = string_at(x.data(), position);
  if (utf8::is_valid(text)) return text;
  throw Error(ErrorCode::invalid_input, cat({"the string at position ", position, " is not valid UTF-8"}));
}

Tensor split_each(const Tensor& x, std::string_view padding,
                  const std::function<void(int64_t position, const PutPiece&)>& split) {
  // The list of pieces is a tensor, so that the memory limit counts it.
  constexpr int64_t words = sizeof(std::string_view) / sizeof(int64_t);
  Tensor pieces = Tensor::zeros(DType::int64, {64, words});
  Tensor starts = make_unfilled(DType::int64, Shape{x.size() + 1});
  store_at(starts.mutable_data(), 0, int64_t{0});
  int64_t count = 0, widest = 0;
  Pace pace;
  const PutPiece put = [&](std::string_view piece) {
    if (count == pieces.shape()[0]) {
      const Tensor full = std::exchange(pieces, make_unfilled(DType::int64, Shape{2 * count, words}));
      copy_run(pieces.mutable_data(), full.data(), static_cast<int64_t>(full.bytes()));
      spend_on_text(pace, full.bytes());  // Throws if the copy was cut short.
    }
    store_at(pieces.mutable_data(), count++, piece);
    spend_on_text(pace, piece.size());
  };
  const auto start = [&](int64_t position) { return load_at<int64_t>(starts.data(), position); };
  for (int64_t i = 0, size = x.size(); i < size; ++i) {
    spend_on_text(pace, string_at(x.data(), i).size());
    split(i, put);
    store_at(starts.mutable_data(), i + 1, count);
    widest = std::max(widest, count - start(i));
  }
  Shape shape(x.shape().begin(), x.shape().end());
  shape.push_back(widest);
  make_unfilled(DType::string, shape);  // Padding that passes the memory limit is refused at once.
  return make_strings(shape, [&](int64_t position) {
    spend_on_text(pace, 0);
    const int64_t row = position / widest, index = start(row) + position % widest;
    return index < start(row + 1) ? load_at<std::string_view>(pieces.data(), index) : padding;
  });
}

void add_string_operators(std::vector<Operator>& table) {
  constexpr DTypes strings = only(DType::string);
  const std::vector<OperandSpec> text{{"x", strings}};
  const std::vector<AttributeSpec> splitting{{"delimiter", Attribute::Kind::text, ""},
                                             integer_attribute("max_splits", -1)};
  table.push_back({.name = "to_string",
                   .operands = {{"x", any_dtype | tiny_dtypes}},
                   .result_type = gives(DType::string),
                   .direct = to_strings});
  table.push_back({.name = "string_concat", .operands = {{"a", strings}, {"b", strings}}, .direct = string_concat});
  table.push_back({.name = "string_lower", .operands = text, .direct = change_case<towlower_l>});
  table.push_back({.name = "string_upper", .operands = text, .direct = change_case<towupper_l>});
  table.push_back({.name = "string_split", .operands = text, .attributes = splitting, .direct = string_split});
  table.push_back({.name = "string_split_count",
                   .operands = text,
                   .attributes = splitting,
                   .result_type = gives(DType::int64),
                   .direct = string_split_count});
}

}  // namespace shapevm::ops
