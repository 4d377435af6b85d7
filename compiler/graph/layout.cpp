#include "compiler/graph/layout.hpp"

#include <algorithm>

namespace shapevm::compiler {
namespace {

/// Neighbouring axes that one stride walks.
struct Run {
  Dim size;
  Dim stride;
};

bool is_empty(const Dims& shape) { return std::find(shape.begin(), shape.end(), Dim(0)) != shape.end(); }

/// Innermost first.
std::vector<Run> runs_of(DimPool& pool, const Layout& layout) {
  std::vector<Run> runs;
  for (std::size_t axis = layout.shape.size(); axis-- > 0;) {
    if (layout.shape[axis] == 1) continue;
    if (!runs.empty() && pool.simplify(runs.back().size * runs.back().stride) == layout.strides[axis]) {
      runs.back().size = pool.simplify(runs.back().size * layout.shape[axis]);
    } else {
      runs.push_back({layout.shape[axis], layout.strides[axis]});
    }
  }
  return runs;
}

}  // namespace

Dims simplified(DimPool& pool, Dims dims) {
  for (Dim& dim : dims) {
    if (!dim.is_constant()) dim = pool.simplify(dim);
  }
  return dims;
}

Layout simplified(DimPool& pool, Layout layout) {
  layout = {pool.simplify(layout.offset), simplified(pool, std::move(layout.shape)),
            simplified(pool, std::move(layout.strides))};
  for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.shape[axis] == 1) layout.strides[axis] = 0;
  }
  return layout;
}

bool all_constant(const Dims& dims) {
  return std::all_of(dims.begin(), dims.end(), [](Dim dim) { return dim.is_constant(); });
}

std::vector<std::int64_t> numbers_of(const Dims& dims) {
  std::vector<std::int64_t> numbers;
  numbers.reserve(dims.size());
  for (const Dim dim : dims) numbers.push_back(dim.value());
  return numbers;
}

bool is_dense(DimPool& pool, const Layout& layout) {
  if (is_empty(layout.shape)) return true;
  const std::vector<Run> runs = runs_of(pool, layout);
  return runs.empty() || (runs.size() == 1 && runs[0].stride == 1);
}

bool is_whole(DimPool& pool, const Layout& layout, const Dims& stored) {
  return layout.offset == 0 && is_dense(pool, layout) &&
         (layout.shape == stored || pool.simplify(product(layout.shape)) == pool.simplify(product(stored)));
}

std::optional<Layout> reshaped(DimPool& pool, const Layout& layout, const Dims& shape) {
  Layout result{layout.offset, simplified(pool, shape), Dims(shape.size())};
  if (result.shape == layout.shape) return layout;
  // Any strides describe no elements.
  const bool empty = is_empty(layout.shape) || is_empty(result.shape);
  const std::vector<Run> runs = empty ? std::vector<Run>{{0, 1}} : runs_of(pool, layout);
  std::size_t axis = shape.size();
  for (const Run& run : runs) {
    // The element counts are equal, so the outermost run takes whatever axes remain.
    const bool outermost = &run == &runs.back();
    Dim covered = 1;
    while (axis > 0 && (outermost || covered != run.size)) {
      result.strides[--axis] = run.stride * covered;
      if (axis > 0 || !outermost) covered = pool.simplify(covered * result.shape[axis]);
    }
    if (!outermost && covered != run.size) return std::nullopt;
  }
  return simplified(pool, std::move(result));
}

std::optional<Layout> viewed(DimPool& pool, const Layout& layout, const ViewStep& step) {
  if (step.is_reshape) return reshaped(pool, layout, step.shape);
  Layout result{layout.offset, {}, {}};
  for (std::size_t axis = 0; axis < step.start.size(); ++axis) {
    result.offset = result.offset + step.start[axis] * layout.strides[axis];
  }
  for (const ops::ViewAxis& axis : step.axes) {
    result.shape.push_back(axis.size);
    result.strides.push_back(axis.source < 0 ? 0 : axis.step * layout.strides[axis.source]);
  }
  return simplified(pool, std::move(result));
}

Layout placed(DimPool& pool, const Layout& layout, const Dims& shape, const Dims& start) {
  ViewStep step{nullptr, 1, false, {}, {}, start};
  for (const Dim size : shape) step.axes.push_back({size, static_cast<int>(step.axes.size())});
  return *viewed(pool, layout, step);
}

Layout permuted(const Layout& layout, const std::vector<int>& order) {
  Layout result{layout.offset, {}, {}};
  for (const int axis : order) {
    result.shape.push_back(layout.shape[axis]);
    result.strides.push_back(layout.strides[axis]);
  }
  return result;
}

std::optional<std::vector<int>> storage_order(DimPool& pool, const Layout& layout, Dim count) {
  std::vector<int> left;
  for (int axis = 0; axis < static_cast<int>(layout.shape.size()); ++axis) {
    if (layout.shape[axis] != 1) left.push_back(axis);
  }
  std::vector<int> order;
  Dim covered = 1;
  while (!left.empty()) {
    const auto next = std::find_if(left.begin(), left.end(), [&](int axis) { return layout.strides[axis] == covered; });
    if (next == left.end()) return std::nullopt;
    covered = pool.simplify(covered * layout.shape[*next]);
    order.insert(order.begin(), *next);
    left.erase(next);
  }
  if (layout.offset != 0 || covered != pool.simplify(count)) return std::nullopt;
  return order;
}

std::vector<const ViewStep*> steps_of(const ViewStep* last) {
  std::vector<const ViewStep*> steps(last != nullptr ? last->depth : 0);
  for (; last != nullptr; last = last->previous) steps[last->depth - 1] = last;
  return steps;
}

}  // namespace shapevm::compiler
