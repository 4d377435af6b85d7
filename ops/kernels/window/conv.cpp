// Convolution as a matrix product: the weights times a block of patches, which is gathered just before its use.
#include "core/files/mapped_file.hpp"
#include "core/text.hpp"
#include "jit/cpu.hpp"
#include "ops/kernels/product/gemm.hpp"
#include "ops/kernels/window/segments.hpp"

namespace shapevm::ops {
namespace {

enum Slot {
  rows_slot,
  columns_slot,
  depth_slot,
  slices_slot,
  row_blocks_slot,
  column_blocks_slot,
  input_bytes_slot,
  window_slot
};
enum Operand { weights_operand, image_operand, bias_operand };

constexpr std::int64_t max_columns = 256;

/// What one tap reads from consecutive channels, and the rows that this goes to. Steps count bytes.
struct TapRows {
  std::span<const Segment> segments;
  std::int64_t lane_stride;
  Images images;
  std::byte* row;
  std::int64_t row_step;
};

/// Each store is a whole vector, whose excess the next segment overwrites.
template <int Stride>
SHAPEVM_AVX2 void gather_vectors(const TapRows& job) {
  // More channels at once could all fall into one cache set.
  constexpr std::int64_t group = 8;
  const std::int64_t row_step = job.row_step;
  Images images = job.images;
  for (std::int64_t first = 0; first < job.images.count; first += group, images.first += group * images.step) {
    images.count = std::min(group, job.images.count - first);
    for (const Segment& segment : job.segments) {
      const SegmentReader<Stride> reader(segment, job.lane_stride, images);
      const std::byte* image = images.first;
      std::byte* row = job.row + first * row_step + std::int64_t{segment.position} * 4;
      for (std::int64_t i = 0; i < images.count; ++i, image += images.step, row += row_step) {
        avx2::store(row, reader.read(image));
      }
    }
  }
}

template <typename Word>
void gather_words(const TapRows& job) {
  constexpr std::int64_t size = sizeof(Word);
  for (std::int64_t channel = 0; channel < job.images.count; ++channel) {
    const std::byte* image = job.images.first + channel * job.images.step;
    for (const Segment& segment : job.segments) {
      std::byte* row = job.row + channel * job.row_step + segment.position * size;
      std::memset(row, 0, avx2::lanes * size);
      for (std::int64_t lane = segment.low; lane < segment.high; ++lane) {
        std::memcpy(row + lane * size, image + (segment.offset + lane * job.lane_stride) * size, size);
      }
    }
  }
}

bool is_pointwise(const WindowAxes& axes) {
  return std::all_of(axes.begin(), axes.end(), [](const WindowAxis& axis) {
    return axis.taps == 1 && axis.stride == 1 && axis.pad_before == 0 && axis.pad_after == 0;
  });
}

/// The weights in the order of their use: by group, block of rows and block of depth.
Tensor pack_weights(Planner& planner, const Gemm& gemm, const Strided& weights, std::int64_t groups, const Blocks& rows,
                    std::int64_t depth) {
  const std::int64_t layout[] = {groups, rows.total, rows.step, depth, gemm.element()};
  const auto* source = static_cast<const std::byte*>(weights.constant_data);
  return planner.derived_constant(cat({"conv ", reinterpret_cast<std::uintptr_t>(source), layout}), [&] {
    const std::int64_t row_bytes = depth * gemm.element();
    const std::int64_t bytes = groups * rows.total * row_bytes;
    Tensor packed = allocate_weight(bytes);
    auto* to = static_cast<std::byte*>(packed.mutable_data());
    for (std::int64_t group = 0; group < groups; ++group) {
      for (std::int64_t row = 0; row < rows.total; row += rows.step) {
        for (std::int64_t first = 0; first < depth; first += gemm.depth_block(depth - first)) {
          const std::int64_t piece = gemm.depth_block(depth - first) * gemm.element();
          for (std::int64_t i = row; i < std::min(row + rows.step, rows.total); ++i, to += piece) {
            std::memcpy(to, source + (group * rows.total + i) * row_bytes + first * gemm.element(), piece);
          }
        }
      }
    }
    evict_pages(weights.constant, source, bytes);
    return packed;
  });
}

/// A unit of work is a block of output channels and positions, for one image and group.
class ConvKernel final : public Kernel {
 public:
  ConvKernel(const KernelRequest& request, const Gemm& gemm, const Batch& batch, bool pointwise, Tensor packed)
      : gemm_(gemm),
        batch_(batch),
        epilogue_(request.planner.code(), request.epilogue, static_cast<int>(request.inputs.size())),
        output_(static_cast<int>(request.inputs.size() + request.epilogue.operands.size())),
        isa_(request.isa),
        has_bias_(request.inputs.size() > bias_operand),
        pointwise_(pointwise),
        packed_(std::move(packed)) {}

