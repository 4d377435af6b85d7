// NumPy-style subscripts, as `print` and `set` take them: integers, slices and one "...".
#pragma once

#include <string_view>

#include "shapevm/tensor.hpp"

namespace shapevm::cli {

/// A copy of the elements that `subscript`, the text between the brackets, selects. Of a sequence, one item.
Tensor slice(const Tensor& tensor, std::string_view subscript);

/// A copy of `tensor` with the selected elements replaced by `value`, which has their shape or one element.
Tensor with_slice(const Tensor& tensor, std::string_view subscript, const Tensor& value);

}  // namespace shapevm::cli
