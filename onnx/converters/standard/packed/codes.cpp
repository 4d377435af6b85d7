// Pack and Unpack: small codes as a stream of bits in words.
#include <bit>

#include "onnx/converter.hpp"

namespace shapevm::onnx {
namespace {

/// Each group of codes is one number, whose digits they are.
struct Grouping {
  std::int64_t radix;
  Integers digit_values;
  int bits;     ///< Of a group.
  DType dtype;  ///< Holds a group or a word.

  explicit Grouping(const Use& use) {
    const bool has_bits = use.find("bits") != nullptr;
    if (has_bits == (use.find("radix") != nullptr) || has_bits == (use.find("group_size") != nullptr)) {
      refuse("it needs either the attribute 'bits', or both 'radix' and 'group_size'");
    }
    if (has_bits && (use.integer("bits") < 1 || use.integer("bits") > 8)) refuse("attribute 'bits' must be 1 to 8");
    radix = has_bits ? std::int64_t{1} << use.integer("bits") : use.integer("radix");
    if (radix < 2 || radix > 256) refuse("attribute 'radix' must be 2 to 256");
    if (use.integer("group_size", 1) < 1) refuse("attribute 'group_size' must be positive");
    std::int64_t range = 1;
    while (size() < use.integer("group_size", 1)) {
      digit_values.push_back(range);
      if (__builtin_mul_overflow(range, radix, &range)) refuse("a group does not fit in int64");
    }
    bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(range - 1)));
    dtype = bits <= 32 ? DType::uint32 : DType::uint64;
  }

  std::int64_t size() const { return std::ssize(digit_values); }
};

Value divided_up(Value count, std::int64_t unit) { return (count + (unit - 1)) / unit; }

Value moved(Value x, std::int64_t from, std::int64_t to) {
  return from == to ? x : emit("move_axis", {x}, {{"source", from}, {"destination", to}});
}

Value padded_at_end(Value x, Argument count) { return emit("pad", {x, concat({Integers{0}, count}), Value(), -1}); }

Value with_last_sizes(Value x, std::int64_t replaced, Argument sizes) {
  return reshape(x, concat({slice(shape_of(x), 0, 0, -replaced), sizes}));
}

/// Reads the last axis as a stream of fields of `from` bits, and cuts it into `count` fields of `to` bits.
Value recut(Value x, int from, int to, Value count, DType dtype) {
  const int pieces = from % to == 0 ? 1 : (to + from - 2) / from + 1;
  if (pieces > 1) x = emit("pad", {x, Integers{0, pieces}, Value(), -1});
  const Value first_bit = emit("range", {0, count}) * to;
  const Value index = first_bit / from, skipped = cast(first_bit - index * from, dtype);
  const auto piece = [&](int number) { return cast(take(x, number == 0 ? index : index + number, -1), dtype); };
  Value fields = emit("shift_right", {piece(0), skipped});
  for (int i = 1; i < pieces; ++i) {
    fields = emit("bitwise_or", {fields, emit("shift_left", {piece(i), i * from - skipped})});
  }
  return emit("bitwise_and", {fields, static_cast<std::int64_t>((std::uint64_t{1} << to) - 1)});
}

int word_bits(DType dtype) {
  if (dtype != DType::uint8 && dtype != DType::uint32) refuse("the words must be uint8 or uint32");
  return dtype == DType::uint8 ? 8 : 32;
}

Results pack(const Use& use) {
  const Grouping grouping(use);
  const DType word = use.dtype("output_type", DType::uint8);
  const std::int64_t axis = use.axis("axis", -1);
  if (use.input(0).dtype() != DType::uint8) refuse("the codes must be uint8");
  Value x = moved(use.input(0), axis, -1);
  require(emit("less_equal", {x, grouping.radix - 1}), "a code is too large for its bits or radix");
  if (grouping.size() > 1) {
    const Value groups = divided_up(extent_of(x, -1), grouping.size());
    x = padded_at_end(x, groups * grouping.size() - extent_of(x, -1));
    x = with_last_sizes(x, 1, concat({groups, Integers{grouping.size()}}));
    x = emit("reduce_sum", {cast(x, grouping.dtype) * grouping.digit_values, -1});
  }
  const Value words = divided_up(size_of(x, -1) * grouping.bits, word_bits(word));
  return moved(cast(recut(x, grouping.bits, word_bits(word), words, grouping.dtype), word), -1, axis);
}

Results unpack(const Use& use) {
  const Grouping grouping(use);
  const std::int64_t axis = use.axis("axis", -1);
  const Value words = moved(use.input(0), axis, -1), count = use.input(1), groups = divided_up(count, grouping.size());
  const int bits = word_bits(words.dtype());
  require(both(less(-1, count), equal(size_of(words, -1), divided_up(groups * grouping.bits, bits))),
          "the number of words does not fit the count of codes");
  Value x = recut(words, bits, grouping.bits, groups, grouping.dtype);
  if (grouping.size() > 1) {
    x = emit("mod", {expand_dims(x, -1) / grouping.digit_values, grouping.radix});
    x = slice(with_last_sizes(x, 2, extent_of(x, -2) * grouping.size()), -1, 0, count);
  }
  return moved(cast(x, DType::uint8), -1, axis);
}

constexpr Converter converters[] = {
    {"Pack", pack},
    {"Unpack", unpack},
};

}  // namespace

std::span<const Converter> code_converters() { return converters; }

}  // namespace shapevm::onnx
