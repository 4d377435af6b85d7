// What the operators that make strings share.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "ops/kernels/run_context.hpp"
#include "shapevm/tensor.hpp"

namespace shapevm::ops {

/// Counts work on `bytes` of text, and throws if the run has ended.
void spend_on_text(Pace& pace, std::size_t bytes);

/// Element `position` of `x`. Throws unless it is valid UTF-8.
std::string_view valid_text_at(const Tensor& x, std::int64_t position);

using PutPiece = std::function<void(std::string_view)>;

/// `x` with a last axis more, along which lie the pieces that `split` gives for each position, and then `padding`.
Tensor split_each(const Tensor& x, std::string_view padding,
                  const std::function<void(std::int64_t position, const PutPiece&)>& split);

}  // namespace shapevm::ops
