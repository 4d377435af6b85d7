// Reads the messages of onnx.proto. The case labels are its field numbers.
#include "onnx/file/model.hpp"

#include <cstring>
#include <iterator>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "onnx/file/wire.hpp"
#include "shapevm/error.hpp"

namespace shapevm::onnx {
namespace {

/// Attributes are found by a linear search.
constexpr std::size_t most_attributes = 256;

std::string_view read_domain(Message& message) {
  const std::string_view domain = message.bytes();
  return domain == "ai.onnx" ? "" : domain;
}

std::pair<std::string_view, std::string_view> read_entry(std::string_view bytes) {
  std::string_view key, value;
  for (Message message(bytes, "StringStringEntryProto"); message.next();) {
    switch (message.field()) {
      case 1:
        key = message.bytes();
        break;
      case 2:
        value = message.bytes();
        break;
      default:
        message.skip();
    }
  }
  return {key, value};
}

void read_external_entry(std::string_view bytes, StoredTensor& tensor) {
  const auto [key, value] = read_entry(bytes);
  if (key == "location") tensor.location = value;
  if (key == "offset") tensor.offset = value;
  if (key == "length") tensor.length = value;
}

StoredTensor read_tensor(std::string_view bytes) {
  StoredTensor tensor{.message = bytes};
  for (Message message(bytes, "TensorProto"); message.next();) {
    switch (message.field()) {
      case 1:
        message.integers(tensor.shape);
        break;
      case 2:
        tensor.element_type = message.integer();
        break;
      case 8:
        tensor.name = message.bytes();
        break;
      case 9:
        tensor.raw = message.bytes();
        break;
      case 13:
        read_external_entry(message.bytes(), tensor);
        break;
      case 14:
        tensor.is_external = message.integer() == 1;
        break;
      default:
        message.skip();
    }
  }
  return tensor;
}

StoredTensor read_sparse_tensor(std::string_view bytes) {
  StoredTensor tensor;
  tensor.sparse.resize(2);
  for (Message message(bytes, "SparseTensorProto"); message.next();) {
    switch (message.field()) {
      case 1:
        tensor.sparse[0] = read_tensor(message.bytes());
        break;
      case 2:
        tensor.sparse[1] = read_tensor(message.bytes());
        break;
      case 3:
        message.integers(tensor.shape);
        break;
      default:
        message.skip();
    }
  }
  tensor.name = tensor.sparse[0].name;
  tensor.element_type = tensor.sparse[0].element_type;
  return tensor;
}

/// The last occurrence of a field that holds a message.
std::string_view submessage(std::string_view bytes, const char* kind, std::uint32_t field) {
  std::string_view found;
  for (Message message(bytes, kind); message.next();) {
    if (message.field() == field) {
      found = message.bytes();
    } else {
      message.skip();
    }
  }
  return found;
}

DeclaredSize read_size(std::string_view bytes) {
  DeclaredSize size;
  for (Message message(bytes, "TensorShapeProto.Dimension"); message.next();) {
    switch (message.field()) {
      case 1:
        size.size = message.integer();
        break;
      case 2:
        size.name = message.bytes();
        break;
      default:
        message.skip();
    }
  }
  return size;
}

std::vector<DeclaredSize> read_shape(std::string_view bytes) {
  std::vector<DeclaredSize> shape;
  for (Message message(bytes, "TensorShapeProto"); message.next();) {
    if (message.field() == 1) {
      shape.push_back(read_size(message.bytes()));
    } else {
      message.skip();
    }
  }
  return shape;
}

void read_tensor_type(std::string_view bytes, Declaration& declaration) {
  for (Message message(bytes, "TypeProto.Tensor"); message.next();) {
    switch (message.field()) {
      case 1:
        declaration.element_type = message.integer();
        break;
      case 2:
        declaration.shape = read_shape(message.bytes());
        break;
      default:
        message.skip();
    }
  }
}

std::int64_t read_key_type(std::string_view bytes) {
  std::int64_t type = 0;
  for (Message message(bytes, "TypeProto.Map"); message.next();) {
    if (message.field() == 1) {
      type = message.integer();
    } else {
      message.skip();
    }
  }
  return type;
}

void read_type(std::string_view bytes, Declaration& declaration) {
  for (Message message(bytes, "TypeProto"); message.next();) {
    const std::uint32_t field = message.field();
    const bool is_in_container = declaration.is_sequence || declaration.is_map;
    if (field == 1) {
      read_tensor_type(message.bytes(), declaration);
    } else if (field == 4 && !is_in_container) {
      declaration.is_sequence = true;
      read_type(submessage(message.bytes(), "TypeProto.Sequence", 1), declaration);
    } else if (field == 5 && !declaration.is_map) {
      const std::string_view map = message.bytes();
      declaration.is_map = true;
      declaration.key_type = read_key_type(map);
      read_type(submessage(map, "TypeProto.Map", 2), declaration);
    } else if (field == 9 && !is_in_container && !declaration.is_optional) {
      declaration.is_optional = true;
      read_type(submessage(message.bytes(), "TypeProto.Optional", 1), declaration);
    } else {
      if (field == 4) declaration.foreign_kind = declaration.is_map ? "map of sequences" : "sequence of sequences";
      if (field == 5) declaration.foreign_kind = "map of maps";
      if (field == 7) declaration.foreign_kind = "opaque";
      if (field == 8) declaration.foreign_kind = "sparse tensor";
      if (field == 9) declaration.foreign_kind = "nested optional";
      message.skip();
    }
  }
}

Declaration read_declaration(std::string_view bytes) {
  Declaration declaration;
  for (Message message(bytes, "ValueInfoProto"); message.next();) {
    switch (message.field()) {
      case 1:
        declaration.name = message.bytes();
        break;
      case 2:
        read_type(message.bytes(), declaration);
        break;
      default:
        message.skip();
    }
  }
  return declaration;
}

void read_opset(std::string_view bytes, Opsets& opsets) {
  std::string_view domain;
  std::int64_t version = 0;
  for (Message message(bytes, "OperatorSetIdProto"); message.next();) {
    switch (message.field()) {
      case 1:
        domain = read_domain(message);
        break;
      case 2:
        version = message.integer();
        break;
      default:
        message.skip();
    }
  }
  opsets[domain] = version;
}

void read_floats(std::string_view bytes, std::vector<double>& values) {
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(float)) {
    float value = 0;
    std::memcpy(&value, bytes.data() + at, sizeof value);
    values.push_back(value);
  }
}

/// The messages that can hold each other, with the limits on that.
class Reader {
 public:
  /// Adds to `graph`, since protobuf merges a message that occurs more than once.
  void merge_graph(std::string_view bytes, Graph& graph) {
    if (++depth_ > limits::nesting) {
      throw Error(ErrorCode::limit, cat({"subgraphs pass the nesting limit of ", limits::nesting}));
    }
    for (Message message(bytes, "GraphProto"); message.next();) {
      switch (message.field()) {
        case 1:
          graph.nodes.push_back(node(message.bytes()));
          break;
        case 2:
          graph.name = message.bytes();
          break;
        case 10:
          graph.description = message.bytes();
          break;
        case 5:
          graph.initializers.push_back(read_tensor(message.bytes()));
          break;
        case 11:
          graph.inputs.push_back(read_declaration(message.bytes()));
          break;
        case 12:
          graph.outputs.push_back(read_declaration(message.bytes()));
          break;
        case 15:
          graph.initializers.push_back(read_sparse_tensor(message.bytes()));
          break;
        default:
          message.skip();
      }
    }
    --depth_;
  }

