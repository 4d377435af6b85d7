#include "cli/tensor_text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "core/bytes.hpp"
#include "core/half.hpp"
#include "core/json.hpp"
#include "core/text.hpp"
#include "core/tiny.hpp"

namespace shapevm::cli {
namespace {

constexpr std::int64_t most_printed_in_full = 200;
constexpr std::int64_t most_printed_of_corners = 250;
constexpr std::int64_t most_without_summary = 24;
constexpr std::int64_t most_printed_in_brief = 8;
constexpr std::size_t line_width = 100;

class Elements {
 public:
  explicit Elements(const Tensor& tensor) : tensor_(tensor), dtype_(tensor.dtype()), data_(tensor.data()) {}

  double number(std::int64_t index) const {
    switch (dtype_) {
      case DType::boolean:
        return load_at<std::uint8_t>(data_, index) != 0;
      case DType::int8:
        return load_at<std::int8_t>(data_, index);
      case DType::int16:
        return load_at<std::int16_t>(data_, index);
      case DType::int32:
        return load_at<std::int32_t>(data_, index);
      case DType::int64:
        return static_cast<double>(load_at<std::int64_t>(data_, index));
      case DType::uint8:
        return load_at<std::uint8_t>(data_, index);
      case DType::uint16:
        return load_at<std::uint16_t>(data_, index);
      case DType::uint32:
        return load_at<std::uint32_t>(data_, index);
      case DType::uint64:
        return static_cast<double>(load_at<std::uint64_t>(data_, index));
      case DType::float16:
        return from_float16(load_at<std::uint16_t>(data_, index));
      case DType::bfloat16:
        return from_bfloat16(load_at<std::uint16_t>(data_, index));
      case DType::float32:
        return load_at<float>(data_, index);
      case DType::float64:
        return load_at<double>(data_, index);
      case DType::string:
        return 0;
      default:
        return from_tiny(dtype_, load_at<std::uint8_t>(data_, index));
    }
  }

  /// Enough digits to tell the element from its neighbours in its dtype.
  std::string text(std::int64_t index) const {
    if (dtype_ == DType::string) return printable(json::quoted(tensor_.string_at(index)));
    if (dtype_ == DType::int64) return std::to_string(load_at<std::int64_t>(data_, index));
    if (dtype_ == DType::uint64) return std::to_string(load_at<std::uint64_t>(data_, index));
    const double value = number(index);
    if (dtype_ == DType::boolean) return value != 0 ? "true" : "false";
    if (std::isnan(value)) return "nan";
    if (dtype_ == DType::float32 || is_tiny_float(dtype_)) return fmt::format("{}", static_cast<float>(value));
    if (dtype_ == DType::float16 || dtype_ == DType::bfloat16) return fmt::format("{:.5g}", value);
    return fmt::format("{}", value);
  }

 private:
  const Tensor& tensor_;
  DType dtype_;
  const void* data_;
};

std::string position_text(Tensor::Shape shape, std::int64_t index) {
  std::vector<std::int64_t> position(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; index /= shape[axis]) position[axis] = index % shape[axis];
  return cat({position});
}

/// Lays out the elements of a tensor that has at least one axis and one element.
class Grid {
 public:
  Grid(const Tensor& tensor, bool one_line)
      : elements_(tensor),
        shape_(tensor.shape()),
        size_(tensor.size()),
        one_line_(one_line),
        is_text_(tensor.dtype() == DType::string) {
    for (std::int64_t size : shape_) shown_.push_back(size);
    if (size_ > most_printed_in_full) choose_corners();
  }

  std::string text() {
    // The first pass finds the widest element.
    write(0, 0, size_);
    out_.clear();
    line_start_ = 0;
    write(0, 0, size_);
    return out_;
  }

 private:
  void choose_corners() {
    std::int64_t count = 1;
    for (std::int64_t& shown : shown_) count *= shown = std::min<std::int64_t>(shown, 6);
    for (std::int64_t fewer : {2, 1}) {
      for (std::size_t axis = 0; axis + 2 < shown_.size() && count > most_printed_of_corners / 2; ++axis) {
        count /= shown_[axis];
        count *= shown_[axis] = std::min(shown_[axis], fewer);
      }
    }
  }

  void separate(std::size_t axis) {
    const std::size_t inner_axes = shape_.size() - 1 - axis;
    out_ += ',';
    if (one_line_ ||
        (inner_axes == 0 && out_.size() - line_start_ + whole_width_ + fraction_width_ + 2 <= line_width)) {
      out_ += ' ';
      return;
    }
    out_ += inner_axes >= 2 ? "\n\n" : "\n";
    line_start_ = out_.size();
    out_.append(axis + 1, ' ');
  }

  void write(std::size_t axis, std::int64_t first, std::int64_t count) {
    if (axis == shape_.size()) {
      const std::string element = elements_.text(first);
      const std::size_t whole = std::min(element.find('.'), element.size());
      whole_width_ = std::max(whole_width_, whole);
      fraction_width_ = std::max(fraction_width_, element.size() - whole);
      if (!one_line_ && !is_text_) out_.append(whole_width_ - whole, ' ');
      out_ += element;
      if (!one_line_ && !is_text_) out_.append(fraction_width_ - (element.size() - whole), ' ');
      return;
    }
    const std::int64_t size = shape_[axis];
    const std::int64_t stride = count / size;
    out_ += '[';
    for (std::int64_t i = 0; i < size; ++i) {
      if (i > 0) separate(axis);
      if (shown_[axis] < size && i == (shown_[axis] + 1) / 2) {
        out_ += "...";
        i = size - shown_[axis] / 2 - 1;
      } else {
        write(axis + 1, first + i * stride, stride);
      }
    }
    out_ += ']';
  }

