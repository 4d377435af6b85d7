// What serves each node of a model, and the refusal of a model that needs more.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <tuple>

#include "onnx/converter.hpp"

namespace shapevm::onnx {

inline constexpr std::int64_t oldest_opset = 9;
inline constexpr std::int64_t newest_opset = 27;

using CustomOperators = std::span<const std::shared_ptr<const ops::Operator>>;

/// At most one is set.
struct Provider {
  const Converter* converter = nullptr;
  const LocalFunction* function = nullptr;
  const ops::Operator* custom = nullptr;
};

class Providers {
 public:
  Providers(const Model& model, CustomOperators custom_operators);
  Provider find(const Node& node) const;

 private:
  const ops::Operator* find_custom(std::string_view name) const;

  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const LocalFunction*> functions_;
  CustomOperators custom_operators_;
};

/// Throws ErrorCode::unsupported with every operator, dtype and opset that the model needs and the importer lacks.
void check_support(const Model& model, const Providers& providers);

}  // namespace shapevm::onnx
