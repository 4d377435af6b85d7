#include "cli/slice.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "cli/tensor_text.hpp"
#include "cli/words.hpp"

namespace shapevm::cli {
namespace {

/// The indices chosen along one axis.
struct Range {
  std::int64_t first = 0;
  std::int64_t step = 1;
  std::int64_t count = 0;
  bool keeps_axis = true;
};

std::int64_t integer_of(std::string_view text) {
  const auto number = parse_integer(trim(text));
  if (!number) refuse("{} is not an index", quote(text));
  return *number;
}

Range range_of(std::string_view part, std::int64_t size, std::size_t axis) {
  const std::vector<std::string_view> fields = split(part, ':');
  if (fields.size() <= 1) {
    const std::int64_t index = integer_of(part);
    if (index < -size || index >= size) refuse("index {} is out of range for axis {} of size {}", index, axis, size);
    return {index < 0 ? index + size : index, 1, 1, false};
  }
  if (fields.size() > 3) refuse("{} is not a slice", quote(part));
  std::int64_t step = fields.size() == 3 && !fields[2].empty() ? integer_of(fields[2]) : 1;
  if (step == 0) refuse("a slice's step cannot be 0");
  const std::int64_t longest = std::max<std::int64_t>(size, 1);
  step = std::clamp(step, -longest, longest);
  const std::int64_t low = step > 0 ? 0 : -1;
  const std::int64_t high = low + size;
  const auto bound = [&](std::string_view field, std::int64_t otherwise) {
    if (field.empty()) return otherwise;
    const std::int64_t index = integer_of(field);
    return std::clamp(index < 0 ? index + size : index, low, high);
  };
  const std::int64_t first = bound(fields[0], step > 0 ? low : high);
  const std::int64_t end = bound(fields[1], step > 0 ? high : low);
  const std::int64_t distance = step > 0 ? end - first : first - end;
  return {first, step, distance > 0 ? (distance - 1) / std::abs(step) + 1 : 0};
}

class Selection {
 public:
  Selection(const Tensor& tensor, std::string_view subscript) : whole_(tensor.shape()) {
    const std::vector<std::string_view> parts = split(subscript, ',');
    const auto gaps = static_cast<std::size_t>(std::count(parts.begin(), parts.end(), "..."));
    if (gaps > 1) refuse("a subscript takes only one '...'");
    const std::size_t given = parts.size() - gaps;
    if (given > whole_.size()) refuse("{} indices are too many for {}", given, type_text(tensor));
    const auto take_whole_until = [&](std::size_t rank) {
      while (ranges_.size() < rank) ranges_.push_back({0, 1, whole_[ranges_.size()]});
    };
    for (std::string_view part : parts) {
      if (part == "...") {
        take_whole_until(ranges_.size() + whole_.size() - given);
      } else {
        ranges_.push_back(range_of(part, whole_[ranges_.size()], ranges_.size()));
      }
    }
    take_whole_until(whole_.size());
    for (const Range& range : ranges_) {
      if (range.keeps_axis) shape.push_back(range.count);
    }
  }

  /// Where the selection's element `index` lies in the whole tensor.
  std::int64_t source_of(std::int64_t index) const {
    std::int64_t source = 0;
    std::int64_t stride = 1;
    for (std::size_t axis = ranges_.size(); axis-- > 0; stride *= whole_[axis]) {
      const Range& range = ranges_[axis];
      source += (range.first + index % range.count * range.step) * stride;
      index /= range.count;
    }
    return source;
  }

  std::vector<std::int64_t> shape;

 private:
  Tensor::Shape whole_;
  std::vector<Range> ranges_;
};

void copy_element(Tensor& to, std::int64_t to_index, const Tensor& from, std::int64_t from_index) {
  const std::size_t size = size_of(to.dtype());
  std::memcpy(static_cast<char*>(to.mutable_data()) + to_index * size,
              static_cast<const char*>(from.data()) + from_index * size, size);
}

}  // namespace

Tensor slice(const Tensor& tensor, std::string_view subscript) {
  if (tensor.is_sequence()) {
    const Range item = range_of(subscript, std::ssize(tensor.items()), 0);
    if (item.keeps_axis) refuse("a sequence takes one index");
    return tensor.items()[item.first];
  }
  const Selection selection(tensor, subscript);
  Tensor result = Tensor::zeros(tensor.dtype(), selection.shape);
  for (std::int64_t i = 0, size = result.size(); i < size; ++i) copy_element(result, i, tensor, selection.source_of(i));
  return result;
}

Tensor with_slice(const Tensor& tensor, std::string_view subscript, const Tensor& value) {
  if (tensor.is_sequence() || value.is_sequence()) refuse("a sequence can only be set as a whole");
  const Selection selection(tensor, subscript);
  const bool repeats = value.size() == 1;
  if (value.dtype() != tensor.dtype() || !(repeats || std::ranges::equal(value.shape(), selection.shape))) {
    refuse("cannot put {} in the place of {}", type_text(value), cat({tensor.dtype(), selection.shape}));
  }
  if (tensor.size() == 0) return tensor;
  Tensor result = Tensor::copy_of(tensor.dtype(), tensor.shape(), tensor.data());
  std::int64_t count = 1;
  for (std::int64_t size : selection.shape) count *= size;
  for (std::int64_t i = 0; i < count; ++i) copy_element(result, selection.source_of(i), value, repeats ? 0 : i);
  return result;
}

}  // namespace shapevm::cli
