// einsum, as transposes and one matmul for each operand after the first.
#include <algorithm>
#include <map>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "ops/definition/family.hpp"
#include "shapevm/error.hpp"

namespace shapevm::ops {
namespace {

/// One for each axis: a letter, or for the axes under "...", -1 for the last of them, -2 for the one before, and so on.
using Labels = std::vector<int>;

bool has(const Labels& labels, int label) { return std::ranges::find(labels, label) != labels.end(); }

Labels operator+(Labels a, const Labels& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// Those of `labels` that are, or are not, among `others`.
Labels filter(Labels labels, const Labels& others, bool among) {
  std::erase_if(labels, [&](int label) { return has(others, label) != among; });
  return labels;
}

struct Term {
  Labels before, after;  ///< The letters on each side of "...".
  bool has_ellipsis = false;

  int letters() const { return static_cast<int>(before.size() + after.size()); }
  Labels labels(int ellipsis_rank) const {
    Labels middle;
    for (int label = -ellipsis_rank; has_ellipsis && label < 0; ++label) middle.push_back(label);
    return before + middle + after;
  }
};

struct Equation {
  std::vector<Term> inputs;
  Term output;
};

Equation parse(const std::string& written, std::size_t operand_count) {
  const auto refuse = [&](std::string_view fault) {
    throw Error(ErrorCode::invalid_program, cat({"the equation ", quote(written), " ", fault}));
  };
  std::string text = written;
  std::erase(text, ' ');
  Equation equation{{Term()}, {}};
  Term* term = &equation.inputs.back();
  std::map<int, int> uses;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const bool in_output = term == &equation.output;
    const char c = text[at];
    if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z')) {
      if (in_output && (!uses.contains(c) || has(term->labels(0), c)))
        refuse("has an output letter that is new or repeated");
      ++uses[c];
      (term->has_ellipsis ? term->after : term->before).push_back(c);
    } else if (text.compare(at, 3, "...") == 0 && !term->has_ellipsis) {
      term->has_ellipsis = true;
      at += 2;
    } else if (text.compare(at, 2, "->") == 0 && !in_output) {
      term = &equation.output;
      ++at;
    } else if (c == ',' && !in_output) {
      term = &equation.inputs.emplace_back();
    } else {
      refuse(cat({"has a stray ", quote(text.substr(at, 1))}));
    }
  }
  if (equation.inputs.size() != operand_count)
    refuse(cat({"is for ", equation.inputs.size(), " operands, not ", operand_count}));
  if (term != &equation.output) {
    equation.output.has_ellipsis = true;
    for (const auto& [letter, count] : uses) {
      if (count == 1) equation.output.after.push_back(letter);
    }
  }
  return equation;
}

Value apply(Builder& builder, std::string_view name, Values args, const Attributes& attrs = {}) {
  const Operator& op = *find_operator(name);
  return op.define(builder, {std::move(args), complete_attributes(op, attrs)})[0];
}

/// A tensor whose axes go by labels.
struct Factor {
  Value value;
  Labels labels;

