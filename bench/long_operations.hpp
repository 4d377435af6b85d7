// For each operator, uses whose work is one long piece that the VM cannot cut up. The benchmark times the gaps between
// their interrupt polls, and a test counts the polls.
#pragma once

#include <algorithm>
#include <cmath>
#include <sstream>
#include <string>
#include <vector>

#include "core/bytes.hpp"
#include "core/strings.hpp"
#include "core/text.hpp"
#include "ops/definition/operator.hpp"
#include "shapevm/shapevm.hpp"

namespace shapevm::bench {

/// An operand is an input such as "float32:N/4,4", such an input in a sequence as "*float32:N", or else JSON.
/// N is the count of elements, and S its square root. Floats are scattered between 0 and 1, integers are 1, and
/// strings are "12".
struct LongOperation {
  std::string op;
  std::string operands;
  std::string attrs = "";
  int outputs = 1;
};

/// These touch no elements, however large their operands are.
inline constexpr std::string_view instant_operators[] = {"broadcast_shapes",
                                                         "map_construct",
                                                         "map_keys",
                                                         "map_values",
                                                         "optional_construct",
                                                         "optional_empty",
                                                         "optional_has_value",
                                                         "optional_value",
                                                         "result_shapes",
                                                         "sequence_construct",
                                                         "sequence_empty",
                                                         "sequence_erase",
                                                         "sequence_insert",
                                                         "sequence_length",
                                                         "shape",
                                                         "size"};

inline std::vector<LongOperation> special_long_operations() {
  return {
      {"argmax", "float32:N/4,4", R"("axis": 0)"},
      {"assert", "bool:N", "", 0},
      {"average_pool", "float32:1,1,N", R"("kernel_shape": [64])"},
      {"average_pool", "float32:1,1,S,S", R"("kernel_shape": [2048, 2048], "strides": [1024, 1024])"},
      {"bit_cast", "float32:N", R"("dtype": "int32")"},
      {"broadcast_like", "float32:1 float32:N"},
      {"broadcast_tensors", "float32:S,1 float32:S", "", 2},
      {"broadcast_to", "float32:1 [N]"},
      {"cast", "float32:N", R"("dtype": "int8")"},
      {"cast", "float32:N", R"("dtype": "float8_e4m3fn")"},
      {"cast", "string:N/16", R"("dtype": "float32")"},
      {"causal_conv", "float32:1,1,N float32:1,1,4", "", 2},
      {"concat", "float32:N float32:1"},
      {"conv", "float32:1,1,N float32:1,1,3"},
      {"conv", "float32:1,N,1 float32:1,N,1"},
      {"conv", "float32:1,1,S*8 float32:1,1,S*4"},
      {"conv_integer", "uint8:1,1,N int8:1,1,3"},
      {"conv_transpose", "float32:1,1,N float32:1,1,3"},
      {"conv_transpose", "float32:1,1,S*2 float32:1,1,S*2"},
      {"cumprod", "float32:N 0"},
      {"cumsum", "float32:N 0"},
      {"cumsum", "float32:N/4,4 0"},
      {"dequantize", "int8:N float32:1"},
      {"det", "float32:S/8,S/8"},
      {"dft", "float32:1,N/16,1"},
      {"dft", "float32:1,S,1 131101"},
      {"einsum", "float32:N float32:N", R"("equation": "i,i")"},
      {"equal", "string:N/16 string:N/16"},
      {"equal", "float32:N float32:N"},
      {"expand_dims", "float32:N [0]"},
      {"gather", "float32:2,N/2 int64:2"},
      {"gather", "float32:2 int64:N"},
      {"gather_elements", "float32:2 int64:N"},
      {"gather_nd", "float32:2,2 int64:N/2,2"},
      {"grid_sample", "float32:1,N/4,2,2 float32:1,1,1,2", R"("mode": "cubic")"},
      {"grid_sample", "float32:1,1,2,2 float32:1,1,N/4,2"},
      {"grouped_matmul", "float32:1,S float32:2,S,S int64:1,2"},
      {"linear_attention", "float32:1,N/16,1,8 float32:1,N/16,1,8 float32:1,N/16,1,8"},
      {"log_cumsum_exp", "float32:N/16 0"},
      {"lookup", "float32:N/16 float32:1"},
      {"lookup", "float32:1 float32:N/16"},
      {"matmul", "float32:1,N float32:N,1"},
      {"matmul", "float32:1,S float32:S,S"},
      {"matmul", "int32:1,N int32:N,1"},
      {"max_pool", "float32:1,1,N", R"("kernel_shape": [64])"},
      {"max_pool", "float32:1,1,S,S", R"("kernel_shape": [2048, 2048], "strides": [1024, 1024])"},
      {"move_axis", "float32:S,S", R"("source": 0, "destination": 1)"},
      {"ngram_counts", "int64:1,N/16 int64:1,2 int64:1", R"("size": 2)"},
      {"non_max_suppression", "float32:1,S*2,4 float32:1,1,S*2 1000000000 1.0"},
      {"non_max_suppression", "float32:1,N/16,4 float32:1,1,N/16 1000000000 0.0"},
      {"pad", "float32:N [1,1]"},
      {"pairwise_coupling", "float32:1,2096128", R"("classes": 2048)"},
      {"random_normal", "[N]"},
      {"random_uniform", "[N]"},
      {"range", "0 N"},
      {"reduce_max", "float32:N/4,4 [0]"},
      {"reduce_sum", "float32:S,S [0]"},
      {"regex_match", "string:N/16", R"("pattern": "[0-9]+")"},
      {"reshape", "float32:N [-1,2]"},
      {"resize", "float32:2 null null [N]", R"("mode": "linear")"},
      {"resize", "float32:N null null [2]", R"("mode": "linear", "antialias": true)"},
      {"roi_pool", "float32:2,1,4,4 float32:1,4 int64:1", R"("height": 128, "width": 128, "samples": 64)"},
      {"scatter_elements", "float32:2 int64:N float32:N"},
      {"scatter_nd", "float32:2 int64:N,1 float32:N"},
      {"scatter_nd", "float32:2,N/2 int64:1,1 float32:1,N/2", R"("reduction": "add")"},
      {"sequence_at", "*float32:N 0"},
      {"sequence_concat", "*float32:N"},
      {"sequence_split", "float32:N/64"},
      {"sequence_split", "float32:N N"},
      {"sequence_stack", "*float32:N"},
      {"split", "float32:N", "", 2},
      {"stft", "float32:1,N/16,1 1"},
      {"strided_slice", "float32:N [-1] [0] [0] [-1]"},
      {"string_concat", "string:S,1 string:S"},
      {"tensor_scatter", "float32:1,N,1 float32:1,N,1"},
      {"tile", "float32:2 [N/2]"},
      {"tokenize", "string:N/16", R"("pattern": "[0-9]")"},
      {"top_k", "float32:N 1", "", 2},
      {"top_k", "float32:N/16 N/16", "", 2},
      {"transpose", "float32:S,S"},
      {"tree_ensemble", "float32:N,1 [0] [[0,-1,-2,0]] [[0,0.5]] [0,1,2] [0,0] [1,2]",
       R"("features": 1, "outputs": 1)"},
      {"unique", "float32:N/16"},
      {"unique", "int64:N/64,4", R"("axis": 0)"},
      {"unpack_bits", "uint8:N"},
  };
}

/// The special ones, and long vectors as the operands of every other operator.
inline std::vector<LongOperation> long_operations() {
  std::vector<LongOperation> all = special_long_operations();
  const std::vector<LongOperation> special = all;
  for (const ops::Operator& op : ops::builtin_operators()) {
    const bool has_case = std::ranges::count(special, op.name, &LongOperation::op) > 0;
    const bool is_reduction = op.name.starts_with("reduce_") || op.name.starts_with("arg");
    if (std::ranges::count(instant_operators, op.name) > 0 || (has_case && !is_reduction)) continue;
    std::string operands;
    for (const ops::OperandSpec& spec : op.operands) {
      if ((spec.flags & ops::OperandSpec::optional) != 0) break;
      const auto takes = [&](DType dtype) { return (spec.dtypes & ops::only(dtype)) != 0; };
      operands += takes(DType::float32)   ? "float32:N "
                  : takes(DType::int32)   ? "int32:N "
                  : takes(DType::boolean) ? "bool:N "
                                          : "string:N/4 ";
    }
    all.push_back({op.name, operands, "", std::max(op.output_count, 1)});
  }
  return all;
}

/// One long operation, loaded and with its inputs made.
class LongRun {
 public:
  LongRun(const LongOperation& operation, std::int64_t elements, const LoadOptions& options) {
    std::vector<std::string> declared, args, outs;
    std::string code;
    std::istringstream operands(with_numbers(operation.operands, elements));
    for (std::string operand; operands >> operand;) {
      const std::size_t colon = operand.find(':');
      if (colon == std::string::npos) {
        args.push_back(operand);
        continue;
      }
      const std::size_t start = operand[0] == '*' ? 1 : 0;
      const std::string name = cat({"\"x", inputs_.size(), "\""}), dtype = operand.substr(start, colon - start);
      inputs_.push_back(make_input(*dtype_named(dtype), operand.substr(colon + 1)));
      declared.push_back(cat({R"({"name": )", name, R"(, "dtype": ")", dtype, "\"}"}));
      args.push_back(start == 0 ? name : R"("list")");
      if (start == 1) code = cat({R"({"op": "sequence_construct", "args": [)", name, R"(], "out": "list"}, )"});
    }
    for (int i = 0; i < operation.outputs; ++i) outs.push_back(cat({"\"y", i, "\""}));
    code += cat({R"({"op": ")", operation.op, R"(", "args": [)", join(args), R"(], "out": [)", join(outs),
                 R"(], "attrs": {)", operation.attrs, "}}"});
    if (outs.empty()) {
      code += R"(, {"op": "move", "args": [0], "out": "y"})";
      outs.emplace_back(R"("y")");
    }
    output_count_ = outs.size();
    vm.emplace(Program::from_memory(cat({R"({"shapevm": 1, "functions": {"main": {"inputs": [)", join(declared),
                                         R"(], "outputs": [)", join(outs), R"(], "code": [)", code, "]}}}"}),
                                    options));
  }

