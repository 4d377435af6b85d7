#include "ops/kernels/table/elements.hpp"

#include <locale.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <limits>

#include "core/strings.hpp"
#include "ops/kernels/avx2.hpp"
#include "ops/kernels/fixed.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

/// A unit of work is one element.
KernelPlan per_element(const KernelRequest& request, const char* description, int64_t cycles,
                       std::function<bool(const KernelArgs&)> run) {
  return {.kernel = fixed_kernel(description, std::move(run)),
          .work = product(request.outputs[0].shape),
          .unit_cost = cycles};
}

template <typename Bits>
bool translate(const KernelArgs& args) {
  const auto* in = static_cast<const std::uint8_t*>(args.data[0]);
  const void* table = args.data[1];
  void* out = args.data[2];
  for (int64_t i = args.begin, end = args.end; i < end; ++i) store_at(out, i, load_at<Bits>(table, in[i]));
  return true;
}

[[gnu::always_inline]] inline void round_floats(const TinyRounding rounding, const KernelArgs& args) {
  // The compiler turns loops of a known length on local arrays into vector code.
  constexpr int64_t piece = 64;
  float in[piece] = {};
  std::uint8_t out[piece];
  for (int64_t first = args.begin; first < args.end; first += piece) {
    const int64_t count = std::min(piece, args.end - first);
    std::memcpy(in, bytes_of(args, 0) + first * sizeof(float), count * sizeof(float));
    if (rounding.gives_powers()) {
      for (int64_t i = 0; i < piece; ++i) out[i] = rounding.to_power(in[i]);
    } else {
      for (int64_t i = 0; i < piece; ++i) out[i] = rounding.to_float(in[i]);
    }
    std::memcpy(bytes_of(args, 1) + first, out, count);
  }
}

SHAPEVM_AVX2 void round_floats_avx2(const TinyRounding& rounding, const KernelArgs& args) {
  round_floats(rounding, args);
}

/// `text` is followed by a zero byte.
template <typename T>
bool parse(std::string_view text, T& value) {
  constexpr std::string_view spaces = " \t\n\v\f\r";
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  text = text.substr(0, text.find_last_not_of(spaces) + 1);
  if (text.empty()) return false;
  const char* const end = text.data() + text.size();
  if constexpr (std::is_floating_point_v<T>) {
    // Unlike from_chars, these take a plus sign, and give infinity or 0 for what is out of range.
    static const locale_t plain = newlocale(LC_ALL_MASK, "C", nullptr);
    char* stop = nullptr;
    value = static_cast<T>(sizeof(T) == 4 ? strtof_l(text.data(), &stop, plain) : strtod_l(text.data(), &stop, plain));
    return stop == end;
  } else {
    const auto [stop, error] =
        std::from_chars(text.data() + (text.size() > 1 && text[0] == '+' && text[1] != '-'), end, value);
    if (stop == end) return error == std::errc();
    double real = 0;
    if (!parse(text, real)) return false;
    real = std::trunc(real);
    if (!(real >= static_cast<double>(std::numeric_limits<T>::min()) &&
          real < std::ldexp(1.0, std::numeric_limits<T>::digits)))
      return false;
    value = static_cast<T>(real);
    return true;
  }
}

template <typename T>
bool parse_all(const KernelArgs& args) {
  for (int64_t i = args.begin; i < args.end; ++i) {
    T value{};
    if (!parse(string_at(args.data[0], i), value)) {
      thread_local char message[100];
      std::snprintf(message, sizeof message, "the string at position %ld is not %s", i,
                    std::is_integral_v<T> ? "a number that an integer can hold" : "a number");
      *args.fault = {.code = ErrorCode::invalid_input, .message = message};
      return false;
    }
    store_at(args.data[1], i, value);
  }
  return true;
}

}  // namespace

KernelPlan plan_byte_copy(const KernelRequest& request) {
  return per_element(request, "copy of bits", 1,
                     [size = element_bytes(request.inputs[0].dtype)](const KernelArgs& args) {
                       copy_run(bytes_of(args, 1) + args.begin * size, bytes_of(args, 0) + args.begin * size,
                                (args.end - args.begin) * size);
                       return true;
                     });
}

KernelPlan plan_byte_table(const KernelRequest& request) {
  const std::size_t size = size_of(request.outputs[0].dtype);
  return per_element(request, "cast by table", 1,
                     size == 1   ? translate<std::uint8_t>
                     : size == 2 ? translate<std::uint16_t>
                     : size == 4 ? translate<std::uint32_t>
                                 : translate<std::uint64_t>);
}

KernelPlan plan_tiny_rounding(const KernelRequest& request, TinyRounding rounding) {
  const bool is_double = request.inputs[0].dtype == DType::float64;
  return per_element(request, "rounding", is_double ? 20 : 2, [=, isa = request.isa](const KernelArgs& args) {
    if (is_double) {
      for (int64_t i = args.begin; i < args.end; ++i) {
        store_at(args.data[1], i, rounding(round_to_odd(load_at<double>(args.data[0], i))));
      }
    } else if (isa == Isa::portable) {
      round_floats(rounding, args);
    } else {
      round_floats_avx2(rounding, args);
    }
    return true;
  });
}

KernelPlan plan_number_parsing(const KernelRequest& request) {
  const DType dtype = request.outputs[0].dtype;
  return per_element(request, "parsing of numbers", 200,
                     dtype == DType::float32   ? parse_all<float>
                     : dtype == DType::float64 ? parse_all<double>
                     : dtype == DType::uint64  ? parse_all<std::uint64_t>
                                               : parse_all<int64_t>);
}

KernelPlan plan_string_equality(const KernelRequest& request) {
  return per_element(request, "equality of strings", 30, [](const KernelArgs& args) {
    for (int64_t i = args.begin; i < args.end; ++i) {
      store_at(args.data[2], i, string_at(args.data[0], i) == string_at(args.data[1], i));
    }
    return true;
  });
}

}  // namespace shapevm::ops
