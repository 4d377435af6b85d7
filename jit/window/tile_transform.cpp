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
using x86::Vec;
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
    e_.sub(x86::rsp, inputs_ * outputs_ * vector_);
    e_.and_(x86::rsp, -vector_);
    e_.vxorps(total_, total_, total_);
    e_.sub(last_column, vector_);
    if (how_.reads_bytes) {
      e_.vmovd(zero_.xmm(), column.r32());  // The last argument comes in that register.
      e_.vpbroadcastw(zero_, zero_.xmm());
    }
    e_.xor_(column, column);

    // The last vector steps back to end with the row.
    const Label next = e_.newLabel();
    e_.bind(next);
    e_.cmp(column, last_column);
    e_.cmovg(column, last_column);
    e_.mov(pixel_column, column);
    if (how_.reads_bytes) e_.shr(pixel_column, 1);
    e_.add(pixel_column, pixels);
    e_.lea(point, x86::ptr(points, column));
    write_tile();
    e_.cmp(column, last_column);
    e_.lea(column, x86::ptr(column, vector_));
    e_.jl(next);

    e_.vsubps(total_, total_, total_);
    if (vector_ == 64) {
      e_.vextractf32x8(whole_.ymm(), total_.zmm(), 1);
      e_.vorps(total_.ymm(), total_.ymm(), whole_.ymm());
    }
    e_.vptest(total_.ymm(), total_.ymm());
    e_.setz(x86::al);
    e_.vzeroupper();
    e_.mov(x86::rsp, x86::rbp);
    e_.pop(x86::rbp);
    e_.ret();
    e_.align(asmjit::AlignMode::kZero, vector_);
    for (const auto& [bits, label] : constants_) {
      e_.bind(label);
      e_.embedUInt32(bits, vector_ / 4);
    }
  }

 private:
  using Load = std::function<void(int index, const Vec& to)>;
  using Store = std::function<void(int index, const Vec& value)>;

  Vec vec(unsigned id) const { return vector_ == 64 ? Vec(x86::zmm(id)) : Vec(x86::ymm(id)); }

  x86::Mem pixel(int index) {
    e_.mov(offset, x86::qword_ptr(offsets, index * 8));
    return x86::ptr(pixel_column, offset);
  }
  x86::Mem halfway(int index) const { return x86::ptr(x86::rsp, index * vector_); }

  void load_pixel(int index, const Vec& to) {
    e_.emit(how_.reads_bytes ? x86::Inst::kIdVpmovzxbw : x86::Inst::kIdVmovups, to, pixel(index));
    if (how_.reads_bytes) subtract(to, to, zero_);
  }

  void load_point(const Vec& to) {
    e_.vmovups(to, x86::ptr(point));
    e_.add(point, point_stride);
  }

  void store_point(const Vec& value) {
    e_.vmovups(x86::ptr(point), value);
    e_.add(point, point_stride);
  }

  void store_pixel(int index, Vec value) {
    if (is_float_) {
      e_.vaddps(total_, total_, value);
    } else {
      e_.vpmulld(product_, value, constant(how_.factor));
      e_.vpsrad(product_, product_, how_.shift);
      value = product_;
    }
    e_.vmovups(pixel(index), value);
  }

  /// With two axes, the pass that meets the points runs along their rows, so that one cursor walks them all.
  void write_tile() {
    const int lines = how_.axes == 2 ? inputs_ : 0;
    const int last_lines = how_.axes == 2 ? outputs_ : 1;
    if (how_.gives_pixels) {
      const Load from_points = [&](int, const Vec& to) { load_point(to); };
      for (int i = 0; i < lines; ++i) {
        apply(from_points, [&](int j, const Vec& value) { e_.vmovaps(halfway(j * inputs_ + i), value); });
      }
      for (int j = 0; j < last_lines; ++j) {
        const Load from_halfway = [&](int i, const Vec& to) { e_.vmovaps(to, halfway(j * inputs_ + i)); };
        apply(lines > 0 ? from_halfway : from_points,
              [&](int i, const Vec& value) { store_pixel(i * last_lines + j, value); });
      }
      return;
    }
    for (int j = 0; j < lines; ++j) {
      apply([&](int i, const Vec& to) { load_pixel(i * inputs_ + j, to); },
            [&](int i, const Vec& value) { e_.vmovaps(halfway(i * inputs_ + j), value); });
    }
    for (int i = 0; i < last_lines; ++i) {
      const Load from_halfway = [&](int j, const Vec& to) { e_.vmovaps(to, halfway(i * inputs_ + j)); };
      apply(
          lines > 0 ? from_halfway : [&](int j, const Vec& to) { load_pixel(j, to); },
          [&](int, const Vec& value) { store_point(value); });
    }
  }

  /// The matrix times one line. Values are loaded and stored in order.
  void apply(const Load& load, const Store& store) {
    std::vector<Vec> values;
    for (int i = 0; i < inputs_; ++i) load(i, values.emplace_back(vec(i)));
    SmallMatrix matrix = how_.matrix;
    pair_columns(matrix, values);
    for (int i = 0; i < outputs_; ++i) {
      if (i + 1 == outputs_ || !differ_in_signs(matrix[i], matrix[i + 1])) {
        store(i, combine(whole_, matrix[i], values));
        continue;
      }
      Coefficients even = matrix[i];
      Coefficients odd = matrix[i];
      for (int j = 0; j < inputs_; ++j) (matrix[i][j] == matrix[i + 1][j] ? odd : even)[j] = 0;
      const Vec a = combine(even_part_, even, values);
      const Vec b = combine(odd_part_, odd, values);
      add(whole_, a, b);
      store(i, whole_);
      subtract(whole_, a, b);
      store(++i, whole_);
    }
  }

  /// Replaces two values that every row takes in equal amounts by their sum and their difference.
  void pair_columns(SmallMatrix& matrix, std::vector<Vec>& values) {
    Vec spare = first_spare_;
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
  Vec combine(const Vec& to, Coefficients row, const std::vector<Vec>& values) {
    auto first = std::find(row.begin(), row.end(), 1);
    if (first == row.end()) first = std::max_element(row.begin(), row.end(), [](int a, int b) { return !a && b; });
    Vec sum = values[first - row.begin()];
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
        multiply(product_, values[j], row[j]);
        add(to, sum, product_);
      }
      sum = to;
    }
    return sum;
  }

  template <typename Id>
  Id for_dtype(Id for_float, Id for_int16, Id for_int32) const {
    return is_float_ ? for_float : how_.dtype == DType::int16 ? for_int16 : for_int32;
  }

  void add(const Vec& to, const Vec& a, const Vec& b) {
    e_.emit(for_dtype(x86::Inst::kIdVaddps, x86::Inst::kIdVpaddw, x86::Inst::kIdVpaddd), to, a, b);
  }

  void subtract(const Vec& to, const Vec& a, const Vec& b) {
    e_.emit(for_dtype(x86::Inst::kIdVsubps, x86::Inst::kIdVpsubw, x86::Inst::kIdVpsubd), to, a, b);
  }

  void multiply(const Vec& to, const Vec& a, std::int32_t factor) {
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
  const int vector_ = transform_vector(e_.isa);
  // The values of one line are in the registers below these.
  const Vec first_spare_ = vec(8);
  const Vec even_part_ = vec(9);
  const Vec odd_part_ = vec(10);
  const Vec whole_ = vec(11);
  const Vec product_ = vec(12);
  const Vec total_ = vec(13);  ///< Of all float pixels, which is finite only if they all are.
  const Vec zero_ = vec(14);
  std::map<std::uint32_t, Label> constants_;
};

}  // namespace

const Code* compile_tile_transform(CodeCache& cache, const TileTransform& transform) {
  const std::string name =
      cat({"tile_to_", transform.gives_pixels ? "pixels_" : "points_", transform.dtype, "_", transform.matrix.size(),
           "x", transform.matrix[0].size(), "_", transform.axes, "d", transform.reads_bytes ? "_from_bytes" : ""});
  std::string key = cat({name, " ", transform.factor, " ", transform.shift});
  for (const Coefficients& row : transform.matrix) {
    for (const std::int32_t coefficient : row) key += cat({" ", coefficient});
  }
  return cache.get(key, name, [&](Emitter& emitter) { TransformWriter(emitter, transform).write(); });
}

}  // namespace shapevm::jit
