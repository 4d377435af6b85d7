// The table of built-in operators. Each family is defined in the file of its name.
#include <algorithm>

#include "ops/definition/operator.hpp"

namespace shapevm::ops {

void add_building_operators(std::vector<Operator>& table);
void add_caching_operators(std::vector<Operator>& table);
void add_einsum_operators(std::vector<Operator>& table);
void add_elementwise_operators(std::vector<Operator>& table);
void add_indexing_operators(std::vector<Operator>& table);
void add_conv_operators(std::vector<Operator>& table);
void add_matmul_operators(std::vector<Operator>& table);
void add_matrix_operators(std::vector<Operator>& table);
void add_outline_operators(std::vector<Operator>& table);
void add_pool_operators(std::vector<Operator>& table);
void add_quantization_operators(std::vector<Operator>& table);
void add_recurrence_operators(std::vector<Operator>& table);
void add_reduction_operators(std::vector<Operator>& table);
void add_resize_operators(std::vector<Operator>& table);
void add_sampling_operators(std::vector<Operator>& table);
void add_searching_operators(std::vector<Operator>& table);
void add_sequence_operators(std::vector<Operator>& table);
void add_signal_operators(std::vector<Operator>& table);
void add_container_operators(std::vector<Operator>& table);
void add_conversion_operators(std::vector<Operator>& table);
void add_pattern_operators(std::vector<Operator>& table);
void add_string_operators(std::vector<Operator>& table);
void add_table_operators(std::vector<Operator>& table);
void add_view_operators(std::vector<Operator>& table);

std::span<const Operator> builtin_operators() {
  // Never destroyed: a host's threads may still be running programs while the process exits.
  static const std::vector<Operator>* const operators = [] {
    auto* table = new std::vector<Operator>;
    add_building_operators(*table);
    add_caching_operators(*table);
    add_einsum_operators(*table);
    add_elementwise_operators(*table);
    add_indexing_operators(*table);
    add_conv_operators(*table);
    add_matmul_operators(*table);
    add_matrix_operators(*table);
    add_outline_operators(*table);
    add_pool_operators(*table);
    add_quantization_operators(*table);
    add_recurrence_operators(*table);
    add_reduction_operators(*table);
    add_resize_operators(*table);
    add_sampling_operators(*table);
    add_searching_operators(*table);
    add_sequence_operators(*table);
    add_signal_operators(*table);
    add_container_operators(*table);
    add_conversion_operators(*table);
    add_pattern_operators(*table);
    add_string_operators(*table);
    add_table_operators(*table);
    add_view_operators(*table);
    std::sort(table->begin(), table->end(), [](const Operator& a, const Operator& b) { return a.name < b.name; });
    return table;
  }();
  return *operators;
}

const Operator* find_operator(std::string_view name) {
  const auto operators = builtin_operators();
  const auto found =
      std::partition_point(operators.begin(), operators.end(), [name](const Operator& op) { return op.name < name; });
  return found != operators.end() && found->name == name ? &*found : nullptr;
}

}  // namespace shapevm::ops