  const BlockFormula& epilogue() const { return epilogue_; }

  bool run(const KernelArgs& args) const noexcept override {
    const Window window(args.slots + window_slot);
    for_each_unit(args, Blocks::even(args.slots[rows_slot], args.slots[row_blocks_slot], gemm_.tile_rows()),
                  Blocks::even(args.slots[columns_slot], args.slots[column_blocks_slot], gemm_.panel_columns()),
                  [&](const Unit& unit) { run_unit(args, window, unit); });
    return true;
  }

  std::string describe() const override {
    return cat(
        {pointwise_ ? "pointwise conv" : "conv", packed_ ? " with packed weights" : "", epilogue_.description()});
  }

  std::vector<const jit::Code*> code() const override {
    std::vector<const jit::Code*> functions = gemm_.code();
    epilogue_.append_code(functions);
    return functions;
  }

 private:
  /// Writes the rows [first, first + depth) of the patches, where row i is tap i % taps of channel i / taps.
  void gather(const Window& window, std::span<const std::byte> input, const std::byte* image, std::int64_t position,
              std::int64_t columns, std::int64_t first, std::int64_t depth, std::byte* to,
              std::int64_t to_row) const noexcept {
    Segment segments[max_columns];
    const std::int64_t image_step = window.size * gemm_.element();
    for (std::int64_t i = 0; i < std::min(depth, window.taps); ++i) {
      const std::size_t count = window.segments((first + i) % window.taps, position, columns, segments);
      const TapRows job{
          {segments, count},
          window.lane_stride(),
          {image + (first + i) / window.taps * image_step, image_step, divide_up(depth - i, window.taps), input},
          to + i * to_row,
          window.taps * to_row};
      if (gemm_.element() == 8) {
        gather_words<std::uint64_t>(job);
      } else if (isa_ == Isa::portable) {
        gather_words<std::uint32_t>(job);
      } else if (job.lane_stride == 2) {
        gather_vectors<2>(job);
      } else if (job.lane_stride == 1) {
        gather_vectors<1>(job);
      } else {
        gather_vectors<0>(job);
      }
    }
  }

  /// Runs the panels one by one, each of which prefetches its share of the weights that follow these.
  void multiply_packed(jit::TileArgs tiles) const noexcept {
    const std::int64_t width = tiles.width;
    const std::int64_t panel = gemm_.panel_bytes();
    const std::int64_t steps = divide_up(tiles.rows, gemm_.tile_rows()) * tiles.depth;
    const std::int64_t bytes = tiles.rows * tiles.a_row;
    const std::int64_t left = static_cast<const std::byte*>(packed_.data()) + packed_.bytes() - (tiles.a + bytes);
    tiles.prefetch_step = std::min(bytes, left) / (steps * divide_up(width, panel));
    auto ahead = reinterpret_cast<std::intptr_t>(tiles.a) + (left > 0 ? bytes : 0);
    for (std::int64_t offset = 0; offset < width; offset += panel, ahead += steps * tiles.prefetch_step) {
      tiles.width = std::min(panel, width - offset);
      tiles.prefetch_offset = ahead - reinterpret_cast<std::intptr_t>(tiles.b);
      gemm_.tiles(tiles);
      tiles.b += tiles.b_panel;
      tiles.c += panel;
      if (tiles.addend != nullptr) tiles.addend += panel;
    }
  }