  std::vector<Tensor> run() {
    std::vector<Tensor> outputs(output_count_);
    vm->run(inputs_, outputs);
    return outputs;
  }

  std::optional<VM> vm;

 private:
  static std::string with_numbers(const std::string& text, std::int64_t elements) {
    std::string result;
    for (std::size_t at = 0; at < text.size(); ++at) {
      if (text[at] != 'N' && text[at] != 'S') {
        result += text[at];
        continue;
      }
      std::int64_t value = text[at] == 'N' ? elements : std::llround(std::sqrt(elements));
      if (const char sign = text[at + 1]; sign == '/' || sign == '*') {
        std::size_t digits = 0;
        const std::int64_t factor = std::stoll(text.substr(at + 2), &digits);
        value = sign == '/' ? value / factor : value * factor;
        at += 1 + digits;
      }
      result += std::to_string(value);
    }
    return result;
  }

  /// The last one is kept, since most operations ask for the same.
  static Tensor make_input(DType dtype, const std::string& sizes) {
    std::vector<std::int64_t> shape;
    std::istringstream list(sizes);
    for (std::string size; std::getline(list, size, ',');) shape.push_back(std::stoll(size));
    static Tensor last;
    if (last && last.dtype() == dtype && std::ranges::equal(last.shape(), shape)) return last;
    if (dtype == DType::string) return last = make_strings(shape, [](std::int64_t) { return std::string_view("12"); });
    last = Tensor::zeros(dtype, shape);
    auto* bytes = static_cast<std::uint8_t*>(last.mutable_data());
    const auto size = static_cast<std::int64_t>(size_of(dtype));
    for (std::int64_t i = 0, count = last.size(); i < count; ++i) {
      if (dtype == DType::float32) {
        store_at(bytes, i, static_cast<float>(static_cast<std::uint32_t>(i * 2654435761) >> 8) * 0x1p-24F);
      } else {
        bytes[i * size] = 1;
      }
    }
    return last;
  }

  std::vector<Tensor> inputs_;
  std::size_t output_count_ = 0;
};

}  // namespace shapevm::bench
