// The computation of one region, as the graph records it and fusion reads it.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "compiler/graph/layout.hpp"

namespace shapevm::compiler {

struct Node;

/// What an ops::Value points to: a node seen through a chain of views.
struct Edge : ops::TensorType {
  const Node* node = nullptr;
  const ViewStep* view = nullptr;
  /// In the node's dense storage, whether or not the node ends up stored.
  Layout layout;
};

inline const Edge* edge_of(ops::Value value) { return static_cast<const Edge*>(value); }

/// Storage of which only the first entries on one axis hold a tensor, so that the tensor can grow where it lies.
struct Spare {
  int axis = -1;  ///< None.
  Dims used;      ///< The tensor's shape. The node's own is that of the storage.
  /// For an `assemble`: the input whose entries come before its blocks. The VM puts them there, if they are not yet.
  const Node* extended = nullptr;
};

struct Node {
  enum class Kind : std::uint8_t {
    input,     // a tensor from outside the region
    constant,  // `tensor`
    elements,  // int64 `values`, stored in the shape function's slots
    copy,      // args[0], made dense
    map,       // primitive(args), all of the node's shape
    reduce,    // primitive over the last axis of args[0]
    assemble,  // each of args placed at its entry of `starts`
    call,      // an opaque kernel on args; has no storage of its own
    result,    // one output of `producer`
  };

  Kind kind = Kind::input;
  DType dtype = DType::float32;
  Primitive primitive = Primitive::load;
  /// Depends on constants alone, and is small enough beside them to be worth computing at load.
  bool foldable = false;
  std::uint32_t id = 0;  ///< Larger than those of its arguments.
  std::uint32_t pc = 0;
  /// Elements that folding it would read and write, its arguments' included.
  std::int64_t fold_cost = 0;
  Dims shape;
  std::vector<const Edge*> args;

  /// The elements as dimension expressions, where the shape function computes them.
  Dims values;
  /// Of an input whose contents the shape function can read.
  std::function<Dim(std::int64_t)> element;
  Tensor tensor;
  std::vector<Dims> starts;

  std::function<ops::KernelPlan(const ops::KernelRequest&)> plan;
  std::shared_ptr<const ops::Descriptor> descriptor;
  ops::KernelCall::Role role = ops::KernelCall::Role::plain;
  std::vector<const Node*> results;
  const Node* producer = nullptr;
  bool updates = false;  ///< Of a call: KernelCall::updates.
  Spare spare;
};

/// Builds the keys of hash tables from the identities of their parts.
struct Key {
  std::string bytes;

  Key& add(std::int64_t number) {
    bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
    return *this;
  }
  Key& add(const void* pointer) { return add(reinterpret_cast<std::intptr_t>(pointer)); }
  Key& add(DType dtype) { return add(static_cast<std::int64_t>(dtype)); }
  Key& add(const Dims& dims) {
    add(static_cast<std::int64_t>(dims.size()));
    for (const Dim dim : dims) add(dim.node()).add(dim.value());
    return *this;
  }
};

}  // namespace shapevm::compiler