  void run_unit(const KernelArgs& args, const Window& window, const Unit& unit) const noexcept {
    const Matrices operands = batch_.locate(args, unit.index);
    const int element = gemm_.element();
    const std::int64_t all_depth = args.slots[depth_slot];
    const std::int64_t position = unit.index % args.slots[slices_slot] * args.slots[columns_slot] + unit.column;
    const std::byte* weights = operands.data[weights_operand] + unit.row * all_depth * element;
    if (packed_) {
      weights = static_cast<const std::byte*>(packed_.data()) +
                (weights - static_cast<const std::byte*>(args.data[weights_operand]));
    }
    jit::TileArgs tiles{};
    tiles.b = args.scratch;
    tiles.c_row = tiles.addend_row = operands.row_strides[output_] * element;
    tiles.c = operands.data[output_] + unit.row * tiles.c_row + unit.column * element;
    tiles.row_bias = has_bias_ ? operands.data[bias_operand] + unit.row * element : nullptr;
    tiles.rows = unit.rows;
    tiles.width = unit.columns * element;
    std::int64_t first = 0;
    do {
      tiles.depth = gemm_.depth_block(all_depth - first);
      if (pointwise_) {
        const Matrix image{operands.data[image_operand], window.size * element, element};
        pack_panels(isa_, element, image.from(first, position), tiles.depth, unit.columns, args.scratch);
        tiles.b_row = gemm_.panel_bytes();
        tiles.b_panel = tiles.depth * tiles.b_row;
      } else {
        // Room for a last whole vector, in an odd number of cache lines so that a panel spreads over all cache sets.
        tiles.b_row = round_up((unit.columns + avx2::lanes) * element, 64) | 64;
        tiles.b_panel = gemm_.panel_bytes();
        const std::span input(static_cast<const std::byte*>(args.data[image_operand]), args.slots[input_bytes_slot]);
        gather(window, input, operands.data[image_operand], position, unit.columns, first, tiles.depth, args.scratch,
               tiles.b_row);
      }
      tiles.a = weights + first * element * (packed_ ? unit.rows : 1);
      tiles.a_row = (packed_ ? tiles.depth : all_depth) * element;
      if (packed_) {
        multiply_packed(tiles);
      } else {
        gemm_.tiles(tiles);
      }
      tiles.row_bias = nullptr;
      tiles.addend = tiles.c;
      first += tiles.depth;
    } while (first < all_depth);
    if (epilogue_) epilogue_.apply(operands, unit, tiles.c, tiles.c_row, args.scratch);
  }

  Gemm gemm_;
  Batch batch_;
  BlockFormula epilogue_;
  int output_;
  Isa isa_;
  bool has_bias_;
  bool pointwise_;
  Tensor packed_;
};

}  // namespace

KernelPlan plan_conv(const KernelRequest& request, const WindowAxes& axes, std::int64_t groups) {
  const Strided& weights = request.inputs[weights_operand];
  const Strided& image = request.inputs[image_operand];
  const Dim depth = product(std::span(weights.shape).subspan(1));
  const Dim rows = exact_div(weights.shape[0], groups);
  KernelPlan plan;
  plan.slots.resize(window_slot);
  Window::append_slots(axes, plan.slots);
  const WindowLayout layout(request, groups,
                            {{0, rows * depth}, {image.strides[0], image.strides[1] * weights.shape[1]}, {0, rows}},
                            plan.slots);

  const Gemm gemm(request.planner.code(), image.dtype);
  Dim row_blocks = ceil_div(rows, gemm.row_block());
  // Deep layers have few positions, so threads must be able to share the channels evenly.
  const int threads = request.planner.threads();
  if (rows.is_constant() && rows.value() > 128) {
    row_blocks = std::min(round_up(row_blocks.value(), threads), divide_up(rows.value(), 64));
  }
  // Small weights stay in cache as they lie.
  const bool packs =
      weights.constant && rows.is_constant() && depth.is_constant() && rows.value() * depth.value() >= 4096;
  Tensor packed;
  if (packs) {
    packed = pack_weights(request.planner, gemm, weights, groups,
                          Blocks::even(rows.value(), row_blocks.value(), gemm.tile_rows()), depth.value());
  }
  const auto kernel = std::make_shared<ConvKernel>(request, gemm, layout.batch, is_pointwise(axes), std::move(packed));

  const std::int64_t column_block =
      jit::host_cpu().l2_bytes >= (1U << 20) && threads <= 2 ? max_columns : max_columns / 2;
  plan.slots[rows_slot] = rows;
  plan.slots[columns_slot] = layout.columns;
  plan.slots[depth_slot] = depth;
  plan.slots[slices_slot] = layout.slices;
  plan.slots[input_bytes_slot] = product(image.shape) * gemm.element();
  plan.slots[row_blocks_slot] = row_blocks;
  plan.slots[column_blocks_slot] = ceil_div(layout.columns, column_block);
  plan.work = layout.count * row_blocks * plan.slots[column_blocks_slot];
  const Dim unit_rows = ceil_div(rows, row_blocks);
  const Dim unit_columns = ceil_div(layout.columns, plan.slots[column_blocks_slot]);
  plan.unit_cost = gemm.cycles(unit_rows + 4, unit_columns, depth);
  plan.unit_flops = 2 * depth * unit_rows * unit_columns;
  const Dim widest = min(layout.columns, column_block);
  plan.scratch_bytes =
      max(min(depth, gemm.max_depth()) * (widest * gemm.element() + 192), kernel->epilogue().scratch_bytes(widest));
  plan.kernel = kernel;
  return plan;
}

}  // namespace shapevm::ops
