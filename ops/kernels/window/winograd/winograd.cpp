#include "ops/kernels/window/winograd/winograd.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "core/text.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

/// With fewer channels, the transforms cost more than they save.
constexpr int64_t least_depth = 32;
constexpr int64_t least_filters = 16;
/// Transformed weights take 1.6 to 4 times the room, and large ones belong to layers with few positions, which then
/// wait for memory. So the 6 by 6 tile has the lower limit.
constexpr int64_t most_weight_bytes = 6 << 20;
constexpr int64_t most_large_tile_bytes = 5 << 19;
/// Along one axis a point has few taps, so transforming a block's weights for each use costs little, and larger ones
/// are not kept.
constexpr int64_t most_kept_line_bytes = 512 << 10;
/// The product of the dilations: so many tiles interleave, and a box has them all.
constexpr int64_t most_phases = 36;
/// The points of a box are about this large.
constexpr int64_t box_bytes = 192 << 10;
constexpr int64_t least_tiles = 30;
constexpr int64_t most_tiles = 192;
constexpr int most_tile_pixels = 36;
/// Weights in the scratch follow a flag that says whether they are those of the block at hand.
constexpr int64_t flag_bytes = 64;

/// Rows that lie this far apart fall into different cache sets.
constexpr int64_t spread(int64_t bytes) { return round_up(bytes, 64) | 64; }

/// The integer result comes out times the common divisor, modulo 2^32. Its odd factor has an inverse there, and its
/// power of two costs as many bits of range.
int lost_bits(const WinogradScheme& scheme, int axes) {
  return axes * std::countr_zero(static_cast<std::uint32_t>(scheme.common_divisor()));
}

jit::TileTransform back_to_pixels(const PointLayout& layout) {
  const WinogradScheme& scheme = layout.scheme;
  jit::TileTransform transform{DType::float32, scheme.to_pixels, layout.axes, true};
  if (is_float(layout.filters.source)) return transform;
  const std::int32_t common = scheme.common_divisor();
  for (std::vector<std::int32_t>& row : transform.matrix) {
    for (int i = 0; i < scheme.points(); ++i) row[i] *= common / scheme.divisors[i];
  }
  transform.dtype = DType::int32;
  transform.shift = lost_bits(scheme, layout.axes);
  const std::uint32_t odd = static_cast<std::uint32_t>(layout.axes == 2 ? common * common : common) >> transform.shift;
  std::uint32_t inverse = odd;  // Right in 3 bits, and each of Newton's steps doubles them.
  while (inverse * odd != 1) inverse *= 2 - inverse * odd;
  transform.factor = static_cast<std::int32_t>(inverse);
  return transform;
}

/// The fastest scheme whose weights are small enough and, for integers, whose sums fit.
std::optional<PointLayout> choose_scheme(Planner& planner, const ConstantFilters& packed, int axes, int64_t taps) {
  const FilterLayout layout = packed.paired_layout();
  const bool is_exact = !is_float(layout.source);
  const auto attempt = [&](int outputs, int64_t chunks, int64_t most_bytes) -> std::optional<PointLayout> {
    const auto last_taps = static_cast<int>(taps - (chunks - 1) * outputs);
    const int64_t filters = axes == 2 ? 32 : 64;
    PointLayout points{{outputs, chunks > 1 ? std::max(last_taps, outputs) : last_taps, is_exact},
                       axes,
                       chunks,
                       std::min(filters / layout.columns, layout.panels_in_group()),
                       layout};
    points.filters.taps = chunks;
    if (is_exact) points.filters.packed = DType::int16;
    if (points.blocks() * points.points() * points.point_bytes() > most_bytes) return std::nullopt;
    if (is_exact && heaviest_filter(planner, packed) * 255 >= int64_t{1} << (31 - lost_bits(points.scheme, axes))) {
      return std::nullopt;
    }
    return points;
  };
  // Tiles multiply bytes twice as fast as int16, so only the scheme that saves most is left a gain.
  if (packed.layout().has_quads) return axes == 2 && taps == 3 ? attempt(4, 1, most_large_tile_bytes) : std::nullopt;
  if (axes == 1) return attempt(4, divide_up(taps - 1, 4), std::numeric_limits<int64_t>::max());
  if (taps == 5) return is_exact ? std::nullopt : attempt(2, 1, most_weight_bytes);
  if (taps != 3) return std::nullopt;
  std::optional<PointLayout> large = attempt(4, 1, most_large_tile_bytes);
  return large ? large : attempt(2, 1, most_weight_bytes);
}

}  // namespace

