#include "ops/kernels/layers/recurrence.hpp"

#include <algorithm>
#include <cmath>

#include "ops/kernels/layers/vectors.hpp"
#include "ops/kernels/run_context.hpp"
#include "ops/kernels/slots.hpp"

namespace shapevm::ops {
namespace {

constexpr std::int64_t element = sizeof(float);

template <typename T>
struct ConvSlots {
  T channels, length, taps;
};

/// A unit of work is one channel of one sequence.
struct CausalConv {
  std::int64_t dilation;

  /// The usual step of a decoder, where a row is too short for anything but straight code.
  template <int taps>
  static void one_step(const KernelArgs& args, std::int64_t channels) {
    const std::byte *x = bytes_of(args, 0), *weights = bytes_of(args, 1), *bias = bytes_of(args, 2);
    const std::byte* past = bytes_of(args, 3);
    std::byte *y = bytes_of(args, 4), *present = bytes_of(args, 5);
    for (std::int64_t row = args.begin, end = args.end, channel = row % channels; row < end; ++row) {
      auto sum = load_at<float>(bias, channel);
#pragma GCC unroll 4
      for (int tap = 0; tap < taps; ++tap) {
        const float sample = tap < taps - 1 ? load_at<float>(past, row * (taps - 1) + tap) : load_at<float>(x, row);
        sum += load_at<float>(weights, channel * taps + tap) * sample;
        if (tap > 0) store_at(present, row * (taps - 1) + tap - 1, sample);
      }
      store_at(y, row, sum);
      if (++channel == channels) channel = 0;
    }
  }

  void convolve(std::byte* y, const std::byte* x, std::int64_t count, const std::byte* weights, std::int64_t taps,
                float bias) const {
    in_vectors<float>(count, [&]<int lanes, int vectors>(std::int64_t first) {
      Lanes<float, lanes> sums[vectors] = {}, samples;
#pragma GCC unroll 4
      for (auto& sum : sums) sum.values += bias;
      for (std::int64_t tap = 0; tap < taps; ++tap) {
#pragma GCC unroll 4
        for (int i = 0; i < vectors; ++i) {
          samples.load(x, first + tap * dilation + i * lanes);
          sums[i].values += samples.values * load_at<float>(weights, tap);
        }
      }
#pragma GCC unroll 4
      for (int i = 0; i < vectors; ++i) sums[i].store(y, first + i * lanes);
    });
  }

  bool operator()(const KernelArgs& args) const {
    const auto slots = read_slots<ConvSlots>(args);
    if (slots.length == 1 && dilation == 1 && (slots.taps == 3 || slots.taps == 4)) {
      slots.taps == 3 ? one_step<3>(args, slots.channels) : one_step<4>(args, slots.channels);
      return true;
    }
    const std::int64_t history = (slots.taps - 1) * dilation, length = slots.length;
    Pace pace;
    for (std::int64_t row = args.begin; row < args.end; ++row) {
      const std::int64_t channel = row % slots.channels;
      std::byte* joined = args.scratch;
      copy_bytes(joined, bytes_of(args, 3) + row * history * element, history * element);
      copy_bytes(joined + history * element, bytes_of(args, 0) + row * length * element, length * element);
      copy_bytes(bytes_of(args, 5) + row * history * element, joined + length * element, history * element);
      const auto piece = [&](std::int64_t first, std::int64_t last) {
        convolve(bytes_of(args, 4) + (row * length + first) * element, joined + first * element, last - first,
                 bytes_of(args, 1) + channel * slots.taps * element, slots.taps, load_at<float>(args.data[2], channel));
      };
      if (!pace.in_pieces(0, length, slots.taps, piece)) break;
    }
    return true;
  }
};

template <typename T>
struct AttentionSlots {
  T steps, query_heads, key_heads, value_heads, key_size, value_size, decay_size;
};

/// The columns of a state do not affect each other, so a strip of them stays in the first-level cache for all the
/// steps. A unit of work is one value head of one sequence.
struct LinearAttention {
  bool corrects, keeps_states;
  float scale;  ///< 0 for the default.

  /// One step's operands for one head.
  struct Step {
    const std::byte *query, *key, *decay;
    std::int64_t key_size, decay_stride;
  };

  /// A strip of the state, as rows of `lanes * vectors` columns.
  template <int lanes, int vectors>
  struct Strip {
    using Row = Lanes<float, lanes>[vectors];
    std::byte* state;

    /// sums += the rows, each times `weight(row)`.
    template <typename Weight>
    void read(Row& sums, std::int64_t rows, Weight weight) const {
      Lanes<float, lanes> part;
      for (std::int64_t row = 0; row < rows; ++row) {
        const float factor = weight(row);
#pragma GCC unroll 4
        for (int i = 0; i < vectors; ++i) {
          part.load(state, (row * vectors + i) * lanes);
          sums[i].values += part.values * factor;
        }
      }
    }

    /// Decays the state, adds the key times `written`, and reads the result with the first query.
    void write(const Step& step, const Row& written, Row& sums) const {
      Lanes<float, lanes> part;
      for (std::int64_t row = 0; row < step.key_size; ++row) {
        const auto decay = load_at<float>(step.decay, row * step.decay_stride);
        const auto key = load_at<float>(step.key, row), query = load_at<float>(step.query, row);
#pragma GCC unroll 4
        for (int i = 0; i < vectors; ++i) {
          part.load(state, (row * vectors + i) * lanes);
          part.values = part.values * decay + written[i].values * key;
          part.store(state, (row * vectors + i) * lanes);
          sums[i].values += part.values * query;
        }
      }
    }
  };

