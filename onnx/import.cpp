#include "onnx/import.hpp"

#include <map>
#include <set>

#include "core/text.hpp"
#include "onnx/description.hpp"
#include "onnx/scope.hpp"
#include "shapevm/error.hpp"

namespace shapevm::onnx {
namespace {

ValueKind kind_of(const Declaration& declaration) {
  using enum ValueKind;
  if (declaration.is_optional) return declaration.is_sequence ? optional_sequence : optional_tensor;
  if (!declaration.is_map) return declaration.is_sequence ? sequence : tensor;
  if (dtype_of(declaration.key_type) == DType::string) return declaration.is_sequence ? string_maps : string_map;
  return declaration.is_sequence ? integer_maps : integer_map;
}

bytecode::Input declare_input(const Declaration& declaration) {
  const std::optional<DType> dtype = dtype_of(declaration.element_type);
  if (declaration.name.empty()) refuse("an input of the model has no name");
  if (!dtype) refuse(cat({"input ", quote(declaration.name), " has no dtype"}));
  bytecode::Input input{.name = std::string(declaration.name), .dtype = *dtype, .kind = kind_of(declaration)};
  if (!declaration.shape || !input.is_tensor()) return input;
  input.shape.emplace();
  for (const DeclaredSize& declared : *declaration.shape) {
    bytecode::Dimension& dimension = input.shape->emplace_back();
    if (declared.size >= 0) {
      dimension.size = declared.size;
    } else if (!declared.name.empty() && declared.name != "?") {
      dimension.symbol = declared.name;
      dimension.is_hint = true;
    }
  }
  return input;
}

void define_inputs(const Model& model, Body& code, Scope& scope) {
  std::map<std::string_view, const StoredTensor*> initializers;
  for (const StoredTensor& stored : model.graph.initializers) initializers.emplace(stored.name, &stored);
  for (const Declaration& declaration : model.graph.inputs) {
    Value fallback;
    if (const auto found = initializers.find(declaration.name); found != initializers.end()) {
      if (model.ir_version < 4) continue;  // Until then, every weight had to be listed as an input.
      fallback = code.add_constant(scope.load(*found->second));
    }
    const Value input = code.add_input(declare_input(declaration), fallback);
    scope.define(declaration.name, input.type().kind == ValueKind::sequence ? held_wide(input) : input);
  }
}

bytecode::Program translate(const Tensor& bytes, const std::string& path, CustomOperators custom_operators) {
  if (bytes.bytes() == 0) throw Error(ErrorCode::invalid_file, "the file is empty");
  refuse_lfs_pointer(bytes, "the file");
  if (bytes.bytes() >= 8 && text_of(bytes).substr(4, 4) == "ORTM") {
    throw Error(ErrorCode::unsupported,
                "the file is in ONNX Runtime's own .ort format: give the .onnx file that it was converted from");
  }
  const Model model = read_model(text_of(bytes));
  const Providers providers(model, custom_operators);
  check_support(model, providers);

  Translation translation{{}, Weights(bytes, path), providers};
  Scope scope(translation);
  define_inputs(model, translation.code, scope);
  scope.define_initializers(model.graph);
  for (const Declaration& output : model.graph.outputs) scope.mark_returned(output.name);
  scope.run_nodes(model.graph.nodes);
  std::set<std::string_view> outputs;
  for (const Declaration& output : model.graph.outputs) {
    if (outputs.insert(output.name).second) translation.code.add_output(rounded(scope.find(output.name)), output.name);
  }
  bytecode::Program program = std::move(translation.code).finish();
  add_description(model, program);
  return program;
}

}  // namespace

bytecode::Program import_model(const Tensor& bytes, const std::string& path,
                               std::span<const std::shared_ptr<const ops::Operator>> custom_operators) {
  try {
    return translate(bytes, path, custom_operators);
  } catch (const Error& error) {
    if (path.empty()) throw;
    throw Error(error.code(), cat({printable(path), ": ", error.summary()}));
  }
}

}  // namespace shapevm::onnx
