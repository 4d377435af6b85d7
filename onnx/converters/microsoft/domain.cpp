// ONNX Runtime's domain: its families of converters, and the signatures of its operators.
#include "onnx/domain.hpp"

namespace shapevm::onnx {

namespace microsoft {

std::span<const Converter> adopted_converters();
std::span<const Converter> attention_converters();
std::span<const Converter> dense_converters();
std::span<const Converter> group_query_attention_converters();
std::span<const Converter> normalization_converters();
std::span<const Converter> quantized_layer_converters();
// Each file of this folder gives its converters.
std::span<const Converter> block_quantized_converters();
std::span<const Converter> quantized_converters();
std::span<const Converter> tokenizer_converters();

}  // namespace microsoft

namespace {

constexpr Signature signatures[] = {
    {"Attention", 1, 7,
     "do_rotary:i mask_filter_value:f num_heads:i past_present_share_buffer:i qkv_hidden_sizes:I "
     "rotary_embedding_dim:i scale:f unidirectional:i"},
    {"BiasGelu", 1, 2},
    {"CausalConvWithState", 1, 4,
     "activation:s channels_last:i dilation:i input_channel_offset:i input_channels:i ndim:i state_channels_last:i "
     "state_length:i state_update_capacity:i state_window:i"},
    {"DequantizeLinear", 1, 3, "axis:i"},
    {"DynamicQuantizeLSTM", 1, 12,
     "activation_alpha:F activation_beta:F activations:S clip:f direction:s hidden_size:i input_forget:i"},
    {"DynamicQuantizeMatMul", 1, 5},
    {"EmbedLayerNormalization", 1, 9, "epsilon:f mask_index_type:i"},
    {"FastGelu", 1, 2},
    {"FusedConv", 1, 4,
     "activation:s activation_params:F auto_pad:s dilations:I group:i kernel_shape:I pads:I strides:I"},
    {"FusedGemm", 1, 3,
     "activation:s activation_alpha:f activation_beta:f activation_gamma:f alpha:f beta:f transA:i transB:i"},
    {"FusedMatMul", 1, 2, "alpha:f transA:i transB:i transBatchA:i transBatchB:i"},
    {"GatherBlockQuantized", 1, 4, "bits:i block_size:i gather_axis:i quantize_axis:i"},
    {"Gelu", 1, 1},
    {"GridSample", 1, 2, "align_corners:i mode:s padding_mode:s"},
    {"GroupQueryAttention", 1, 17,
     "causal:i do_rotary:i k_norm_epsilon:f k_quant_type:s kv_cache_bit_width:i kv_num_heads:i local_window_size:i "
     "num_heads:i q_norm_epsilon:f qk_norm_epsilon:f qk_output:i rotary_interleaved:i scale:f sliding_window_cache:i "
     "smooth_softmax:i softcap:f v_quant_type:s"},
    {"LinearAttention", 1, 6, "chunk_size:i kv_num_heads:i q_num_heads:i scale:f state_window:i update_rule:s"},
    {"MatMulIntegerToFloat", 1, 7},
    {"MatMulNBits", 1, 6, "K:i N:i accuracy_level:i bits:i block_size:i weight_prepacked:i"},
    {"MultiHeadAttention", 1, 10, "mask_filter_value:f num_heads:i scale:f unidirectional:i"},
    {"QAttention", 1, 9,
     "do_rotary:i mask_filter_value:f num_heads:i past_present_share_buffer:i scale:f unidirectional:i"},
    {"QEmbedLayerNormalization", 1, 18, "epsilon:f"},
    {"QGemm", 1, 9, "alpha:f transA:i transB:i"},
    {"QLinearAdd", 1, 8},
    {"QLinearAveragePool", 1, 5,
     "auto_pad:s ceil_mode:i channels_last:i count_include_pad:i kernel_shape:I pads:I strides:I"},
    {"QLinearConcat", 1, Signature::any_count, "axis:i"},
    {"QLinearGlobalAveragePool", 1, 5, "channels_last:i"},
    {"QLinearLeakyRelu", 1, 5, "alpha:f"},
    {"QLinearMul", 1, 8},
    {"QLinearSigmoid", 1, 5},
    {"QLinearSoftmax", 1, 5, "axis:i opset:i"},
    {"QLinearWhere", 1, 9},
    {"QuantizeLinear", 1, 3, "axis:i"},
    {"QuickGelu", 1, 1, "alpha:f"},
    {"RotaryEmbedding", 1, 4, "interleaved:i is_packed_batching:i num_heads:i rotary_embedding_dim:i scale:f"},
    {"SkipLayerNormalization", 1, 5, "epsilon:f"},
    {"SkipSimplifiedLayerNormalization", 1, 4, "epsilon:f"},
    {"Tokenizer", 1, 1, "mark:i mincharnum:i pad_value:s separators:S tokenexp:s"},
    {"Trilu", 1, 2, "upper:i"},
};

}  // namespace

Domain microsoft_domain() {
  Domain domain{"com.microsoft", 1, 1, signatures};
  domain.families.push_back(microsoft::adopted_converters());
  domain.families.push_back(microsoft::attention_converters());
  domain.families.push_back(microsoft::dense_converters());
  domain.families.push_back(microsoft::group_query_attention_converters());
  domain.families.push_back(microsoft::normalization_converters());
  domain.families.push_back(microsoft::block_quantized_converters());
  domain.families.push_back(microsoft::quantized_layer_converters());
  domain.families.push_back(microsoft::quantized_converters());
  domain.families.push_back(microsoft::tokenizer_converters());
  return domain;
}

}  // namespace shapevm::onnx
