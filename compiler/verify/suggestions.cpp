#include "compiler/verify/suggestions.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace shapevm::compiler {
namespace {

/// One of our names, or a formula, and what others call it. Those are separated by spaces, and `folded`.
struct Synonyms {
  std::string_view own;
  std::string_view others;
};

constexpr Synonyms operators[] = {
    {"abs", "absolute fabs"},
    {"acos", "arccos"},
    {"acosh", "arccosh"},
    {"add", "plus"},
    {"and", "logicaland"},
    {"asin", "arcsin"},
    {"asinh", "arcsinh"},
    {"atan", "arctan"},
    {"atanh", "arctanh"},
    {"average_pool", "avgpool avgpool1d avgpool2d avgpool3d"},
    {"bitwise_not", "invert"},
    {"broadcast_like", "expandas zeroslike oneslike fulllike"},
    {"broadcast_tensors", "broadcastarrays"},
    {"broadcast_to", "expand full zeros ones constantofshape"},
    {"cast", "astype to type castlike"},
    {"concat", "concatenate cat hstack vstack append"},
    {"conv", "conv1d conv2d conv3d convolve correlate"},
    {"conv_transpose", "convtranspose1d convtranspose2d convtranspose3d deconv"},
    {"cumsum", "cumulativesum"},
    {"div", "divide truedivide"},
    {"equal", "eq"},
    {"expand_dims", "unsqueeze newaxis"},
    {"gather", "take indexselect embedding index"},
    {"gather_elements", "takealongaxis takealongdim"},
    {"greater", "gt"},
    {"greater_equal", "ge greaterorequal"},
    {"less", "lt"},
    {"less_equal", "le lessorequal"},
    {"matmul", "dot mm bmm gemm linear addmm inner"},
    {"max", "maximum fmax"},
    {"max_pool", "maxpool1d maxpool2d maxpool3d"},
    {"min", "minimum fmin"},
    {"mod", "remainder fmod"},
    {"move", "identity copy clone assign constant detach contiguous"},
    {"move_axis", "movedim rollaxis"},
    {"mul", "multiply times"},
    {"neg", "negative"},
    {"non_max_suppression", "nms"},
    {"nonzero", "argwhere flatnonzero"},
    {"not", "logicalnot"},
    {"not_equal", "ne"},
    {"or", "logicalor"},
    {"pow", "power"},
    {"range", "arange linspace"},
    {"reduce_max", "amax any globalmaxpool"},
    {"reduce_mean", "mean average globalaveragepool"},
    {"reduce_min", "amin all"},
    {"reduce_prod", "prod product"},
    {"reduce_sum", "sum countnonzero"},
    {"reshape", "view ravel unflatten"},
    {"resize", "interpolate upsample"},
    {"round", "rint around"},
    {"scatter_elements", "scatter scatteradd scatterreduce putalongaxis"},
    {"scatter_nd", "indexput"},
    {"sequence_concat", "concatfromsequence"},
    {"sequence_split", "splittosequence unbind unstack"},
    {"sequence_stack", "stack"},
    {"shift_left", "leftshift bitwiseleftshift bitshift"},
    {"shift_right", "rightshift bitwiserightshift"},
    {"sigmoid", "expit logistic"},
    {"size", "numel"},
    {"split", "chunk arraysplit tensorsplit"},
    {"strided_slice", "slice narrow flip"},
    {"sub", "subtract minus"},
    {"tile", "repeat"},
    {"top_k", "sort argsort"},
    {"transpose", "permute permutedims swapaxes t"},
    {"where", "select maskedfill"},
    {"xor", "logicalxor"},
    {"branch", "if cond loop while"},
    {"min(max(x, low), high)", "clip clamp"},
    {"mul(x, x)", "square"},
    {"div(1, x)", "reciprocal"},
    {"div(1, sqrt(x))", "rsqrt"},
    {"mul(x, sigmoid(x))", "silu swish"},
    {"log1p(exp(x))", "softplus"},
    {"sub(exp(x), 1)", "expm1"},
    {"div(log(x), log(base))", "log2 log10"},
    {"equal(abs(x), inf)", "isinf"},
    {"less(abs(x), inf)", "isfinite"},
    {"div(sub(a, mod(a, b)), b)", "floordivide floordiv"},
};

constexpr Synonyms parameters[] = {
    {"axis", "axes dim dims"},
    {"axes", "axis dim dims"},
    {"keepdims", "keepdim"},
    {"perm", "axes dims"},
    {"dtype", "to type"},
    {"shape", "newshape size"},
    {"reps", "repeats"},
    {"strides", "stride"},
    {"pads", "padding padwidth"},
    {"dilations", "dilation"},
    {"group", "groups"},
    {"kernel_shape", "kernelsize"},
    {"transpose_a", "transa"},
    {"transpose_b", "transb"},
    {"limit", "stop end"},
    {"value", "constantvalues"},
    {"select_last", "selectlastindex"},
    {"equation", "subscripts"},
};

/// Without a module, underscores or capitals: "np.Reduce_Sum" is "reducesum".
std::string folded(std::string_view name) {
  std::string result;
  for (const char letter : name.substr(name.find_last_of(".:") + 1)) {
    if (letter != '_') result += letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter | 0x20) : letter;
  }
  return result;
}

bool lists(const Synonyms& synonyms, const std::string& name) {
  const bool is_word = !name.empty() && name.find(' ') == std::string::npos;
  return is_word && cat({" ", synonyms.others, " "}).find(cat({" ", name, " "})) != std::string::npos;
}

}  // namespace

std::string operator_suggestion(std::string_view name, std::span<const std::string> known) {
  const auto offer = [](std::string_view own) { return cat({" (did you mean ", quote(own), "?)"}); };
  // ONNX's Sum adds its operands, where NumPy's reduces one.
  if (name == "Sum") return " (did you mean 'add' or 'reduce_sum'?)";
  const std::string key = folded(name);
  for (const std::string& own : known) {
    if (folded(own) == key) return offer(own);
  }
  for (const Synonyms& synonyms : operators) {
    if (!lists(synonyms, key)) continue;
    return synonyms.own.ends_with(')') ? cat({" (write it as ", synonyms.own, ")"}) : offer(synonyms.own);
  }
  return suggestion(name, known);
}

std::string own_name_for(const ops::Operator& op, std::string_view name) {
  for (const Synonyms& synonyms : parameters) {
    const bool has_it = std::ranges::count(op.attributes, synonyms.own, &ops::AttributeSpec::name) > 0 ||
                        std::ranges::count(op.operands, synonyms.own, &ops::OperandSpec::name) > 0;
    if (has_it && lists(synonyms, folded(name))) return std::string(synonyms.own);
  }
  return {};
}

}  // namespace shapevm::compiler
