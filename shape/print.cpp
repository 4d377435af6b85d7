// Writes expressions in the notation that shape/text.hpp reads.
#include <numeric>
#include <utility>

#include "core/text.hpp"
#include "shape/polynomial.hpp"

namespace shapevm {
namespace {

constexpr std::size_t max_length = 240;
constexpr int max_depth = 40;

/// How tightly an expression holds together.
enum Binding : std::uint8_t { disjunction, conjunction, comparison, addition, multiplication, primary };

Binding binding_of(const DimNode& node) {
  switch (node.kind) {
    case DimKind::either:
      return disjunction;
    case DimKind::both:
      return conjunction;
    case DimKind::sum:
      return addition;
    case DimKind::product:
    case DimKind::floor_div:
    case DimKind::trunc_div:
    case DimKind::floor_mod:
      return multiplication;
    case DimKind::symbol:  // ONNX lets any text name a size, such as "past + seq".
      return node.pool->symbol_names[node.constant].find_first_of(" +-*") != std::string::npos ? addition : primary;
    default:
      return is_comparison(node.kind) ? comparison : primary;
  }
}

// Plain symbols first and by name, so that a sum reads the same whichever input was declared first.
std::vector<std::size_t> term_order(const DimNode& node) {
  std::vector<std::size_t> order(node.args.size());
  std::iota(order.begin(), order.end(), 0);
  const auto name = [&](std::size_t i) { return node.pool->symbol_names[node.args[i].node()->constant]; };
  const auto is_symbol = [&](std::size_t i) { return is_kind(node.args[i], DimKind::symbol); };
  const auto others = std::stable_partition(order.begin(), order.end(), is_symbol);
  std::stable_sort(order.begin(), others, [&](std::size_t a, std::size_t b) { return name(a) < name(b); });
  return order;
}

class Printer {
 public:
  std::string finish() { return is_cut_ ? text_ + "..." : text_; }

  void print(Dim dim, Binding context) {
    if (dim.is_constant()) return write(std::to_string(dim.value()));
    is_cut_ = is_cut_ || depth_ == max_depth;
    if (is_cut_) return;
    const bool needs_parentheses = binding_of(*dim.node()) < context;
    ++depth_;
    if (needs_parentheses) write("(");
    print_node(*dim.node());
    if (needs_parentheses) write(")");
    --depth_;
  }

 private:
  void write(std::string_view piece) {
    is_cut_ = is_cut_ || text_.size() > max_length;
    if (!is_cut_) text_ += piece;
  }

  void print_infix(const DimNode& node, std::string_view separator, Binding context) {
    for (std::size_t i = 0; i < node.args.size(); ++i) {
      if (i > 0) write(separator);
      print(node.args[i], context);
    }
  }

  void print_call(std::string_view name, const DimNode& node) {
    write(cat({name, "("}));
    print_infix(node, ", ", disjunction);
    write(")");
  }

  // Prints the terms whose coefficients have `sign`, each after `separator` unless it comes first.
  void print_terms(const DimNode& node, int sign, std::string_view separator, bool& is_first) {
    for (const std::size_t i : term_order(node)) {
      const Wide magnitude = Wide{node.coefficients[i]} * sign;
      if (magnitude < 0) continue;
      if (!std::exchange(is_first, false)) write(separator);
      if (magnitude != 1) write(cat({static_cast<std::uint64_t>(magnitude), " * "}));
      print(node.args[i], magnitude == 1 || is_kind(node.args[i], DimKind::product) ? multiplication : primary);
    }
  }

  void print_offset(Wide constant, bool is_first) {
    if (constant == 0 && !is_first) return;
    write(is_first ? (constant < 0 ? "-" : "") : (constant < 0 ? " - " : " + "));
    write(std::to_string(static_cast<std::uint64_t>(constant < 0 ? -constant : constant)));
  }

  void print_sum(const DimNode& node) {
    bool is_first = true;
    print_terms(node, 1, " + ", is_first);
    const bool constant_leads = std::exchange(is_first, false);
    if (constant_leads) print_offset(node.constant, true);
    print_terms(node, -1, " - ", is_first);
    if (!constant_leads) print_offset(node.constant, false);
  }