  int axis(int label) const { return static_cast<int>(std::ranges::find(labels, label) - labels.begin()); }
  Dims sizes(const Labels& wanted) const {
    Dims dims;
    for (const int label : wanted) dims.push_back(value->shape[axis(label)]);
    return dims;
  }
  /// The axes in the order of `wanted`, with size 1 for a label that this factor lacks.
  Value arranged(Builder& builder, const Labels& wanted) const {
    std::vector<ViewAxis> axes;
    for (const int label : wanted) {
      axes.push_back(has(labels, label) ? ViewAxis{value->shape[axis(label)], axis(label)} : ViewAxis{1});
    }
    return builder.view(value, axes);
  }
};

/// Where two axes have one label, keeps their diagonal.
Factor without_repeats(Builder& builder, Factor factor) {
  for (int second = static_cast<int>(factor.labels.size()) - 1; second > 0; --second) {
    const int label = factor.labels[second], first = factor.axis(label);
    if (first == second) continue;
    const Dim size = factor.value->shape[first], other = factor.value->shape[second];
    builder.require(equal(size, other), "two axes with one letter have the sizes {} and {}", {size, other}, second);
    std::vector<int> order{first, second};
    Factor diagonal{nullptr, {label}};
    Dims shape{size * size};
    for (int axis = 0; axis < rank_of(factor.value); ++axis) {
      if (axis == first || axis == second) continue;
      order.push_back(axis);
      diagonal.labels.push_back(factor.labels[axis]);
      shape.push_back(factor.value->shape[axis]);
    }
    diagonal.value =
        builder.slice(builder.reshape(builder.transpose(factor.value, order), shape), 0, 0, size, size + 1);
    return without_repeats(builder, std::move(diagonal));
  }
  return factor;
}

/// Sums over the axes whose labels are not `needed`.
Factor summed(Builder& builder, const Factor& factor, const Labels& needed) {
  Dims axes;
  for (const int label : filter(factor.labels, needed, false)) axes.emplace_back(factor.axis(label));
  if (axes.empty()) return factor;
  return {apply(builder, "reduce_sum", {factor.value, builder.from_dims(axes, {std::ssize(axes)})}),
          filter(factor.labels, needed, true)};
}

/// The product, summed over the shared labels that are not `needed`.
Factor contract(Builder& builder, const Factor& a, const Factor& b, const Labels& needed) {
  const Labels shared = filter(a.labels, b.labels, true);
  const Labels batch = filter(shared, needed, true), inner = filter(shared, needed, false);
  const Labels rows = filter(a.labels, shared, false), columns = filter(b.labels, shared, false);
  const Labels labels = batch + rows + columns;
  builder.require(labels.size() <= limits::rank ? 1 : 0, "einsum passes the rank limit of {}", {limits::rank});
  if (inner.empty())
    return {builder.map(Primitive::mul, {a.arranged(builder, labels), b.arranged(builder, labels)}), labels};

  const Dims inner_sizes = builder.broadcast_shapes(a.sizes(inner), b.sizes(inner));
  const auto matrices = [&](const Factor& factor, const Labels& outer) {
    Dims full = factor.sizes(batch + outer), flat = factor.sizes(batch);
    full.insert(full.end(), inner_sizes.begin(), inner_sizes.end());
    flat.insert(flat.end(), {product(factor.sizes(outer)), product(inner_sizes)});
    return builder.reshape(builder.broadcast_to(factor.arranged(builder, batch + outer + inner), full), flat);
  };
  const Value left = matrices(a, rows);
  const Value result = apply(builder, "matmul", {left, matrices(b, columns)}, {{{"transpose_b", true}}});
  Dims shape(result->shape.begin(), result->shape.end() - 2);
  for (const Dims& sizes : {a.sizes(rows), b.sizes(columns)}) shape.insert(shape.end(), sizes.begin(), sizes.end());
  return {builder.reshape(result, shape), labels};
}

Values define_einsum(Builder& builder, const Call& call) {
  const Equation equation = parse(call.attrs["equation"].text, call.args.size());
  std::vector<Factor> factors;
  std::map<int, std::size_t> last_factor;
  int ellipsis_rank = 0;
  for (const Term& term : equation.inputs) {
    const Value operand = call.args[factors.size()];
    const int spare = rank_of(operand) - term.letters();
    builder.require(spare == 0 || (spare > 0 && term.has_ellipsis) ? 1 : 0, "operand {} has rank {}, but {} letters",
                    {std::ssize(factors), rank_of(operand), term.letters()});
    ellipsis_rank = std::max(ellipsis_rank, spare);
    for (const int label : term.labels(spare)) last_factor[label] = factors.size();
    factors.push_back(without_repeats(builder, {operand, term.labels(spare)}));
  }

  const Labels output = equation.output.labels(ellipsis_rank);
  Factor result = factors[0];
  for (std::size_t i = 1; i < factors.size(); ++i) {
    Labels needed = output;
    for (const auto& [label, last] : last_factor) {
      if (last > i) needed.push_back(label);
    }
    const Factor left = summed(builder, result, needed + factors[i].labels);
    result = contract(builder, left, summed(builder, factors[i], needed + left.labels), needed);
  }
  return {summed(builder, result, output).arranged(builder, output)};
}

RegisterType einsum_type(Operator::OperandTypes types, const Attributes& attrs, std::size_t) {
  parse(attrs["equation"].text, types.size());
  return *types[0];
}

}  // namespace

void add_einsum_operators(std::vector<Operator>& operators) {
  operators.push_back({.name = "einsum",
                       .operands = {{"x", numbers, OperandSpec::variadic}},
                       .attributes = {{.name = "equation", .kind = Attribute::Kind::text, .required = true}},
                       .define = define_einsum,
                       .result_type = einsum_type});
}

}  // namespace shapevm::ops
