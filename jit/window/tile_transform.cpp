#include "jit/window/tile_transform.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <map>
#include <utility>

#include "core/text.hpp"
#include "jit/emitter.hpp"

namespace shapevm::jit {
namespace {

namespace x86 = asmjit::x86;
using asmjit::Label;
using Coefficients = std::vector<std::int32_t>;

constexpr x86::Gp pixels = x86::rdi;
constexpr x86::Gp offsets = x86::rsi;
constexpr x86::Gp points = x86::rdx;
constexpr x86::Gp point_stride = x86::rcx;
constexpr x86::Gp last_column = x86::r8;
constexpr x86::Gp column = x86::r9;
constexpr x86::Gp pixel_column = x86::r10;
constexpr x86::Gp point = x86::r11;
constexpr x86::Gp offset = x86::rax;

// The values of one line are in the registers below these.
constexpr x86::Ymm first_spare = x86::ymm8;
constexpr x86::Ymm even_part = x86::ymm9;
constexpr x86::Ymm odd_part = x86::ymm10;
constexpr x86::Ymm whole = x86::ymm11;
constexpr x86::Ymm product = x86::ymm12;
constexpr x86::Ymm total = x86::ymm13;  // Of all float pixels, which is finite only if they all are.

bool differ_in_signs(const Coefficients& a, const Coefficients& b) {
  return std::equal(a.begin(), a.end(), b.begin(), [](int x, int y) { return std::abs(x) == std::abs(y); });
}

class TransformWriter {
 public:
  TransformWriter(Emitter& emitter, const TileTransform& transform)
      : e_(emitter),
        how_(transform),
        inputs_(static_cast<int>(transform.matrix[0].size())),
        outputs_(static_cast<int>(transform.matrix.size())),
        is_float_(transform.dtype == DType::float32) {}

  void write() {
    e_.push(x86::rbp);
    e_.mov(x86::rbp, x86::rsp);
    e_.sub(x86::rsp, inputs_ * outputs_ * transform_vector);
    e_.and_(x86::rsp, -transform_vector);
    e_.vxorps(total, total, total);
    e_.sub(last_column, transform_vector);
    e_.xor_(column, column);

    // The last vector steps back to end with the row.
    const Label next = e_.newLabel();
    e_.bind(next);
    e_.cmp(column, last_column);
    e_.cmovg(column, last_column);
    e_.lea(pixel_column, x86::ptr(pixels, column));
    e_.lea(point, x86::ptr(points, column));
    write_tile();
    e_.cmp(column, last_column);
    e_.lea(column, x86::ptr(column, transform_vector));
    e_.jl(next);

    e_.vsubps(total, total, total);
    e_.vptest(total, total);
    e_.setz(x86::al);
    e_.vzeroupper();
    e_.mov(x86::rsp, x86::rbp);
    e_.pop(x86::rbp);
    e_.ret();
    e_.align(asmjit::AlignMode::kZero, transform_vector);
    for (const auto& [bits, label] : constants_) {
      e_.bind(label);
      e_.embedUInt32(bits, transform_vector / 4);
    }
  }

 private:
  using Load = std::function<void(int index, const x86::Ymm& to)>;
  using Store = std::function<void(int index, const x86::Ymm& value)>;

  x86::Mem pixel(int index) {
    e_.mov(offset, x86::qword_ptr(offsets, index * 8));
    return x86::ptr(pixel_column, offset);
  }
  static x86::Mem halfway(int index) { return x86::ptr(x86::rsp, index * transform_vector); }

  void load_point(const x86::Ymm& to) {
    e_.vmovups(to, x86::ptr(point));
    e_.add(point, point_stride);
  }

  void store_point(const x86::Ymm& value) {
    e_.vmovups(x86::ptr(point), value);
    e_.add(point, point_stride);
  }

  void store_pixel(int index, x86::Ymm value) {
    if (is_float_) {
      e_.vaddps(total, total, value);
    } else {
      e_.vpmulld(product, value, constant(how_.factor));
      e_.vpsrad(product, product, how_.shift);
      value = product;
    }
    e_.vmovups(pixel(index), value);
  }

  /// With two axes, the pass that meets the points runs along their rows, so that one cursor walks them all.
  void write_tile() {
    using Ymm = x86::Ymm;
    const int lines = how_.axes == 2 ? inputs_ : 0;
    const int last_lines = how_.axes == 2 ? outputs_ : 1;
    if (how_.gives_pixels) {
      const Load from_points = [&](int, const Ymm& to) { load_point(to); };
      for (int i = 0; i < lines; ++i) {
        apply(from_points, [&](int j, const Ymm& value) { e_.vmovaps(halfway(j * inputs_ + i), value); });
      }
      for (int j = 0; j < last_lines; ++j) {
        const Load from_halfway = [&](int i, const Ymm& to) { e_.vmovaps(to, halfway(j * inputs_ + i)); };
        apply(lines > 0 ? from_halfway : from_points,
              [&](int i, const Ymm& value) { store_pixel(i * last_lines + j, value); });
      }
      return;
    }
    for (int j = 0; j < lines; ++j) {
      apply([&](int i, const Ymm& to) { e_.vmovups(to, pixel(i * inputs_ + j)); },
            [&](int i, const Ymm& value) { e_.vmovaps(halfway(i * inputs_ + j), value); });
    }
    for (int i = 0; i < last_lines; ++i) {
      apply([&](int j, const Ymm& to) { e_.vmovups(to, lines > 0 ? halfway(i * inputs_ + j) : pixel(j)); },
            [&](int, const Ymm& value) { store_point(value); });
    }
  }

