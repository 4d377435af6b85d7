// What inference knows of one register, and how that knowledge is made and merged.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/graph/graph.hpp"
#include "compiler/reports/footprint.hpp"
#include "ops/definition/sketch.hpp"

namespace shapevm::compiler {

/// In an InputSketch, it is a size that is not given.
using ops::any_size;

/// Names one visit of a function and one loop in it. 0 is no loop.
using LoopId = std::uint64_t;

/// Immutable. A null pointer to one is a register that is not set.
struct Fact {
  ops::RegisterType type;
  /// Of the tensor, or of the sequence's items. Nothing if the rank is not known.
  std::optional<Dims> shape;
  ops::Value value = nullptr;  ///< Set for a tensor that has a shape.
  Dim length = 0;              ///< Of a sequence.
  LoopId loop = 0;             ///< Set if it stands for any contents at the head of that loop.
};

using Facts = std::vector<const Fact*>;

struct SymbolOrigin {
  enum class Kind : std::uint8_t {
    input_axis,     // axis `index` of input `input` of the function of `site`
    input_element,  // element `index` of that input
    computed,       // known only once the instruction at `site` has run
    merged,         // depends on the path by which a run reaches `site`
  };
  Kind kind = Kind::computed;
  vm::Site site;
  std::uint32_t input = 0;
  std::int64_t index = 0;
  LoopId loop = 0;        ///< Set if it stands for a size at the head of that loop.
  std::size_t label = 0;  ///< A symbol that is no input's is called "?" and this number.

  bool is_input() const { return kind <= Kind::input_element; }
};

/// A place where paths meet.
struct Meeting {
  vm::Site site;
  LoopId loop = 0;
  /// For a loop: symbols from this number on may change from one turn to the next.
  std::size_t first_varying_symbol = 0;
  /// Elsewhere: the symbol for each pair of sizes, so that sizes which are equal on both paths stay equal.
  std::map<std::array<std::int64_t, 4>, Dim> symbols = {};
};

/// Owns facts, their graph and the origins of their symbols.
class FactStore {
 public:
  /// The pool must have no symbols yet, and get none from elsewhere.
  /// With `trusts_integers`, facts are predictions: see GraphOptions.
  FactStore(const vm::Executable& executable, DimPool& pool, bool trusts_integers = false);

  const vm::Executable& executable() const { return executable_; }
  DimPool& pool() { return pool_; }
  Graph& graph() { return graph_; }
  /// By symbol number.
  const std::vector<SymbolOrigin>& origins() const { return origins_; }

  /// The inputs as declared. Axes with one name share a symbol; hinted ones do only if `trusts_hints`.
  Facts declared_inputs(std::uint32_t function, bool trusts_hints);
  /// An input with these sizes and contents as constants.
  const Fact* given_input(std::uint32_t function, std::uint32_t input, const InputSketch& sketch);
  /// An input whose elements and, if `traces_axes`, sizes are symbols of their own, sampled from `sketch`.
  const Fact* traced_input(std::uint32_t function, std::uint32_t input, const InputSketch& sketch, bool traces_axes);

  const Fact* constant(std::uint32_t index);
  const Fact* unknown(ops::RegisterType type, vm::Site site);
  /// A tensor with unknown contents, whose sizes that are `any_size` become new symbols.
  const Fact* opaque(DType dtype, Dims shape, vm::Site site);
  /// A result of the graph. If a kernel computes its elements and a rule may read them, they become new symbols.
  const Fact* result(ops::Value value, vm::Site site);
  /// What its operator can still tell of the result of a `direct`, or of an `apply` that the graph could not decide.
  /// May be null.
  const Fact* sketched_result(const vm::Instruction& instruction, const Facts& operands, vm::Site site);

  /// Covers both facts, and is `known` itself if that does. `known` may be null.
  const Fact* merge(const Fact* known, const Fact* arriving, Meeting& meeting);

 private:
  Dim symbol(std::string name, Range range, const SymbolOrigin& origin, std::optional<std::int64_t> sample = {});
  Dim unnamed_symbol(SymbolOrigin origin, Range range = {0});
  const Fact* keep(Fact fact) { return &facts_.emplace_back(std::move(fact)); }
  const Fact* tensor(ops::Value value, LoopId loop = 0);
  /// A tensor whose element symbols are made on demand. Those of an input are sampled from `contents`, if it is set.
  ops::Value with_element_symbols(DType dtype, Dims shape, const SymbolOrigin& origin, const Tensor& contents = {});

  const Fact* merge_sequences(const Fact& known, const Fact& arriving, Meeting& meeting);
  const Fact* first_at_loop(const Fact& arriving, Meeting& meeting);
  Dim merge_sizes(Dim known, Dim arriving, Meeting& meeting, Range range = {0});

  const vm::Executable& executable_;
  DimPool& pool_;
  Graph graph_;
  std::deque<Fact> facts_;
  Facts constants_;
  std::vector<SymbolOrigin> origins_;
  std::size_t unnamed_symbols_ = 0;
};

/// Such as "x.shape[1]" or "reps[0]": the name of an input's symbol where the program gives it none.
std::string positional_name(const vm::Executable& executable, const SymbolOrigin& origin);

/// The facts of a function's registers. A copy takes constant time, and shares all that neither side changes.
class RegisterFacts {
 public:
  explicit RegisterFacts(std::size_t count = 0);

  const Fact* operator[](std::uint32_t reg) const;
  void set(std::uint32_t reg, const Fact* fact);
  /// The registers that are set here, and to something else or not at all in `other`.
  std::vector<std::uint32_t> differences_from(const RegisterFacts& other) const;

 private:
  struct Node;
  static void collect(const Node* own, const Node* other, int level, std::uint32_t prefix,
                      std::vector<std::uint32_t>& found);

  std::shared_ptr<Node> root_;
  int top_level_ = 0;
};

}  // namespace shapevm::compiler
