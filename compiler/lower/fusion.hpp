// Groups a graph's nodes into kernel calls.
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/graph/node.hpp"

namespace shapevm::compiler {

/// A stored node, and how a task walks it.
struct Access {
  const Node* node = nullptr;
  Layout layout;
  /// Nothing else reads the node, so it need not be stored if its producer can do this task's work.
  bool is_only_reader = false;
};

/// A formula and its operands. After a kernel, operand 0 is the kernel's result and has no entry in `loads`.
struct Fused {
  Formula formula;
  std::vector<Access> loads;
};

/// One kernel call.
struct Task {
  enum class Kind : std::uint8_t {
    loop,       // outputs[0] = body
    call,       // outputs = body(call(inputs))
    attention,  // outputs[0] = body(scores(inputs[0] x inputs[1]) x inputs[2])
  };

  Kind kind = Kind::loop;
  const Node* call = nullptr;
  std::vector<Access> inputs;
  Fused scores;
  Fused body;
  std::vector<Access> outputs;
  /// Instructions, ascending.
  std::vector<std::uint32_t> sources;
  /// For an attention with too few heads for its threads, and for the product that then runs before it: the condition
  /// under which that product writes the raw scores to `shared_scores`, which is the attention's inputs[3].
  Dim shares_keys = 0;
  std::shared_ptr<const Node> shared_scores = nullptr;

  /// What it reads, in the order of the kernel's pointers.
  std::vector<const Access*> reads() const;
};

/// Whether both are loops that write blocks of one assembled tensor.
inline bool writes_same_node(const Task& a, const Task& b) {
  return a.outputs.size() == 1 && b.outputs.size() == 1 && a.outputs[0].node == b.outputs[0].node;
}

/// The tasks that compute and store `roots`, in an order in which they can run. Whatever those do not need is left
/// out. With `inline_scalars`, constants of one element become part of the generated code.
std::vector<Task> fuse(DimPool& pool, const std::vector<const Node*>& roots, bool inline_scalars);

/// Moves loops into the kernels before them, as epilogues and as the middle of attention.
void fuse_into_kernels(DimPool& pool, std::vector<Task>& tasks, int threads);

}  // namespace shapevm::compiler
