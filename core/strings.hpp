// How tensors hold strings.
//
// An element points at a record: a length and then that many bytes. Null is the empty string. A tensor from
// Tensor::strings or Tensor::copy_of has its records behind its elements, in one allocation. Kernels move elements as
// they move any 8 bytes, so inside a run an element may point into another tensor: an input, a constant, or the result
// of a string operator, which the machine keeps while a register may refer to it. Outputs get records of their own.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "core/bytes.hpp"
#include "shapevm/tensor.hpp"

namespace shapevm {

inline std::string_view string_at(const void* elements, std::int64_t position) {
  const char* record = load_at<const char*>(elements, position);
  if (record == nullptr) return "";
  return {record + sizeof(std::size_t), load_at<std::size_t>(record)};
}

/// `text_at(position)` is asked twice for each element, and its answer must last only until the next call.
Tensor make_strings(Tensor::Shape shape, const std::function<std::string_view(std::int64_t)>& text_at);

}  // namespace shapevm