/// The tiles of one box, and their points in the scratch. Tiles are ordered by the axes with taps, then by the others.
class Winograd::Box {
 public:
  Box(const Winograd& method, const WindowBlock& block, int zero, std::byte* scratch)
      : method_(method), layout_(method.layout_), block_(block), zero_(zero), outputs_(layout_.scheme.outputs) {
    others_ = block.positions();
    for (int i = 0; i < layout_.axes; ++i) {
      const int index = method.axes_[i];
      const SlidingAxis<int64_t>& axis = block.axes[index];
      lines_[2 - layout_.axes + i] = {&axis, block.first[index] - axis.pad_before, block.count[index],
                                      block.result_strides[index],
                                      divide_up(block.count[index], axis.grain) * axis.dilation};
      others_ /= block.count[index];
    }
    tiles_ = lines_[0].tiles * lines_[1].tiles * others_;
    chunk_rows_ = lines_[1].axis->dilation * others_;
    pixel_bytes_ = layout_.filters.steps() * 4;
    row_bytes_ = round_up(pixel_bytes_, method.vector_);
    result_row_ = layout_.panels * layout_.filters.columns * 4;
    input_stride_ = spread((tiles_ + (layout_.chunks - 1) * chunk_rows_) * row_bytes_);
    result_stride_ = spread(tiles_ * result_row_);
    padding_ = scratch;
    discarded_ = padding_ + spread(pixel_bytes_);
    chunk_taps_ = reinterpret_cast<jit::Tap*>(discarded_ + result_row_);
    inputs_ = discarded_ + result_row_ + spread(layout_.chunks * int64_t{sizeof(jit::Tap)});
    results_ = inputs_ + layout_.points() * input_stride_;
  }

  /// For a box of this many tiles.
  static int64_t scratch_bytes(const PointLayout& layout, int64_t tiles) {
    const int64_t row = spread(layout.filters.steps() * 4);
    const int64_t result_row = layout.panels * layout.filters.columns * 4;
    return row + result_row + spread(layout.chunks * int64_t{sizeof(jit::Tap)}) +
           layout.points() * (spread(tiles * layout.chunks * row) + spread(tiles * result_row));
  }

  /// Fetching a weight costs as much as using it on a few more rows, and so does transforming it. The other transforms
  /// add about a quarter.
  bool gains() const {
    constexpr int64_t fetch_rows = 3;
    constexpr int64_t transform_rows = 6;
    return (tiles_ + fetch_rows + (method_.weights_ ? 0 : transform_rows)) * layout_.points() * layout_.chunks * 5 <
           (block_.positions() + fetch_rows) * method_.direct_cost_;
  }

  void transform_image() {
    std::fill_n(padding_, pixel_bytes_, static_cast<std::byte>(zero_));
    for (int64_t i = 0; i < layout_.chunks; ++i) {
      chunk_taps_[i] = {i * chunk_rows_ * row_bytes_, i * layout_.filters.tap_bytes()};
    }
    Side side{block_.image, padding_, layout_.scheme.points(), inputs_, row_bytes_, input_stride_, pixel_bytes_};
    for (int i = 2 - layout_.axes; i < 2; ++i) {
      const Line& line = lines_[i];
      side.reaches[i] = {line.first_input, line.axis->inputs, line.axis->input_stride, line.axis->dilation,
                         line.tiles + (layout_.chunks - 1) * line.axis->dilation};
    }
    int64_t strides[limits::rank];
    for (int axis = 0; axis < block_.rank; ++axis) {
      strides[axis] = block_.axes[axis].input_stride;
      if (!has_taps(axis)) side.pixels += block_.first[axis] * strides[axis];
    }
    transform(method_.to_points_, side, strides);
  }

