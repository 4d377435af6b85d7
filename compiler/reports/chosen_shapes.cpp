// Sizes for inputs that nobody gave: usual ones, moved until the conditions that inference found hold.
#include <algorithm>

#include "compiler/reports/analysis.hpp"
#include "core/text.hpp"
#include "shape/node.hpp"
#include "shape/text.hpp"

namespace shapevm::compiler {
namespace {

constexpr std::int64_t usual_length = 16;
constexpr std::int64_t usual_image_side = 224;
constexpr std::int64_t largest_tried = 4096;
/// Evaluated nodes, which bounds the search to a fraction of a second.
constexpr std::int64_t most_work = 2'000'000;

std::int64_t usual_size(std::string name, std::size_t axis, std::size_t rank) {
  for (char& letter : name) letter = static_cast<char>(letter | 0x20);
  const auto says = [&](const char* word) { return name.find(word) != std::string::npos; };
  if (says("seq") || says("length") || says("past")) return usual_length;
  if (says("batch") || (axis == 0 && rank > 2)) return 1;
  return rank == 4 && axis >= 2 && (says("height") || says("width") || name.size() == 1) ? usual_image_side
                                                                                         : usual_length;
}

class Search {
 public:
  Search(const vm::Executable& executable, std::uint32_t function)
      : analysis_(ReportAnalysis::of(executable, function, {})), inputs_(executable.source.functions[function].inputs) {
    for_each_symbol([&](std::size_t input, std::size_t axis, std::int64_t symbol) {
      const std::vector<bytecode::Dimension>& shape = *inputs_[input].shape;
      sizes_.try_emplace(symbol, Size{shape[axis].symbol, usual_size(shape[axis].symbol, axis, shape.size())});
    });
  }

  void take_given(GivenInputs given) {
    for_each_symbol([&](std::size_t input, std::size_t axis, std::int64_t symbol) {
      if (input >= given.size() || !given[input] || given[input]->shape.size() != inputs_[input].shape->size()) return;
      sizes_[symbol].value = given[input]->shape[axis];
      sizes_[symbol].is_fixed = true;
    });
  }

  void fix(const std::string& name, std::int64_t value) {
    Size* size = named(name);
    if (size == nullptr) {
      std::vector<std::string> names;
      for (const auto& [symbol, each] : sizes_) names.push_back(each.name);
      std::erase(names, "");
      throw Error(ErrorCode::invalid_argument,
                  cat({"no input has a dimension ", quote(name), " (", names.empty() ? "none has a name" : "they are ",
                       printable(join(names)), ")"}));
    }
    if (size->is_fixed && size->value != value) {
      throw Error(ErrorCode::invalid_argument, cat({quote(name), " cannot be both ", size->value, " and ", value}));
    }
    *size = {name, value, true};
  }

  /// An exporter may name an axis "past + seq". That is only a hint, but a good first guess.
  void follow_names() {
    for (auto& [symbol, size] : sizes_) {
      if (size.is_fixed) continue;
      try {
        const Dim guess = parse_dim(size.name, [&](std::string_view name) {
          const Size* part = named(name);
          return part != nullptr ? Dim(part->value) : overflowed();
        });
        if (guess.is_constant() && guess.value() >= 0) size.value = guess.value();
      } catch (const Error&) {
        // It is no expression.
      }
    }
  }

  void satisfy_conditions() {
    for (std::size_t count = 1; count <= analysis_->conditions.size(); ++count) {
      const Dim condition = analysis_->conditions[count - 1].condition;
      if (value_of(condition) != 0) continue;
      std::vector<Size*> open;
      for (const std::uint32_t symbol : symbols_of(condition)) {
        if (sizes_.contains(symbol) && !sizes_[symbol].is_fixed) open.insert(open.begin(), &sizes_[symbol]);
      }
      // A size of 1 satisfies any broadcast without being what the program expects, so it comes last.
      const auto mends = [&](Size* size) { return try_nearest(*size, count); };
      if (std::ranges::none_of(open, mends))
        std::ranges::any_of(open, [&](Size* size) { return try_value(*size, 1, count); });
    }
  }

