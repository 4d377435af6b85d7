// The parts of an ONNX file that the importer uses. Every string_view points into the file's bytes.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "shapevm/dtype.hpp"

namespace shapevm::onnx {

/// The dtype for a TensorProto.DataType, if the VM has it.
std::optional<DType> dtype_of(std::int64_t element_type);
/// Such as "float32" or "float8e4m3fn".
std::string element_type_name(std::int64_t element_type);

/// A tensor whose elements have not been looked at.
struct StoredTensor {
  std::string_view name;
  std::int64_t element_type = 0;
  std::vector<std::int64_t> shape;
  std::optional<std::string_view> raw;
  std::string_view message;  ///< The whole TensorProto, for elements in its typed fields.
  bool is_external = false;
  std::string_view location, offset, length;
  std::vector<StoredTensor> sparse;  ///< The values and indices of a sparse tensor.
};

struct Graph;

struct NodeAttribute {
  std::string_view name;
  std::string_view reference;  ///< The attribute of the enclosing function that this one stands for.
  std::optional<std::int64_t> integer;
  std::optional<double> real;
  std::optional<std::string_view> text;
  std::vector<std::int64_t> integers;
  std::vector<double> reals;
  std::vector<std::string_view> texts;
  std::shared_ptr<const StoredTensor> tensor;
  std::shared_ptr<const Graph> graph;
};

struct Node {
  std::string_view name, type, domain, overload;  ///< ONNX's own domain is always "".
  std::vector<std::string_view> inputs, outputs;  ///< "" where omitted.
  std::vector<NodeAttribute> attributes;
};

struct DeclaredSize {
  std::int64_t size = -1;  ///< Negative if it is not fixed.
  std::string_view name;
};

struct Declaration {
  std::string_view name;
  std::int64_t element_type = 0;
  bool is_sequence = false;
  std::string_view foreign_kind;  ///< Such as "map", for what is neither a tensor nor a sequence of tensors.
  std::optional<std::vector<DeclaredSize>> shape;
};

struct Graph {
  std::vector<Declaration> inputs, outputs;
  std::vector<StoredTensor> initializers;
  std::vector<Node> nodes;
};

struct LocalFunction {
  std::string_view name, domain, overload;
  std::optional<std::int64_t> opset;
  std::vector<std::string_view> inputs, outputs;
  std::vector<NodeAttribute> defaults;
  std::vector<Node> nodes;
};

struct Model {
  std::int64_t ir_version = 0;
  std::optional<std::int64_t> opset;  ///< Of ONNX's own domain.
  Graph graph;
  std::vector<LocalFunction> functions;
};

/// Throws ErrorCode::invalid_file or limit.
Model read_model(std::string_view bytes);

}  // namespace shapevm::onnx