  /// `weights` starts with the block's, and may go on with those of later blocks.
  void multiply(std::span<const std::byte> weights) const {
    const Tiles& tiles = method_.tiles_;
    const int64_t point_bytes = layout_.point_bytes();
    jit::TileArgs args{.a = inputs_,
                       .a_row = row_bytes_,
                       .b = weights.data(),
                       .b_row = tiles.panel_bytes(),
                       .b_panel = layout_.filters.panel_bytes(),
                       .c = results_,
                       .c_row = result_row_,
                       .rows = tiles_,
                       .width = round_up(block_.channels * 4, 32),
                       .depth = layout_.filters.steps(),
                       .taps = chunk_taps_,
                       .tap_count = layout_.chunks};
    // The weights lie in the order of their use, so the tiles of one panel share the prefetching of the next.
    const int64_t step = divide_up(args.b_row, divide_up(tiles_, tiles.tile_rows()));
    for (int64_t point = 0; point < layout_.points(); ++point) {
      const bool has_more = weights.data() + weights.size() - args.b >= point_bytes + 2 * args.b_panel;
      args.prefetch_offset = has_more ? args.b_panel : 0;
      args.prefetch_step = has_more ? step : 0;
      tiles.tiles(args);
      args.a += input_stride_;
      args.b += point_bytes;
      args.c += result_stride_;
    }
  }

  /// Returns whether all results are finite.
  bool transform_results() {
    Side side{block_.result, discarded_, outputs_, results_, result_row_, result_stride_, block_.channels * 4};
    for (int i = 2 - layout_.axes; i < 2; ++i) {
      side.reaches[i] = {0, lines_[i].outputs, lines_[i].result_stride, lines_[i].axis->dilation, lines_[i].tiles};
    }
    return transform(method_.to_pixels_, side, block_.result_strides);
  }

 private:
  /// An axis with taps. With only one, that is the second.
  struct Line {
    const SlidingAxis<int64_t>* axis = nullptr;
    int64_t first_input = 0;
    int64_t outputs = 1;
    int64_t result_stride = 0;
    int64_t tiles = 1;
  };

  /// Where tiles lie along one axis of the image or of the result.
  struct Reach {
    int64_t first = 0;
    int64_t size = 1;
    int64_t stride = 0;
    int64_t dilation = 1;
    int64_t tiles = 1;
  };

  /// The image or the result, and its points.
  struct Side {
    const std::byte* pixels;
    const std::byte* outside;  ///< Stands in for a pixel that is not there.
    int extent;                ///< Of a tile, in pixels.
    std::byte* points;
    int64_t row_bytes;
    int64_t point_stride;
    int64_t width;
    Reach reaches[2] = {};
  };

  bool has_taps(int axis) const { return axis == method_.axes_.front() || axis == method_.axes_.back(); }

  /// Calls `visit` with the first pixel of each tile. The tiles of one cell start at neighbouring pixels.
  template <typename Visit>
  void for_each_tile(const Reach& reach, Visit visit) const {
    for (int64_t tile = 0, cell = reach.first; tile < reach.tiles;
         tile += reach.dilation, cell += outputs_ * reach.dilation) {
      for (int64_t phase = 0; phase < reach.dilation; ++phase) visit(cell + phase);
    }
  }

  /// The offset of each position along the axes without taps.
  void find_others(const int64_t* strides, int64_t* offsets) const {
    int64_t count = 1;
    offsets[0] = 0;
    for (int axis = block_.rank; axis-- > 0;) {
      if (has_taps(axis)) continue;
      for (int64_t i = count; i < count * block_.count[axis]; ++i) offsets[i] = offsets[i - count] + strides[axis];
      count *= block_.count[axis];
    }
  }