  ChosenShapes result() {
    ChosenShapes chosen;
    for (const Fact* fact : analysis_->inputs) {
      std::vector<std::int64_t>& shape = chosen.shapes.emplace_back();
      for (const Dim size : fact->shape.value_or(Dims{usual_length})) {
        shape.push_back(std::max<std::int64_t>(value_of(size).value_or(0), 0));
      }
    }
    for (const auto& [symbol, size] : sizes_) {
      if (!size.is_fixed && !size.name.empty()) chosen.choices.emplace_back(size.name, size.value);
    }
    return chosen;
  }

 private:
  struct Size {
    std::string name;
    std::int64_t value = 0;
    bool is_fixed = false;
  };

  void for_each_symbol(const std::function<void(std::size_t input, std::size_t axis, std::int64_t symbol)>& visit) {
    for (std::size_t input = 0; input < inputs_.size(); ++input) {
      const std::optional<Dims>& shape = analysis_->inputs[input]->shape;
      for (std::size_t axis = 0; shape && inputs_[input].shape && axis < shape->size(); ++axis) {
        const Dim size = (*shape)[axis];
        if (is_kind(size, DimKind::symbol) && !(*inputs_[input].shape)[axis].is_expression)
          visit(input, axis, size.node()->constant);
      }
    }
  }

  Size* named(std::string_view name) {
    const auto found = std::ranges::find_if(sizes_, [&](const auto& entry) { return entry.second.name == name; });
    return found == sizes_.end() || name.empty() ? nullptr : &found->second;
  }

  /// Nothing if it overflows, or depends on the elements of an input. It ignores what the pool has learned.
  std::optional<std::int64_t> value_of(Dim dim) {
    std::unordered_map<const DimNode*, Dim> values;
    const auto value = [&](Dim part) { return part.is_constant() ? part : values.at(part.node()); };
    visit_upwards(
        dim, [&](const DimNode& node) { return values.contains(&node); },
        [&](const DimNode& node) {
          ++work_;
          Dims args = node.args;
          for (Dim& arg : args) arg = value(arg);
          const auto size = node.kind == DimKind::symbol ? sizes_.find(node.constant) : sizes_.end();
          const bool is_known = node.kind != DimKind::symbol && std::ranges::all_of(args, &Dim::is_constant);
          values[&node] = size != sizes_.end() ? size->second.value : is_known ? with_args(node, args) : overflowed();
        });
    return value(dim).is_constant() ? std::optional(value(dim).value()) : std::nullopt;
  }

  /// Keeps `value` if the first `count` conditions then hold.
  bool try_value(Size& size, std::int64_t value, std::size_t count) {
    const std::int64_t old = std::exchange(size.value, value);
    while (count > 0 && work_ < most_work && value_of(analysis_->conditions[count - 1].condition) != 0) --count;
    if (count > 0) size.value = old;
    return count == 0;
  }

  bool try_nearest(Size& size, std::size_t count) {
    for (std::int64_t distance = 1; distance < largest_tried; ++distance) {
      if (try_value(size, size.value + distance, count)) return true;
      if (size.value - distance > 1 && try_value(size, size.value - distance, count)) return true;
    }
    return false;
  }

  std::unique_ptr<ReportAnalysis> analysis_;
  const std::vector<bytecode::Input>& inputs_;
  std::map<std::int64_t, Size> sizes_;  ///< By symbol.
  std::int64_t work_ = 0;
};

}  // namespace

ChosenShapes choose_shapes(const vm::Executable& executable, std::uint32_t function, GivenInputs inputs,
                           std::span<const std::pair<std::string, std::int64_t>> fixed) {
  Search search(executable, function);
  search.take_given(inputs);
  for (const auto& [name, value] : fixed) search.fix(name, value);
  search.follow_names();
  search.satisfy_conditions();
  return search.result();
}

}  // namespace shapevm::compiler
