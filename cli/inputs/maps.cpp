#include "cli/inputs/maps.hpp"

#include <algorithm>
#include <map>

#include "bytecode/json_literal.hpp"
#include "cli/words.hpp"

namespace shapevm::cli {

Tensor parse_map(std::string_view text, std::string_view source, const ValueInfo& input) {
  const json::Document document(text, source, ErrorCode::invalid_input);
  const bool is_table = input.kind == ValueKind::integer_maps || input.kind == ValueKind::string_maps;
  std::vector<json::Value> rows;
  if (is_table && document.root().kind() == json::Kind::array) {
    for (const json::Value row : document.root().elements()) rows.push_back(row);
  } else {
    rows.push_back(document.root());
  }

  std::vector<std::string_view> keys;
  std::vector<std::int64_t> numbers;
  std::map<std::string_view, std::size_t> columns;
  for (const json::Value row : std::span(rows).first(std::min<std::size_t>(rows.size(), 1))) {
    for (const json::Value member : row.members()) {
      columns[member.key()] = keys.size();
      keys.push_back(member.key());
      if (key_dtype(input.kind) == DType::string) continue;
      if (!parse_integer(member.key())) member.fail(cat({"the key ", quote(member.key()), " is not an integer"}));
      numbers.push_back(*parse_integer(member.key()));
    }
  }
  std::vector<json::Value> cells;
  for (const json::Value row : rows) {
    const std::size_t start = cells.size();
    cells.insert(cells.end(), keys.size(), row);
    for (const json::Value member : row.members()) {
      if (!columns.contains(member.key())) member.fail("the maps must all have the same keys");
      cells[start + columns[member.key()]] = member;
    }
    if (row.size() != keys.size()) row.fail("the maps must all have the same keys");
  }
  std::vector<std::int64_t> shape = {std::ssize(keys)};
  const Tensor key_tensor = key_dtype(input.kind) == DType::string
                                ? Tensor::strings(shape, keys)
                                : Tensor::copy_of(DType::int64, shape, numbers.data());
  if (is_table) shape.insert(shape.begin(), std::ssize(rows));
  return Tensor::map(key_tensor, bytecode::read_elements(cells, input.dtype, shape));
}

}  // namespace shapevm::cli