  LocalFunction function(std::string_view bytes) {
    LocalFunction function;
    for (Message message(bytes, "FunctionProto"); message.next();) {
      switch (message.field()) {
        case 1:
          function.name = message.bytes();
          break;
        case 4:
          function.inputs.push_back(message.bytes());
          break;
        case 5:
          function.outputs.push_back(message.bytes());
          break;
        case 7:
          function.nodes.push_back(node(message.bytes()));
          break;
        case 9:
          read_opset(message.bytes(), function.opsets);
          break;
        case 10:
          function.domain = read_domain(message);
          break;
        case 11:
          function.defaults.push_back(attribute(message.bytes()));
          break;
        case 13:
          function.overload = message.bytes();
          break;
        default:
          message.skip();
      }
    }
    return function;
  }

 private:
  Node node(std::string_view bytes) {
    if (++nodes_ > limits::instructions) {
      throw Error(ErrorCode::limit, cat({"the model's nodes pass the instruction limit of ", limits::instructions}));
    }
    Node node;
    for (Message message(bytes, "NodeProto"); message.next();) {
      switch (message.field()) {
        case 1:
          node.inputs.push_back(message.bytes());
          break;
        case 2:
          node.outputs.push_back(message.bytes());
          break;
        case 3:
          node.name = message.bytes();
          break;
        case 4:
          node.type = message.bytes();
          break;
        case 5:
          node.attributes.push_back(attribute(message.bytes()));
          break;
        case 7:
          node.domain = read_domain(message);
          break;
        case 8:
          node.overload = message.bytes();
          break;
        default:
          message.skip();
      }
    }
    if (node.attributes.size() > most_attributes) {
      throw Error(ErrorCode::limit, cat({"a node passes the limit of ", most_attributes, " attributes"}));
    }
    return node;
  }