  /// "seq == min(seq, 512)" reads better as "seq <= 512". False if the comparison is not of that form.
  bool print_as_bound(const DimNode& node) {
    if (node.kind != DimKind::equal && node.kind != DimKind::not_equal) return false;
    for (std::size_t i = 0; i < node.args.size(); ++i) {
      const DimNode& extreme = *node.args[i].node();
      if (extreme.kind != DimKind::min && extreme.kind != DimKind::max) continue;
      for (const int side : {0, 1}) {
        Polynomial rest = Polynomial::compared_by(node);
        if (!rest.add(difference(node.args[i], extreme.args[side]), -Wide{node.coefficients[i]}).is_zero()) continue;
        const bool is_upper = (extreme.kind == DimKind::min) != extreme.args[side].is_constant();
        const int first = extreme.args[side].is_constant() ? 1 - side : side;
        print(extreme.args[first], addition);
        write(node.kind == DimKind::equal ? (is_upper ? " <= " : " >= ") : (is_upper ? " > " : " < "));
        print(extreme.args[1 - first], addition);
        return true;
      }
    }
    return false;
  }

  void print_comparison(const DimNode& node) {
    if (print_as_bound(node)) return;
    bool is_first = true;
    print_terms(node, 1, " + ", is_first);
    const bool has_right_terms = *std::min_element(node.coefficients.begin(), node.coefficients.end()) < 0;
    // "a <= b" and "a <= 1024" read better than "a < b + 1" and "a < 1025".
    const bool is_shifted = node.kind == DimKind::below
                                ? node.constant > 0
                                : node.kind == DimKind::at_least && node.constant == 1 && has_right_terms;
    write(node.kind == DimKind::equal       ? " == "
          : node.kind == DimKind::not_equal ? " != "
          : node.kind == DimKind::at_least  ? (is_shifted ? " > " : " >= ")
                                            : (is_shifted ? " <= " : " < "));
    is_first = true;
    print_terms(node, -1, " + ", is_first);
    print_offset(Wide{node.constant} - (is_shifted ? 1 : 0), is_first);
  }

  void print_node(const DimNode& node) {
    switch (node.kind) {
      case DimKind::sum:
        return print_sum(node);
      case DimKind::product:
        return print_infix(node, " * ", primary);
      case DimKind::symbol:
        return write(node.pool->symbol_names[static_cast<std::size_t>(node.constant)]);
      case DimKind::overflow:
        return write("overflow");
      case DimKind::group:
        return print_call("", node);
      case DimKind::floor_div:
        return print_infix(node, " // ", primary);
      case DimKind::ceil_div:
        return print_call("ceil_div", node);
      case DimKind::trunc_div:
        return print_infix(node, " / ", primary);
      case DimKind::floor_mod:
        return print_infix(node, " % ", primary);
      case DimKind::min:
        return print_call("min", node);
      case DimKind::max:
        return print_call("max", node);
      case DimKind::select:
        return print_call("select", node);
      case DimKind::broadcast:
        return print_call("broadcast", node);
      case DimKind::both:
        return print_infix(node, " and ", conjunction);
      case DimKind::either:
        return print_infix(node, " or ", disjunction);
      case DimKind::broadcastable:
        return print_call("broadcastable", node);
      case DimKind::computable:
        return print_call("computable", node);
      default:
        return print_comparison(node);
    }
  }

  std::string text_;
  int depth_ = 0;
  bool is_cut_ = false;
};

}  // namespace

std::string to_string(Dim dim) {
  Printer printer;
  printer.print(dim, disjunction);
  return printer.finish();
}

std::string to_string(std::span<const Dim> dims) {
  std::vector<std::string> parts;
  parts.reserve(dims.size());
  for (const Dim dim : dims) parts.push_back(to_string(dim));
  return cat({"[", join(parts), "]"});
}

}  // namespace shapevm