  /// The matrix times one line. Values are loaded and stored in order.
  void apply(const Load& load, const Store& store) {
    std::vector<x86::Ymm> values;
    for (int i = 0; i < inputs_; ++i) load(i, values.emplace_back(x86::ymm(static_cast<unsigned>(i))));
    SmallMatrix matrix = how_.matrix;
    pair_columns(matrix, values);
    for (int i = 0; i < outputs_; ++i) {
      if (i + 1 == outputs_ || !differ_in_signs(matrix[i], matrix[i + 1])) {
        store(i, combine(whole, matrix[i], values));
        continue;
      }
      Coefficients even = matrix[i];
      Coefficients odd = matrix[i];
      for (int j = 0; j < inputs_; ++j) (matrix[i][j] == matrix[i + 1][j] ? odd : even)[j] = 0;
      const x86::Ymm a = combine(even_part, even, values);
      const x86::Ymm b = combine(odd_part, odd, values);
      add(whole, a, b);
      store(i, whole);
      subtract(whole, a, b);
      store(++i, whole);
    }
  }

  /// Replaces two values that every row takes in equal amounts by their sum and their difference.
  void pair_columns(SmallMatrix& matrix, std::vector<x86::Ymm>& values) {
    x86::Ymm spare = first_spare;
    for (int j = 0; j + 1 < inputs_; ++j) {
      const auto is_even = [j](const Coefficients& row) { return std::abs(row[j]) == std::abs(row[j + 1]); };
      if (!std::all_of(matrix.begin(), matrix.end(), is_even)) continue;
      subtract(spare, values[j], values[j + 1]);
      add(values[j], values[j], values[j + 1]);
      std::swap(spare, values[j + 1]);
      for (Coefficients& row : matrix) {
        row[j + 1] = row[j] == row[j + 1] ? 0 : std::exchange(row[j], 0);
      }
      ++j;
    }
  }

  /// Gives the register with the sum, which is `to` unless it is just one of the values.
  x86::Ymm combine(const x86::Ymm& to, Coefficients row, const std::vector<x86::Ymm>& values) {
    auto first = std::find(row.begin(), row.end(), 1);
    if (first == row.end()) first = std::max_element(row.begin(), row.end(), [](int a, int b) { return !a && b; });
    x86::Ymm sum = values[first - row.begin()];
    if (*first != 1) multiply(to, std::exchange(sum, to), *first);
    *first = 0;
    for (std::size_t j = 0; j < row.size(); ++j) {
      if (row[j] == 0) continue;
      if (row[j] == 1) {
        add(to, sum, values[j]);
      } else if (row[j] == -1) {
        subtract(to, sum, values[j]);
      } else if (is_float_) {
        if (sum != to) e_.vmovaps(to, sum);
        e_.vfmadd231ps(to, values[j], constant(row[j]));
      } else {
        multiply(product, values[j], row[j]);
        add(to, sum, product);
      }
      sum = to;
    }
    return sum;
  }

  template <typename Id>
  Id for_dtype(Id for_float, Id for_int16, Id for_int32) const {
    return is_float_ ? for_float : how_.dtype == DType::int16 ? for_int16 : for_int32;
  }

  void add(const x86::Ymm& to, const x86::Ymm& a, const x86::Ymm& b) {
    e_.emit(for_dtype(x86::Inst::kIdVaddps, x86::Inst::kIdVpaddw, x86::Inst::kIdVpaddd), to, a, b);
  }

  void subtract(const x86::Ymm& to, const x86::Ymm& a, const x86::Ymm& b) {
    e_.emit(for_dtype(x86::Inst::kIdVsubps, x86::Inst::kIdVpsubw, x86::Inst::kIdVpsubd), to, a, b);
  }

  void multiply(const x86::Ymm& to, const x86::Ymm& a, std::int32_t factor) {
    e_.emit(for_dtype(x86::Inst::kIdVmulps, x86::Inst::kIdVpmullw, x86::Inst::kIdVpmulld), to, a, constant(factor));
  }

  x86::Mem constant(std::int32_t number) {
    const auto word = static_cast<std::uint32_t>(number);
    const std::uint32_t bits =
        for_dtype(std::bit_cast<std::uint32_t>(static_cast<float>(number)), (word & 0xffffU) * 0x10001U, word);
    const auto [place, is_new] = constants_.try_emplace(bits);
    if (is_new) place->second = e_.newLabel();
    return x86::ptr(place->second);
  }

  Emitter& e_;
  const TileTransform& how_;
  int inputs_;
  int outputs_;
  bool is_float_;
  std::map<std::uint32_t, Label> constants_;
};

}  // namespace

const Code* compile_tile_transform(CodeCache& cache, const TileTransform& transform) {
  const std::string name = cat({"tile_to_", transform.gives_pixels ? "pixels_" : "points_", transform.dtype, "_",
                                transform.matrix.size(), "x", transform.matrix[0].size(), "_", transform.axes, "d"});
  std::string key = cat({name, " ", transform.factor, " ", transform.shift});
  for (const Coefficients& row : transform.matrix) {
    for (const std::int32_t coefficient : row) key += cat({" ", coefficient});
  }
  return cache.get(key, name, [&](Emitter& emitter) { TransformWriter(emitter, transform).write(); });
}

}  // namespace shapevm::jit
