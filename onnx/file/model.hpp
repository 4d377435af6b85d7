// The parts of an ONNX file that the importer uses. Every string_view points into the file's bytes.
#pragma once

#include <cstdint>
#include <map>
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

struct Declaration;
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
  std::shared_ptr<const Declaration> type;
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
  std::int64_t element_type = 0;  ///< Of a map, that of its values.
  /// These nest in this order, from the outside: an optional sequence of maps is the most that they describe.
  bool is_optional = false, is_sequence = false, is_map = false;
  std::int64_t key_type = 0;
  std::string_view foreign_kind;  ///< Such as "opaque", for any other type.
  std::optional<std::vector<DeclaredSize>> shape;
};

struct Graph {
  std::string_view name, description;
  std::vector<Declaration> inputs, outputs;
  std::vector<StoredTensor> initializers;
  std::vector<Node> nodes;
};

/// The version of each domain.
using Opsets = std::map<std::string_view, std::int64_t>;

struct LocalFunction {
  std::string_view name, domain, overload;
  Opsets opsets;
  std::vector<std::string_view> inputs, outputs;
  std::vector<NodeAttribute> defaults;
  std::vector<Node> nodes;
};

struct Model {
  std::int64_t ir_version = 0;
  Opsets opsets;
  std::string_view producer, producer_version, domain, description;
  std::int64_t version = 0;
  std::vector<std::pair<std::string_view, std::string_view>> metadata;
  Graph graph;
  std::vector<LocalFunction> functions;
};

/// Throws ErrorCode::invalid_file or limit.
Model read_model(std::string_view bytes);
/// The same for a file that is one TensorProto.
StoredTensor read_lone_tensor(std::string_view bytes);

}  // namespace shapevm::onnx
