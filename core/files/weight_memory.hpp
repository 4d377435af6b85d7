// How a loaded program owns its weights, with one copy of each.
//
// While a program loads, its weights are views of mapped files, and packing reads them there. `own_weights` then puts
// private memory at the same addresses. A weight whose packed form can restore it gets none: it is absent until
// something borrows or keeps it. For any tensor that was not given to `track_weights`, these functions do nothing.
#pragma once

#include <functional>
#include <span>

#include "shapevm/tensor.hpp"

namespace shapevm {

/// Comes before compilation.
void track_weights(std::span<const Tensor> weights);

/// Ends the dependence on the files. Throws ErrorCode::io if one has been written to since it was mapped.
/// Nothing else may use the weights meanwhile.
void own_weights(std::span<const Tensor> weights);

/// `restore` writes all the bytes of `weight` again, so they need not stay. It must not hold the weight itself.
void offer_restorer(const Tensor& weight, std::function<void(void* bytes)> restore);

/// The same tensor, whose elements can be read for as long as the result lives.
[[nodiscard]] Tensor borrow_weight(const Tensor& weight);

/// Its elements can be read from now on.
void keep_weight(const Tensor& weight);

}  // namespace shapevm