  template <int lanes, int vectors>
  void run_strip(const KernelArgs& args, std::int64_t unit, std::int64_t column, Pace& pace) const {
    const auto slots = read_slots<AttentionSlots>(args);
    const std::int64_t key_size = slots.key_size, value_size = slots.value_size, heads = slots.value_heads;
    const std::int64_t head = unit % heads, readers = std::max<std::int64_t>(slots.query_heads / heads, 1);
    const std::int64_t query_head = head * slots.query_heads / heads, key_head = head * slots.key_heads / heads;
    const int first_output = corrects ? 6 : 5;
    const float factor = scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(key_size));
    constexpr std::int64_t row_bytes = element * lanes * vectors;
    const Strip<lanes, vectors> strip{args.scratch};
    const auto row_in = [&](int operand, std::int64_t matrix, std::int64_t row) {
      return bytes_of(args, operand) + ((matrix * key_size + row) * value_size + column) * element;
    };
    const auto save = [&](int operand, std::int64_t matrix) {
      for (std::int64_t row = 0; row < key_size; ++row) {
        std::memcpy(row_in(operand, matrix, row), strip.state + row * row_bytes, row_bytes);
      }
    };

    for (std::int64_t row = 0; row < key_size; ++row) {
      std::memcpy(strip.state + row * row_bytes, row_in(3, unit, row), row_bytes);
    }
    const std::int64_t first_token = unit / heads * slots.steps;
    for (std::int64_t token = first_token; token < first_token + slots.steps; ++token) {
      const std::int64_t at = token * heads + head;
      const Step step{bytes_of(args, 0) + (token * slots.query_heads + query_head) * key_size * element,
                      bytes_of(args, 1) + (token * slots.key_heads + key_head) * key_size * element,
                      bytes_of(args, 4) + at * slots.decay_size * element, key_size, slots.decay_size == 1 ? 0 : 1};
      Lanes<float, lanes> written[vectors], sums[vectors] = {};
      if (corrects) {
        strip.read(sums, key_size, [&](std::int64_t row) {
          return load_at<float>(step.key, row) * load_at<float>(step.decay, row * step.decay_stride);
        });
      }
#pragma GCC unroll 4
      for (int i = 0; i < vectors; ++i) {
        written[i].load(bytes_of(args, 2), at * value_size + column + i * lanes);
        if (corrects) written[i].values = (written[i].values - sums[i].values) * load_at<float>(args.data[5], at);
        sums[i] = Lanes<float, lanes>();
      }
      strip.write(step, written, sums);
      for (std::int64_t reader = 0; reader < readers; ++reader) {
        if (reader > 0) {
          strip.read(sums, key_size,
                     [&](std::int64_t row) { return load_at<float>(step.query, reader * key_size + row); });
        }
#pragma GCC unroll 4
        for (int i = 0; i < vectors; ++i) {
          sums[i].values *= factor;
          sums[i].store(bytes_of(args, first_output), (at * readers + reader) * value_size + column + i * lanes);
          sums[i] = Lanes<float, lanes>();
        }
      }
      if (keeps_states) save(first_output + 2, at);
      if (!pace.spend(key_size * (readers + 2) * 4 + 20)) return;
    }
    save(first_output + 1, unit);
  }

  bool operator()(const KernelArgs& args) const {
    Pace pace;
    for (std::int64_t unit = args.begin; unit < args.end && pace.spend(20); ++unit) {
      in_vectors<float>(read_slots<AttentionSlots>(args).value_size, [&]<int lanes, int vectors>(std::int64_t column) {
        if (pace.spend(20)) run_strip<lanes, vectors>(args, unit, column, pace);
      });
    }
    return true;
  }
};

}  // namespace

KernelPlan plan_causal_conv(const KernelRequest& request, std::int64_t dilation) {
  const Dims& x = request.inputs[0].shape;
  const Dim taps = request.inputs[1].shape[1], samples = x[2] + request.inputs[3].shape[2];
  const Dims touched{x[0], x[1], samples};
  return {.kernel = vector_kernel("causal conv", request.isa, CausalConv{dilation}),
          .slots = pack_slots(ConvSlots<Dim>{x[1], x[2], taps}),
          .work = unless_empty(touched, x[0] * x[1]),
          .unit_cost = floor_div(x[2] * taps, 8) + samples,
          .scratch_bytes = unless_empty(touched, samples) * element,
          .unit_flops = x[2] * taps * 2};
}

KernelPlan plan_linear_attention(const KernelRequest& request, bool corrects, double scale) {
  const Dims &queries = request.inputs[0].shape, &values = request.inputs[2].shape, &state = request.inputs[3].shape;
  const Dim flops = values[1] * state[2] * state[3] * (corrects ? 7 : 5);
  const LinearAttention attention{corrects, request.outputs.size() == 3, static_cast<float>(scale)};
  return {.kernel = vector_kernel("linear attention", request.isa, attention),
          .slots = pack_slots(AttentionSlots<Dim>{values[1], queries[2], request.inputs[1].shape[2], values[2],
                                                  queries[3], values[3], request.inputs[4].shape[3]}),
          .work = unless_empty(state, state[0] * state[1]),
          .unit_cost = floor_div(flops, 16) + state[2] * state[3],
          .scratch_bytes = unless_empty(state, state[2]) * (32 * element),
          .unit_flops = flops};
}

}  // namespace shapevm::ops