  NodeAttribute attribute(std::string_view bytes) {
    NodeAttribute attribute;
    std::int64_t type = 0;
    std::shared_ptr<Graph> graph;
    for (Message message(bytes, "AttributeProto"); message.next();) {
      switch (message.field()) {
        case 1:
          attribute.name = message.bytes();
          break;
        case 2:
          attribute.real = message.real();
          break;
        case 3:
          attribute.integer = message.integer();
          break;
        case 4:
          attribute.text = message.bytes();
          break;
        case 5:
          attribute.tensor = std::make_shared<StoredTensor>(read_tensor(message.bytes()));
          break;
        case 6:
          if (!graph) attribute.graph = graph = std::make_shared<Graph>();
          merge_graph(message.bytes(), *graph);
          break;
        case 7:
          read_floats(message.fixed_width(sizeof(float)), attribute.reals);
          break;
        case 8:
          message.integers(attribute.integers);
          break;
        case 9:
          attribute.texts.push_back(message.bytes());
          break;
        case 14: {
          Declaration declared;
          read_type(message.bytes(), declared);
          attribute.type = std::make_shared<Declaration>(std::move(declared));
          break;
        }
        case 20:
          type = message.integer();
          break;
        case 21:
          attribute.reference = message.bytes();
          break;
        case 22:
          attribute.tensor = std::make_shared<StoredTensor>(read_sparse_tensor(message.bytes()));
          break;
        default:
          message.skip();
      }
    }
    // Writers that follow proto3 leave out a value of zero.
    if (type == 1 && !attribute.real) attribute.real = 0;
    if (type == 2 && !attribute.integer) attribute.integer = 0;
    if (type == 3 && !attribute.text) attribute.text = "";
    return attribute;
  }

  int depth_ = 0;
  std::size_t nodes_ = 0;
};

// By TensorProto.DataType. The types that the VM has go by its names.
constexpr std::string_view element_type_names[] = {"undefined",
                                                   "float32",
                                                   "uint8",
                                                   "int8",
                                                   "uint16",
                                                   "int16",
                                                   "int32",
                                                   "int64",
                                                   "string",
                                                   "bool",
                                                   "float16",
                                                   "float64",
                                                   "uint32",
                                                   "uint64",
                                                   "complex64",
                                                   "complex128",
                                                   "bfloat16",
                                                   "float8_e4m3fn",
                                                   "float8_e4m3fnuz",
                                                   "float8_e5m2",
                                                   "float8_e5m2fnuz",
                                                   "uint4",
                                                   "int4",
                                                   "float4_e2m1fn",
                                                   "float8_e8m0fnu",
                                                   "uint2",
                                                   "int2",
                                                   "float6_e2m3fn",
                                                   "float6_e3m2fn"};

}  // namespace

std::string element_type_name(std::int64_t element_type) {
  if (element_type < 0 || element_type >= std::ssize(element_type_names)) return cat({"number ", element_type});
  return std::string(element_type_names[element_type]);
}

std::optional<DType> dtype_of(std::int64_t element_type) { return dtype_named(element_type_name(element_type)); }

StoredTensor read_lone_tensor(std::string_view bytes) { return read_tensor(bytes); }

Model read_model(std::string_view bytes) {
  Model model;
  Reader reader;
  bool has_graph = false;
  for (Message message(bytes, "ModelProto"); message.next();) {
    has_graph = has_graph || message.field() == 7;
    switch (message.field()) {
      case 1:
        model.ir_version = message.integer();
        break;
      case 2:
        model.producer = message.bytes();
        break;
      case 3:
        model.producer_version = message.bytes();
        break;
      case 4:
        model.domain = message.bytes();
        break;
      case 5:
        model.version = message.integer();
        break;
      case 6:
        model.description = message.bytes();
        break;
      case 7:
        reader.merge_graph(message.bytes(), model.graph);
        break;
      case 8:
        read_opset(message.bytes(), model.opsets);
        break;
      case 14:
        model.metadata.push_back(read_entry(message.bytes()));
        break;
      case 25:
        model.functions.push_back(reader.function(message.bytes()));
        break;
      default:
        message.skip();
    }
  }
  if (!has_graph)
    throw Error(ErrorCode::invalid_file, "the file is truncated or is not an ONNX model: it has no graph");
  return model;
}

}  // namespace shapevm::onnx
