// What serves each node of a model, and the refusal of a model that needs more.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <tuple>

#include "onnx/converter.hpp"

namespace shapevm::onnx {

using CustomOperators = std::span<const std::shared_ptr<const ops::Operator>>;

/// At most one pointer is set.
struct Provider {
  const Converter* converter = nullptr;
  const LocalFunction* function = nullptr;
  const ops::Operator* custom = nullptr;
  std::int64_t opset = 0;  ///< Of the node's domain, for a converter.
};

class Providers {
 public:
  Providers(const Model& model, CustomOperators custom_operators);
  /// `enclosing` is null for a node outside any function.
  Provider find(const Node& node, const LocalFunction* enclosing) const;

 private:
  const ops::Operator* find_custom(std::string_view name) const;
  std::int64_t opset_of(const Node& node, const LocalFunction* enclosing) const;

  const Opsets& opsets_;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const LocalFunction*> functions_;
  CustomOperators custom_operators_;
};

/// Throws ErrorCode::unsupported with every operator, dtype and opset that the model needs and the importer lacks.
void check_support(const Model& model, const Providers& providers);

}  // namespace shapevm::onnx
