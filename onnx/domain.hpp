// A domain of ONNX operators: what each version of an operator is given, and the converter that serves it.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "onnx/converter.hpp"

namespace shapevm::onnx {

/// What an operator takes from opset `since` up to its next signature. `tests/onnx/signatures.py` prints these.
struct Signature {
  static constexpr int any_count = 1 << 30;

  const char* type;
  int since;
  int most_inputs;
  /// Such as "axes:I keepdims:i". The kinds are integer, float, string, tensor, graph and type proto, each by one
  /// letter of "ifstgp". A capital is a list.
  const char* attributes = "";
};

struct Domain {
  std::string_view name;
  std::int64_t oldest_opset, newest_opset;
  std::span<const Signature> signatures;  ///< Sorted by type, then by opset.
  std::vector<std::span<const Converter>> families;
};

Domain standard_domain();
Domain microsoft_domain();
Domain ml_domain();
Domain preview_domain();

/// Null if the importer does not know it.
const Domain* find_domain(std::string_view name);
/// The latest converter that `opset` reaches, or else the earliest. Null if there is none.
const Converter* find_converter(const Node& node, std::int64_t opset);
/// Refuses an operator, attribute or input that the node's opset does not define, and an attribute of the wrong kind.
void check_signature(const Use& use);

}  // namespace shapevm::onnx