  bool transform(const jit::Code* code, const Side& side, const int64_t* strides) const {
    const auto function = code->as<jit::TransformFunction>();
    const Reach& down = side.reaches[0];
    const Reach& across = side.reaches[1];
    const int height = layout_.axes == 2 ? side.extent : 1;
    int64_t others[most_tiles];
    find_others(strides, others);
    int64_t whole[most_tile_pixels];
    for (int i = 0; i < height; ++i) {
      for (int j = 0; j < side.extent; ++j) {
        whole[i * side.extent + j] = i * down.dilation * down.stride + j * across.dilation * across.stride;
      }
    }
    const auto holds = [](const Reach& reach, int64_t first, int64_t step) {
      return first + step * reach.dilation >= 0 && first + step * reach.dilation < reach.size;
    };
    const int64_t outside =
        reinterpret_cast<std::intptr_t>(side.outside) - reinterpret_cast<std::intptr_t>(side.pixels);
    std::byte* points = side.points;
    bool is_finite = true;
    const auto visit_tile = [&](int64_t top, int64_t left) {
      const bool is_inside =
          top >= 0 && left >= 0 && holds(down, top, height - 1) && holds(across, left, side.extent - 1);
      for (int64_t other = 0; other < others_; ++other, points += side.row_bytes) {
        const int64_t corner = others[other] + top * down.stride + left * across.stride;
        int64_t clipped[most_tile_pixels];
        for (int i = 0; i < height && !is_inside; ++i) {
          const bool has_line = holds(down, top, i);
          for (int j = 0, at = i * side.extent; j < side.extent; ++j, ++at) {
            clipped[at] = has_line && holds(across, left, j) ? corner + whole[at] : outside;
          }
        }
        is_finite &= function(side.pixels + (is_inside ? corner : 0), is_inside ? whole : clipped, points,
                              side.point_stride, side.width, zero_);
      }
    };
    for_each_tile(down, [&](int64_t top) { for_each_tile(across, [&](int64_t left) { visit_tile(top, left); }); });
    return is_finite;
  }

  const Winograd& method_;
  const PointLayout& layout_;
  const WindowBlock& block_;
  int zero_;
  int outputs_;
  Line lines_[2];
  int64_t others_;
  int64_t tiles_;
  int64_t chunk_rows_;  ///< From a tile to the one that holds its next chunk.
  int64_t pixel_bytes_;
  int64_t row_bytes_;
  int64_t result_row_;
  int64_t input_stride_;  ///< From one point's matrix to the next.
  int64_t result_stride_;
  std::byte* padding_;
  std::byte* discarded_;
  jit::Tap* chunk_taps_;
  std::byte* inputs_;
  std::byte* results_;
};

Winograd::Winograd(jit::CodeCache& cache, PointLayout layout, const ConstantFilters& filters, std::vector<int> axes)
    : layout_(std::move(layout)),
      axes_(std::move(axes)),
      direct_cost_(filters.layout().taps * (filters.layout().has_quads ? 2 : 4)),
      vector_(jit::transform_vector(cache.isa())),
      tiles_(cache,
             jit::kind_for_columns(is_float(layout_.filters.source) ? jit::Factors::float32 : jit::Factors::words,
                                   cache.isa(), layout_.filters.filters)),
      to_points_(jit::compile_tile_transform(
          cache, {layout_.filters.packed, layout_.scheme.to_points, layout_.axes, false, filters.layout().has_quads})),
      to_pixels_(jit::compile_tile_transform(cache, back_to_pixels(layout_))),
      filter_transform_(layout_, filters.paired_layout()) {}

