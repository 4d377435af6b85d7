#include "compiler/rewrite/quantized.hpp"

#include <algorithm>
#include <cmath>

#include "ops/kernels/product/quantize.hpp"

namespace shapevm::compiler {
namespace {

using ops::Value;
using std::int64_t;
using Positions = std::vector<int64_t>;

constexpr int deepest = 12;
constexpr int64_t longest_side = 1 << 22;

bool is_map(const Node& node, Primitive primitive) {
  return node.kind == Node::Kind::map && node.primitive == primitive;
}

/// A matrix in a node's storage. Element (k, n) lies at rows[k] + columns[n], and columns[0] is 0.
struct Walk {
  const Node* node;
  Positions rows;
  Positions columns;
};

/// The same elements of argument `index`, for a node that works element by element. Nothing if the positions there are
/// no such sum.
std::optional<Walk> into_argument(Walk walk, std::size_t index) {
  const Node& node = *walk.node;
  const Layout& layout = node.args[index]->layout;
  if (!all_constant(node.shape) || !all_constant(layout.strides) || !layout.offset.is_constant()) return std::nullopt;
  walk.node = node.args[index]->node;
  if (layout.strides == ops::dense_strides(node.shape)) {
    for (int64_t& row : walk.rows) row += layout.offset.value();
    return walk;
  }
  const Positions sizes = numbers_of(node.shape);
  const Positions strides = numbers_of(layout.strides);
  // Moving along a row and along a column must never change the same index.
  std::uint32_t moved[2] = {};
  Positions origin(sizes.size());
  const auto locate = [&](int64_t position, std::uint32_t* axes) {
    int64_t found = layout.offset.value();
    for (std::size_t axis = sizes.size(); axis-- > 0; position /= sizes[axis]) {
      const int64_t at = position % sizes[axis];
      found += at * strides[axis];
      if (axes == nullptr) origin[axis] = at;
      if (axes != nullptr && at != origin[axis]) *axes |= 1U << axis;
    }
    return found;
  };
  const int64_t first = walk.rows[0];
  const int64_t start = locate(first, nullptr);
  for (int64_t& row : walk.rows) row = locate(row, moved);
  for (int64_t& column : walk.columns) column = locate(first + column, moved + 1) - start;
  return (moved[0] & moved[1]) == 0 ? std::optional(std::move(walk)) : std::nullopt;
}

/// Whether `dtype` holds every value of the part.
bool holds(DType dtype, const ops::WeightPart& part) {
  if (is_float(part.dtype)) return dtype == DType::float32 || dtype == part.dtype;
  if (is_float(dtype)) return part.bits() <= 8;
  if (!is_integer(dtype) && !is_tiny_integer(dtype)) return false;
  const bool has_sign = family_of(dtype) == DTypeFamily::signed_integer || family_of(dtype) == DTypeFamily::tiny_signed;
  const int bits = traits_of(dtype).bits;
  return is_unsigned(part.dtype) ? bits >= part.bits() + (has_sign ? 1 : 0) : has_sign && bits >= part.bits();
}

/// Elements of a constant that reach a node unchanged. `part` has no strides yet.
struct Source {
  ops::WeightPart part;
  Walk walk;
};

std::optional<Source> source_of(std::optional<Walk> walk, int depth = 0) {
  if (!walk || depth == deepest) return std::nullopt;
  const Node& node = *walk->node;
  if (node.kind == Node::Kind::copy || is_map(node, Primitive::cast)) {
    std::optional<Source> source = source_of(into_argument(std::move(*walk), 0), depth + 1);
    return source && holds(node.dtype, source->part) ? source : std::nullopt;
  }
  if (const auto* unpack = producer_as<ops::UnpackBits>(node)) {
    const Edge& bytes = *node.producer->args[0];
    if (!bytes.node->tensor || !bytes.layout.offset.is_constant()) return std::nullopt;
    for (int64_t& row : walk->rows) row += bytes.layout.offset.value() * (8 / unpack->bits);
    return Source{{bytes.node->tensor, node.dtype, unpack->bits}, std::move(*walk)};
  }
  if (!node.tensor) return std::nullopt;
  if (is_tiny_integer(node.dtype)) {  // Each is the first field of its byte.
    const int bits = traits_of(node.dtype).bits;
    for (Positions* positions : {&walk->rows, &walk->columns}) {
      for (int64_t& position : *positions) position *= 8 / bits;
    }
    const DType dtype = family_of(node.dtype) == DTypeFamily::tiny_signed ? DType::int8 : DType::uint8;
    return Source{{node.tensor, dtype, bits}, std::move(*walk)};
  }
  const bool is_readable = (is_float(node.dtype) || is_integer(node.dtype)) && size_of(node.dtype) <= 4;
  return is_readable ? std::optional(Source{{node.tensor, node.dtype}, std::move(*walk)}) : std::nullopt;
}

/// The step of positions that change evenly after each `run` of them.
std::optional<int64_t> stride_of(const Positions& positions, int64_t run) {
  const int64_t stride = std::ssize(positions) > run ? positions[run] - positions[0] : 0;
  for (int64_t i = 0, expected = positions[0]; i < std::ssize(positions); expected += stride) {
    for (const int64_t end = std::min(i + run, std::ssize(positions)); i < end; ++i) {
      if (positions[i] != expected) return std::nullopt;
    }
  }
  return stride;
}

/// Gives false if strides cannot express the source.
bool settle(const std::optional<Source>& source, int64_t block, ops::WeightPart& part) {
  if (!source) return true;
  const std::optional<int64_t> row_stride = stride_of(source->walk.rows, block);
  const std::optional<int64_t> column_stride = stride_of(source->walk.columns, 1);
  if (!row_stride || !column_stride) return false;
  part = source->part;
  part.offset = source->walk.rows[0];
  part.row_stride = *row_stride;
  part.column_stride = *column_stride;
  return true;
}

struct Sources {
  std::optional<Source> values;
  std::optional<Source> zeros;
  std::optional<Source> scales;
};

/// `values` is empty unless the walk is such a formula. Only the outermost step `may_scale`.
Sources sources_of(std::optional<Walk> walk, bool may_scale, int depth = 0) {
  if (!walk || depth == deepest) return {};
  const Node& node = *walk->node;
  if (std::optional<Source> source = source_of(walk)) return {std::move(source)};
  // These hold the difference of two bytes.
  const bool is_wide = node.dtype == DType::float32 || node.dtype == DType::int32 || node.dtype == DType::int16;
  if (!is_wide) return {};
  if (node.kind == Node::Kind::copy) return sources_of(into_argument(std::move(*walk), 0), may_scale, depth + 1);
  if (is_map(node, Primitive::cast) && is_integer(node.args[0]->dtype)) {
    Sources found = sources_of(into_argument(std::move(*walk), 0), false, depth + 1);
    return found.zeros && found.zeros->part.bits() <= 8 ? found : Sources();
  }
  if (is_map(node, Primitive::sub)) {
    Sources found{source_of(into_argument(*walk, 0)), source_of(into_argument(*walk, 1))};
    return found.values && found.zeros && found.values->part.bits() <= 8 ? found : Sources();
  }
  for (std::size_t side = 0; side < 2 && may_scale && node.dtype == DType::float32 && is_map(node, Primitive::mul);
       ++side) {
    Sources found = sources_of(into_argument(*walk, side), false, depth + 1);
    if (!found.values || found.values->part.bits() > 8) continue;
    found.scales = source_of(into_argument(*walk, 1 - side));
    if (found.scales) return found;
  }
  return {};
}

bool depends_on_constants(const Node& node, int depth = 0) {
  if (node.tensor) return true;
  const std::vector<const Edge*>& args = node.producer != nullptr ? node.producer->args : node.args;
  return depth < deepest && !args.empty() && args.size() <= 2 &&
         std::all_of(args.begin(), args.end(),
                     [&](const Edge* arg) { return depends_on_constants(*arg->node, depth + 1); });
}

bool is_fixed_along_rows(Value x) { return edge_of(x)->layout.strides.back() == 0; }

}  // namespace

std::optional<ops::Weight> as_weight(const Edge& b) {
  const Layout& layout = b.layout;
  const std::size_t rank = layout.shape.size();
  const Dims sizes(layout.shape.end() - 2, layout.shape.end());
  if (b.node->tensor || !all_constant(sizes) || !all_constant(layout.strides) || !layout.offset.is_constant() ||
      !all_constant(b.node->shape) || !depends_on_constants(*b.node) ||
      std::any_of(layout.strides.begin(), layout.strides.end() - 2, [](Dim stride) { return stride != 0; })) {
    return std::nullopt;
  }
  ops::Weight weight{sizes[0].value(), sizes[1].value(), sizes[0].value()};
  if (std::min(weight.depth, weight.columns) == 0 || std::max(weight.depth, weight.columns) > longest_side) {
    return std::nullopt;
  }
  Walk walk{b.node, Positions(weight.depth), Positions(weight.columns)};
  for (int64_t k = 0; k < weight.depth; ++k)
    walk.rows[k] = layout.offset.value() + k * layout.strides[rank - 2].value();
  for (int64_t n = 0; n < weight.columns; ++n) walk.columns[n] = n * layout.strides[rank - 1].value();
  const Sources sources = sources_of(std::move(walk), true);
  if (!sources.values || sources.values->part.bits() >= 32) return std::nullopt;
  if (sources.values->part.bits() == 16 && !is_float(sources.values->part.dtype)) return std::nullopt;
  // A broadcast matrix would be far larger than its source.
  const ops::WeightPart& values = sources.values->part;
  if (weight.depth * weight.columns * values.bits() > 8 * static_cast<int64_t>(values.tensor.bytes()))
    return std::nullopt;
  for (const std::optional<Source>* source : {&sources.zeros, &sources.scales}) {
    if (!*source) continue;
    const Positions& rows = (*source)->walk.rows;
    const auto next = std::find_if(rows.begin(), rows.end(), [&](int64_t row) { return row != rows[0]; });
    weight.block = std::min<int64_t>(weight.block, next - rows.begin());
  }
  const bool is_regular = settle(sources.values, 1, weight.values) &&
                          settle(sources.zeros, weight.block, weight.zeros) &&
                          settle(sources.scales, weight.block, weight.scales);
  return is_regular ? std::optional(std::move(weight)) : std::nullopt;
}

Value column_values(Graph& graph, const ops::Weight& weight, const ops::WeightPart& part) {
  const Value all = graph.reshape(graph.constant(part.tensor), {part.tensor.size()});
  return graph.slice(all, 0, part.offset, weight.columns, part.column_stride);
}

Value before_cast(Graph& graph, Value x, DType dtype) {
  const Node& node = *edge_of(x)->node;
  return is_map(node, Primitive::cast) && node.args[0]->dtype == dtype ? graph.seen_as(node.args[0], *edge_of(x))
                                                                       : nullptr;
}

std::optional<Dequantized> as_dequantized(Graph& graph, Value x) {
  const auto argument = [&](Value of, std::size_t index) {
    return graph.seen_as(edge_of(of)->node->args[index], *edge_of(of));
  };
  const auto bytes_of = [&](Value of) {
    const Value bytes = before_cast(graph, of, DType::uint8);
    return bytes != nullptr ? bytes : before_cast(graph, of, DType::int8);
  };
  Dequantized found{};
  if (x->dtype == DType::float32 && is_map(*edge_of(x)->node, Primitive::mul)) {
    const Value sides[] = {argument(x, 0), argument(x, 1)};
    const int scale = is_fixed_along_rows(sides[1]) ? 1 : 0;
    found.scale = sides[scale];
    x = sides[1 - scale];
  }
  if (is_map(*edge_of(x)->node, Primitive::sub)) {
    found.zero = argument(x, 1);
    x = argument(x, 0);
  }
  found.values = bytes_of(x);
  if (found.values == nullptr || (found.scale != nullptr && !is_fixed_along_rows(found.scale))) return std::nullopt;
  if (found.zero == nullptr) return found;
  const std::optional<double> zero = graph.known_scalar(found.zero);
  const bool is_whole = x->dtype == DType::int32 || bytes_of(found.zero) != nullptr ||
                        (zero && std::abs(*zero) <= 255 && *zero == std::floor(*zero));
  return is_whole && is_fixed_along_rows(found.zero) ? std::optional(found) : std::nullopt;
}

}  // namespace shapevm::compiler
