// Symbolic strided layouts, and how views change them.
#pragma once

#include <optional>
#include <vector>

#include "ops/definition/builder.hpp"

namespace shapevm::compiler {

/// Where a tensor's elements lie in some dense storage, counted in elements. An axis of constant size 1 has stride 0.
struct Layout {
  Dim offset;
  Dims shape;
  Dims strides;

  static Layout dense(const Dims& shape) { return {0, shape, ops::dense_strides(shape)}; }
  /// Whether both reach the same element from the same indices.
  bool walks_like(const Layout& other) const { return offset == other.offset && strides == other.strides; }
};

/// One view in a chain that starts at a stored tensor.
struct ViewStep {
  const ViewStep* previous = nullptr;
  int depth = 1;
  bool is_reshape = false;
  Dims shape;  ///< Of a reshape.
  std::vector<ops::ViewAxis> axes;
  Dims start;
};

Dims simplified(DimPool& pool, Dims dims);
Layout simplified(DimPool& pool, Layout layout);

bool all_constant(const Dims& dims);
/// Only for constants.
std::vector<std::int64_t> numbers_of(const Dims& dims);

// These take simplified layouts, and give them.

/// Row-major with no gaps, from any offset.
bool is_dense(DimPool& pool, const Layout& layout);
/// Whether it walks all of a dense tensor of this shape, in order.
bool is_whole(DimPool& pool, const Layout& layout, const Dims& stored);
/// The same elements in row-major order under another shape, if strides can express that.
std::optional<Layout> reshaped(DimPool& pool, const Layout& layout, const Dims& shape);
std::optional<Layout> viewed(DimPool& pool, const Layout& layout, const ViewStep& step);
/// The block of `layout` that has this shape and starts at these indices.
Layout placed(DimPool& pool, const Layout& layout, const Dims& shape, const Dims& start);
Layout permuted(const Layout& layout, const std::vector<int>& order);
/// The order of axes in which `layout` walks storage of `count` elements from its start to its end, if there is one.
std::optional<std::vector<int>> storage_order(DimPool& pool, const Layout& layout, Dim count);

/// The steps of the chain that ends at `last`, first to last.
std::vector<const ViewStep*> steps_of(const ViewStep* last);

}  // namespace shapevm::compiler