std::optional<Winograd> Winograd::choose(Planner& planner, const ConstantFilters& filters,
                                         std::vector<SlidingAxis<Dim>>& axes, Blocking& blocking) {
  const FilterLayout& layout = filters.layout();
  if (planner.code().isa() == Isa::portable || layout.source == DType::float64 || layout.is_transposed ||
      layout.groups != 1 || layout.depth < least_depth || layout.filters < least_filters ||
      std::ssize(filters.stored()) > most_weight_bytes) {
    return std::nullopt;
  }
  std::vector<int> windowed;
  int64_t phases = 1;
  for (int i = 0; i < std::ssize(axes); ++i) {
    const SlidingAxis<Dim>& axis = axes[i];
    if (!WindowPlanner::has_window(axis)) continue;
    if (axis.stride != 1 || !axis.taps.is_constant() || axis.taps.value() < 3 || windowed.size() == 2 ||
        (!windowed.empty() && axis.taps != axes[windowed[0]].taps) || range_of(axis.outputs).highest <= 4) {
      return std::nullopt;
    }
    windowed.push_back(i);
    phases *= axis.dilation.value();
  }
  if (windowed.empty() || phases > most_phases) return std::nullopt;
  std::optional<PointLayout> points =
      choose_scheme(planner, filters, static_cast<int>(windowed.size()), axes[windowed[0]].taps.value());
  if (!points) return std::nullopt;
  Winograd method(planner.code(), *points, filters, windowed);
  if (method.to_points_ == nullptr || method.to_pixels_ == nullptr) return std::nullopt;
  const int64_t block_bytes = points->points() * points->point_bytes();
  if (points->axes == 2 || points->blocks() * block_bytes <= most_kept_line_bytes) {
    method.weights_ = transformed_filters(planner, *points, filters);
  } else {
    blocking.keeps_channels = true;
    blocking.scratch_bytes = blocking.scratch_bytes + flag_bytes + block_bytes;
  }

  for (const int i : windowed) axes[i].grain = axes[i].dilation * points->scheme.outputs;
  const int64_t tiles =
      std::clamp(box_bytes / (points->points() * points->filters.steps() * 4) / 6 * 6, least_tiles, most_tiles);
  // The tiles that only later chunks read are transformed for two boxes, so a box has several times as many.
  const int64_t cells = std::min(std::max(divide_up(tiles, phases), 3 * (points->chunks - 1)), most_tiles);
  blocking.channels = std::min(points->panels * layout.columns, layout.filters);
  blocking.cells = cells;
  blocking.flops_per_cycle *= 2;
  blocking.scratch_bytes = blocking.scratch_bytes + Box::scratch_bytes(*points, cells * phases);
  return method;
}

bool Winograd::compute(const WindowBlock& block, const std::byte* panels, int zero, std::byte* scratch) const noexcept {
  const int64_t columns = layout_.filters.columns;
  const int64_t bytes = layout_.points() * layout_.point_bytes();
  if (!weights_ && block.has_new_channels) store_at(scratch, 0, false);
  Box box(*this, block, zero, weights_ ? scratch : scratch + flag_bytes + bytes);
  if (!box.gains()) return false;
  if (block.is_new_box) box.transform_image();
  if (block.channels * 4 < vector_) return false;
  if (weights_) {
    const std::span all(static_cast<const std::byte*>(weights_.data()), weights_.bytes());
    box.multiply(all.subspan(block.channel / (layout_.panels * columns) * bytes));
  } else {
    std::byte* const own = scratch + flag_bytes;
    if (!load_at<bool>(scratch)) filter_transform_.apply(panels, divide_up(block.channels, columns), own);
    store_at(scratch, 0, true);
    box.multiply({own, own + bytes});
  }
  return box.transform_results();
}

std::string Winograd::name() const { return cat({"F(", layout_.scheme.outputs, ", ", layout_.scheme.taps, ")"}); }

void Winograd::append_code(std::vector<const jit::Code*>& code) const {
  code.insert(code.end(), {to_points_, to_pixels_});
  for (const jit::Code* function : tiles_.code()) {
    if (std::find(code.begin(), code.end(), function) == code.end()) code.push_back(function);
  }
}

}  // namespace shapevm::ops
