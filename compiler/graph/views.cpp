// Views: they change an edge's layout, and add a node only where strides cannot express a reshape.
#include "compiler/graph/graph.hpp"

namespace shapevm::compiler {

using ops::rank_of;
using ops::Value;

Value Graph::refreshed(Value x) {
  if (x == nullptr) return x;
  const Edge* edge = edge_of(x);
  const auto current = [&](const Dims& dims) {
    for (const Dim dim : dims) {
      if (!dim.is_constant() && pool_.simplify(dim) != dim) return false;
    }
    return true;
  };
  const Dim offset = edge->layout.offset;
  if (current(edge->shape) && current(edge->layout.strides) && pool_.simplify(offset) == offset) return x;
  Edge& fresh = edges_.emplace_back(*edge);
  fresh.layout = simplified(pool_, edge->layout);
  fresh.shape = fresh.layout.shape;
  return &fresh;
}

Value Graph::with_step(Value x, ViewStep step, Layout layout) {
  const Edge* edge = edge_of(x);
  if (layout.shape == edge->shape && layout.walks_like(edge->layout)) return x;
  // A view that undoes the earlier ones leaves none, so that chains stay short where a storage order is kept.
  if (edge->view != nullptr && layout.shape == edge->node->shape && is_whole(pool_, layout, layout.shape)) {
    return &edges_.emplace_back(Edge{{x->dtype, layout.shape}, edge->node, nullptr, std::move(layout)});
  }
  step.previous = edge->view;
  if (step.is_reshape && step.previous != nullptr && step.previous->is_reshape) step.previous = step.previous->previous;
  // Views that together only regroup the axes of the whole node are one reshape.
  if (step.previous != nullptr && is_whole(pool_, layout, edge->node->shape)) {
    step = {nullptr, 1, true, layout.shape, {}, {}};
  }
  step.depth = step.previous != nullptr ? step.previous->depth + 1 : 1;
  const ViewStep* last = &steps_.emplace_back(std::move(step));
  return &edges_.emplace_back(Edge{{x->dtype, layout.shape}, edge->node, last, std::move(layout)});
}

Value Graph::view(Value x, const std::vector<ops::ViewAxis>& axes, const Dims& start) {
  x = refreshed(x);
  ViewStep step{nullptr, 1, false, {}, axes, start};
  Layout layout = *viewed(pool_, edge_of(x)->layout, step);
  return with_step(x, std::move(step), std::move(layout));
}

Value Graph::reshape(Value x, const Dims& shape) {
  x = refreshed(x);
  std::optional<Layout> layout = reshaped(pool_, edge_of(x)->layout, shape);
  if (!layout) {
    x = copy(x);
    layout = simplified(pool_, Layout::dense(shape));
  }
  return with_step(x, {nullptr, 1, true, shape, {}, {}}, std::move(*layout));
}

Value Graph::copy(Value x) {
  if (const std::optional<Dims> elements = known_values(x)) return from_dims(*elements, x->shape, x->dtype);
  return whole(add_node(Node::Kind::copy, x->dtype, x->shape, {x}));
}

Value Graph::dense(Value x) {
  x = refreshed(x);
  return is_dense(pool_, edge_of(x)->layout) ? x : copy(x);
}

Value Graph::broadcast_to(Value x, const Dims& shape) {
  const auto rank = static_cast<int>(shape.size());
  require(rank_of(x) <= rank ? 1 : 0, "cannot broadcast a tensor of rank {} to rank {}", {rank_of(x), rank});
  for (int back = 1; back <= rank_of(x); ++back) {
    const Dim size = x->shape[rank_of(x) - back];
    const Dim wanted = shape[rank - back];
    if (pool_.simplify(size) == 1) continue;
    if (options_.speculate && (expect(equal(size, wanted)) || expect(equal(size, 1)))) continue;
    require(either(equal(size, wanted), equal(size, 1)), "cannot broadcast axis {}: {} against {}",
            {-back, size, wanted}, -back);
  }
  return expand(x, shape);
}

Value Graph::expand(Value x, const Dims& shape) {
  if (x->shape == shape) return x;
  const int added = static_cast<int>(shape.size()) - rank_of(x);
  std::vector<ops::ViewAxis> axes;
  for (int axis = 0; axis < static_cast<int>(shape.size()); ++axis) {
    const Dim size = axis < added ? 1 : pool_.simplify(x->shape[axis - added]);
    if (size == 1) {
      axes.push_back({shape[axis]});
    } else {
      const bool same = pool_.simplify(equal(size, shape[axis])) == 1;
      axes.push_back({shape[axis], axis - added, same ? 1 : not_equal(size, 1)});
    }
  }
  return view(x, axes);
}

}  // namespace shapevm::compiler
