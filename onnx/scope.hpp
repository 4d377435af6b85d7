// The values that the nodes of one graph or function body can see, and the walk over those nodes.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "onnx/converter.hpp"
#include "onnx/file/weights.hpp"
#include "onnx/support.hpp"

namespace shapevm::onnx {

/// What all the scopes of one import share.
struct Translation {
  Body code;
  Weights weights;
  const Providers& providers;
  /// Functions are inlined, so a small file can ask for a great deal. This measures what was asked so far.
  std::size_t work = 0;
  bool error_is_located = false;
};

class Scope {
 public:
  /// The scope of the main graph.
  explicit Scope(Translation& translation) : translation_(translation) {}

  /// An omitted `value` is a function's input that the caller left out.
  void define(std::string_view name, Value value);
  bool defines(std::string_view name) const { return values_.contains(name); }
  Value find(std::string_view name) const;
  /// Defines those whose names are not yet defined here.
  void define_initializers(const Graph& graph);
  void run_nodes(const std::vector<Node>& nodes);
  Values run_subgraph(const Use& owner, const Graph& graph, const Values& arguments);
  /// Before `run_nodes`, says that the model returns this value.
  void mark_returned(std::string_view name) { returned_.insert(name); }
  bool returns(std::string_view name) const { return returned_.contains(name); }
  Value constant(const StoredTensor& stored) { return translation_.weights.add_to(translation_.code, stored); }
  Tensor load(const StoredTensor& stored) { return translation_.weights.load(stored); }

 private:
  Scope nested() const;
  void count_work(std::size_t amount);
  void run_node(const Node& node);
  std::vector<BoundAttribute> bind_attributes(const Node& node) const;
  Values inline_function(const LocalFunction& function, const Use& call);

  Translation& translation_;
  const LocalFunction* function_ = nullptr;  ///< The one that encloses this scope, if any.
  int depth_ = 0;
  const Scope* outer_ = nullptr;  ///< Null in a function, which sees only its own values.
  const Use* call_ = nullptr;     ///< Of the enclosing function, with its defaults among the attributes.
  std::string prefix_;            ///< The names of the calls that lead here.
  std::unordered_map<std::string_view, Value> values_;
  std::unordered_set<std::string_view> returned_;
};

}  // namespace shapevm::onnx