  Elements elements_;
  Tensor::Shape shape_;
  std::int64_t size_;
  bool one_line_;
  bool is_text_;
  std::vector<std::int64_t> shown_;  ///< Per axis, how many indices are printed.
  std::string out_;
  /// Elements line up at their decimal points.
  std::size_t whole_width_ = 0;
  std::size_t fraction_width_ = 0;
  std::size_t line_start_ = 0;
};

std::string summary_text(const Tensor& tensor) {
  const Elements elements(tensor);
  const std::int64_t size = tensor.size();
  std::int64_t least = -1, greatest = -1, first_nan = 0, nans = 0;
  double low = 0, high = 0;
  long double sum = 0;
  for (std::int64_t i = 0; i < size; ++i) {
    const double value = elements.number(i);
    if (std::isnan(value)) {
      if (nans++ == 0) first_nan = i;
      continue;
    }
    if (least < 0 || value < low) least = i, low = value;
    if (greatest < 0 || value > high) greatest = i, high = value;
    sum += value;
  }
  if (nans == size) return fmt::format("all {} are NaN", size);
  std::string text = fmt::format("min {}, max {}, mean {:.6g}", elements.text(least), elements.text(greatest),
                                 static_cast<double>(sum / (size - nans)));
  if (is_float(tensor.dtype()) || is_tiny_float(tensor.dtype())) text += fmt::format(", {} NaN", nans);
  if (nans > 0) text += ", the first at " + position_text(tensor.shape(), first_nan);
  return text;
}

/// A line for each map, such as {"ham": 0.12, "spam": 0.88}.
std::string maps_text(const Tensor& keys, const Tensor& values) {
  const std::int64_t rows = values.shape().size() == 1 ? 1 : values.shape()[0];
  const std::int64_t columns = std::min(keys.size(), most_without_summary);
  std::string text;
  for (std::int64_t row = 0; row < std::min(rows, most_without_summary); ++row) {
    std::vector<std::string> entries;
    for (std::int64_t i = 0; i < columns; ++i)
      entries.push_back(cat({Elements(keys).text(i), ": ", Elements(values).text(row * keys.size() + i)}));
    text += cat({"\n{", join(entries), columns < keys.size() ? ", ...}" : "}"});
  }
  return rows > most_without_summary ? cat({text, "\n... and ", rows - most_without_summary, " more"}) : text;
}

}  // namespace

std::string type_text(const Tensor& tensor) {
  if (tensor.is_none()) return "none";
  if (key_dtype(tensor.kind())) return cat({type_prefix(tensor.kind()), tensor.dtype()});
  if (tensor.is_sequence()) return fmt::format("sequence of {} {}", tensor.items().size(), name_of(tensor.dtype()));
  return cat({tensor.dtype(), tensor.shape()});
}

std::string brief_text(const Tensor& tensor) {
  if (tensor.is_sequence() || tensor.size() == 0 || tensor.size() > most_printed_in_brief) return type_text(tensor);
  return type_text(tensor) + " " + (tensor.shape().empty() ? Elements(tensor).text(0) : Grid(tensor, true).text());
}

std::string tensor_text(const Tensor& tensor) {
  if (key_dtype(tensor.kind())) return type_text(tensor) + maps_text(tensor.items()[0], tensor.items()[1]);
  if (tensor.is_sequence()) {
    std::string text = type_text(tensor);
    std::size_t index = 0;
    for (const Tensor& item : tensor.items()) text += fmt::format("\nitem {}: {}", index++, tensor_text(item));
    return text;
  }
  if (tensor.size() == 0 || (tensor.shape().size() <= 1 && tensor.size() <= most_printed_in_brief)) {
    return brief_text(tensor);
  }
  std::string text = type_text(tensor) + "\n" + Grid(tensor, false).text();
  if (tensor.size() > most_without_summary && tensor.dtype() != DType::string) text += "\n" + summary_text(tensor);
  return text;
}

std::string bytes_text(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double scaled = static_cast<double>(bytes) / 1024;
  const char* unit = "KMGTPE";
  for (; scaled >= 1024; scaled /= 1024) ++unit;
  return fmt::format("{:.4g} {}iB", scaled, *unit);
}

std::optional<std::string> find_special(const Tensor& tensor, Special special) {
  if (!is_float(tensor.dtype()) && !is_tiny_float(tensor.dtype())) return std::nullopt;
  if (tensor.is_sequence()) {
    for (std::size_t i = 0; i < tensor.items().size(); ++i) {
      if (auto found = find_special(tensor.items()[i], special)) return fmt::format("[{}]{}", i, *found);
    }
    return std::nullopt;
  }
  const Elements elements(tensor);
  for (std::int64_t i = 0, size = tensor.size(); i < size; ++i) {
    const double value = elements.number(i);
    if (special == Special::nan ? std::isnan(value) : std::isinf(value)) return position_text(tensor.shape(), i);
  }
  return std::nullopt;
}

}  // namespace shapevm::cli
