#include <algorithm>
#include <map>
#include <string>

#include "core/files/mapped_file.hpp"
#include "core/text.hpp"
#include "ops/definition/operator.hpp"
#include "tests/catch.hpp"

namespace shapevm::ops {
namespace {

/// The signatures in the first column of the manual's tables, by name.
std::multimap<std::string, std::string> documented_signatures() {
  const Tensor file = map_file("docs/operators.md");
  const std::string text(static_cast<const char*>(file.data()), file.bytes());
  std::multimap<std::string, std::string> signatures;
  for (std::size_t row = 0; (row = text.find("\n| `", row)) != std::string::npos; ++row) {
    const std::string cell = text.substr(row, text.find(" |", row) - row);
    for (std::size_t open = 0; (open = cell.find('`', open)) != std::string::npos;) {
      const std::string code = cell.substr(open + 1, cell.find('`', open + 1) - open - 1);
      if (const std::size_t end = code.find('('); end != std::string::npos)
        signatures.emplace(code.substr(0, end), code);
      open += code.size() + 2;
    }
  }
  return signatures;
}

std::string operands_text(const Operator& op) {
  std::vector<std::string> names;
  for (const OperandSpec& spec : op.operands) {
    const bool is_variadic = (spec.flags & OperandSpec::variadic) != 0;
    names.push_back(spec.name + (is_variadic ? "..." : (spec.flags & OperandSpec::optional) != 0 ? "?" : ""));
  }
  return cat({"(", join(names), ")"});
}

/// The start of what the manual writes for an attribute.
std::string attribute_text(const AttributeSpec& spec) {
  const Attribute& value = spec.fallback;
  if (value.kind == Attribute::Kind::boolean) return cat({spec.name, " = ", value.flag() ? "true" : "false"});
  if (value.kind == Attribute::Kind::integer) return cat({spec.name, " = ", value.integer});
  if (value.kind == Attribute::Kind::text) return cat({spec.name, " = \"", value.text, "\""});
  return spec.name;
}

TEST_CASE("the manual lists exactly the registry's operators, operands and attributes", "[registry]") {
  const auto documented = documented_signatures();
  for (const auto& [name, signature] : documented) {
    INFO(signature);
    CHECK(find_operator(name) != nullptr);
  }
  for (const Operator& op : builtin_operators()) {
    INFO(op.name);
    REQUIRE(find_operator(op.name) == &op);
    REQUIRE(documented.count(op.name) == 1);
    const std::string& signature = documented.find(op.name)->second;
    const std::size_t brace = signature.find(" {");
    CHECK(signature.substr(0, brace) == op.name + operands_text(op));

    const std::string attributes = brace == std::string::npos ? "" : ", " + signature.substr(brace + 2);
    CHECK(static_cast<std::size_t>(std::count(attributes.begin(), attributes.end(), ',')) == op.attributes.size());
    for (const AttributeSpec& spec : op.attributes) {
      INFO(attribute_text(spec));
      CHECK(attributes.find(", " + attribute_text(spec)) != std::string::npos);
    }
  }
}

}  // namespace
}  // namespace shapevm::ops
