#include "ops/kernels/index/indexed.hpp"

#include <algorithm>

#include "ops/kernels/fixed.hpp"
#include "ops/kernels/index/combine.hpp"
#include "ops/kernels/run_context.hpp"
#include "ops/kernels/slots.hpp"
#include "ops/kernels/update.hpp"

namespace shapevm::ops {
namespace {

/// What one indexed access may cost, since it can miss every cache.
constexpr std::int64_t access_cycles = 40;

struct Indices {
  const void* data;
  bool is_narrow;

  std::int64_t operator[](std::int64_t position) const {
    return is_narrow ? load_at<std::int32_t>(data, position) : load_at<std::int64_t>(data, position);
  }
  Indices from(std::int64_t position) const {
    return {static_cast<const std::byte*>(data) + position * (is_narrow ? 4 : 8), is_narrow};
  }
};

/// Counts `index` from the front, and tells whether it is in range.
[[gnu::always_inline]] inline bool wrap(std::int64_t& index, std::int64_t size) {
  index += size & (index >> 63);
  return static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(size);
}

bool report(const KernelArgs& args, std::int64_t value, std::int64_t position, std::int64_t size, int axis) {
  *args.fault = {.value = value, .position = position, .lowest = -size, .highest = size - 1, .axis = axis};
  return false;
}

bool has_narrow_indices(const KernelRequest& request) { return request.inputs[1].dtype == DType::int32; }

// Whole slices.

struct SliceLocator {
  SliceIndexing indexing;
  bool is_narrow;

  /// The number of the slice that index `which` picks, or -1 after a fault. `sizes` are those of the indexed axes.
  std::int64_t locate(const KernelArgs& args, const std::int64_t* sizes, std::int64_t which) const {
    const Indices indices{args.data[1], is_narrow};
    std::int64_t slice = 0;
    for (int i = 0; i < indexing.depth; ++i) {
      const std::int64_t position = which * indexing.depth + i;
      std::int64_t index = indices[position];
      if (!wrap(index, sizes[i])) {
        report(args, indices[position], position, sizes[i], indexing.first_axis + i);
        return -1;
      }
      slice = slice * sizes[i] + index;
    }
    return slice;
  }
};

/// Copies the slices that the single coordinates [first, last) pick, and gives the position of the first bad one.
/// A `fixed_bytes` of 0 stands for `bytes`.
template <std::int64_t fixed_bytes>
std::int64_t copy_slices(std::byte* out, const std::byte* block, Indices indices, std::int64_t first, std::int64_t last,
                         std::int64_t size, std::int64_t bytes) {
  if (fixed_bytes != 0) bytes = fixed_bytes;
  for (; first < last; ++first, out += bytes) {
    std::int64_t index = indices[first];
    if (!wrap(index, size)) break;
    copy_bytes(out, block + index * bytes, bytes);
  }
  return first;
}

/// The sizes of the indexed axes follow.
template <typename T>
struct GatherSlots {
  T indices_per_block, slice_bytes, block_bytes;
};

/// A unit is one slice of the output.
bool gather_slices(const KernelArgs& args, const SliceLocator& locator) {
  const auto [count, bytes, block_bytes] = read_slots<GatherSlots>(args);
  const std::int64_t* sizes = slots_after<GatherSlots>(args);
  const std::int64_t slice_cycles = access_cycles * locator.indexing.depth + bytes / 2;
  const std::int64_t most = std::max<std::int64_t>(Pace::cycles_per_poll / slice_cycles, 1);
  const auto copy = bytes == 4 ? copy_slices<4> : bytes == 8 ? copy_slices<8> : copy_slices<0>;
  std::int64_t block = args.begin == 0 ? 0 : args.begin / count;
  Pace pace;
  for (std::int64_t unit = args.begin; unit < args.end; block += unit == (block + 1) * count ? 1 : 0) {
    const std::int64_t end = std::min({args.end, (block + 1) * count, unit + most});
    if (!pace.spend((end - unit) * slice_cycles)) break;
    const std::int64_t skipped = locator.indexing.is_batched ? 0 : block * count;
    const std::byte* source = bytes_of(args, 0) + block * block_bytes;
    if (locator.indexing.depth == 1) {
      unit = skipped + copy(bytes_of(args, 2) + unit * bytes, source, {args.data[1], locator.is_narrow}, unit - skipped,
                            end - skipped, sizes[0], bytes);
    }
    for (; unit < end; ++unit) {
      const std::int64_t slice = locator.locate(args, sizes, unit - skipped);
      if (slice < 0) return false;
      copy_bytes(bytes_of(args, 2) + unit * bytes, source + slice * bytes, bytes);
    }
  }
  return true;
}

/// The sizes of the indexed axes follow.
template <typename T>
struct ScatterSlots {
  T count, slice_elements, element_bytes, data_bytes;
};

/// One unit, since duplicates must meet in order.
bool scatter_slices(const KernelArgs& args, const SliceLocator& locator, RowCombiner combine_rows) {
  const auto slots = read_slots<ScatterSlots>(args);
  const std::int64_t size = slots.element_bytes, bytes = slots.slice_elements * size;
  std::byte* out = bytes_of(args, 3);
  if (out != args.data[0]) copy_bytes(out, args.data[0], slots.data_bytes);
  Pace pace;
  for (std::int64_t i = 0; i < slots.count && pace.spend(access_cycles + bytes / 2); ++i) {
    const std::int64_t slice = locator.locate(args, slots_after<ScatterSlots>(args), i);
    if (slice < 0) return false;
    std::byte* target = out + slice * bytes;
    const std::byte* update = bytes_of(args, 2) + i * bytes;
    const auto join = [&](std::int64_t first, std::int64_t last) {
      combine_rows(target + first * size, target + first * size, update + first * size, last - first);
    };
    if (combine_rows == nullptr) {
      copy_bytes(target, update, bytes);
    } else if (!pace.in_pieces(0, slots.slice_elements, 2, join)) {
      break;
    }
  }
  return true;
}

void report_slices(const KernelArgs& args, const SliceLocator& locator, const UpdateKernel::Stretches& written) {
  const auto slots = read_slots<ScatterSlots>(args);
  const std::int64_t bytes = slots.slice_elements * slots.element_bytes;
  for (std::int64_t i = 0; i < slots.count; ++i) {
    const std::int64_t slice = locator.locate(args, slots_after<ScatterSlots>(args), i);
    if (slice >= 0) written(slice * bytes, bytes);
  }
}

// Single elements. The "table" is the tensor that is indexed, and the "list" the one that has the indices' shape.

/// One axis of the indices: its size, and how far each tensor moves along it, in elements.
struct ElementAxis {
  std::int64_t size;
  std::int64_t table;
  std::int64_t indices;
  std::int64_t list;
};

/// The last axis of the indices, at one position on the others.
struct ElementRow {
  std::byte* table;
  Indices indices;
  std::byte* list;
  ElementAxis axis;
  std::int64_t indexed_size;
  std::int64_t indexed_stride;
};

/// Gives the number of elements done, which falls short of the row's at a bad index.
template <typename Action>
[[gnu::always_inline]] inline std::int64_t visit_row(const ElementRow& row) {
  const ElementAxis& axis = row.axis;
  std::int64_t i = 0;
  if (axis.indices == 0) {
    // One index serves the whole row.
    std::int64_t index = row.indices[0];
    if (!wrap(index, row.indexed_size)) return 0;
    if (Action::reads && axis.table == 1 && axis.list == 1) {
      copy_run(row.list, row.table + index * row.indexed_stride * Action::size, axis.size * Action::size);
      return axis.size;
    }
  } else if (axis.indices == 1 && axis.list == 1 && !row.indices.is_narrow) {
    // The usual layout, up to the first index that is negative or bad.
    for (; i < axis.size; ++i) {
      const auto index = load_at<std::uint64_t>(row.indices.data, i);
      if (index >= static_cast<std::uint64_t>(row.indexed_size)) [[unlikely]]
        break;
      Action::apply(row.table, i * axis.table + static_cast<std::int64_t>(index) * row.indexed_stride, row.list, i);
    }
  }
  for (; i < axis.size; ++i) {
    std::int64_t index = row.indices[i * axis.indices];
    if (!wrap(index, row.indexed_size)) break;
    Action::apply(row.table, i * axis.table + index * row.indexed_stride, row.list, i * axis.list);
  }
  return i;
}

/// Visits a row and those after it along `down`, and counts likewise. It takes copies, which no store can change.
using RowVisitor = std::int64_t (*)(ElementRow row, ElementAxis down);

template <typename Action>
std::int64_t visit_rows(ElementRow row, ElementAxis down) {
  for (std::int64_t i = 0; i < down.size; ++i) {
    if (const std::int64_t done = visit_row<Action>(row); done < row.axis.size) return i * row.axis.size + done;
    row.table += down.table * Action::size;
    row.list += down.list * Action::size;
    row.indices = row.indices.from(down.indices);
  }
  return down.size * row.axis.size;
}

template <typename T, bool is_gather = false>
struct ElementAction {
  static constexpr std::int64_t size = sizeof(T);
  static constexpr bool reads = is_gather;
};

template <typename T>
struct Read : ElementAction<T, true> {
  static void apply(std::byte* table, std::int64_t at, std::byte* list, std::int64_t i) {
    store_at(list, i, load_at<T>(table, at));
  }
};

template <typename T>
struct Replace : ElementAction<T> {
  static void apply(std::byte* table, std::int64_t at, std::byte* list, std::int64_t i) {
    store_at(table, at, load_at<T>(list, i));
  }
};

template <Primitive primitive, typename T>
struct Join : ElementAction<T> {
  static void apply(std::byte* table, std::int64_t at, std::byte* list, std::int64_t i) {
    store_at(table, at, combine<primitive>(load_at<T>(table, at), load_at<T>(list, i)));
  }
};

template <template <typename> class Action>
RowVisitor visitor_for_size(DType dtype) {
  const std::size_t size = size_of(dtype);
  return size == 1   ? visit_rows<Action<std::uint8_t>>
         : size == 2 ? visit_rows<Action<std::uint16_t>>
         : size == 4 ? visit_rows<Action<std::uint32_t>>
                     : visit_rows<Action<std::uint64_t>>;
}

/// An ElementAxis for each axis follows.
template <typename T>
struct WalkSlots {
  T indexed_size, indexed_stride;
  /// For a scatter, whose unit is a slab of the data: its bytes, its rows of indices, and the rows of all slabs.
  T slab_bytes, slab_rows, rows;
};

/// Walks rows of the indices.
struct ElementWalk {
  std::function<std::int64_t(ElementRow, ElementAxis)> visit;
  int rank;
  int indexed_axis;
  std::int64_t size;  ///< Of an element.
  bool is_narrow;

  static Dims slots(const Strided& table, const Strided& indices, const Strided& list, int indexed_axis,
                    WalkSlots<Dim> named = {}) {
    named.indexed_size = table.shape[indexed_axis];
    named.indexed_stride = table.strides[indexed_axis];
    Dims slots = pack_slots(named);
    for (int i = 0; i < static_cast<int>(indices.shape.size()); ++i) {
      const Dim table_stride = i == indexed_axis ? 0 : table.strides[i];
      slots.insert(slots.end(), {indices.shape[i], table_stride, indices.strides[i], list.strides[i]});
    }
    return slots;
  }

  bool walk(const KernelArgs& args, std::byte* table, std::byte* list, std::int64_t first_row, std::int64_t last_row,
            Pace& pace) const {
    constexpr std::int64_t piece = 1 << 14;
    const auto slots = read_slots<WalkSlots>(args);
    const std::int64_t* axes = slots_after<WalkSlots>(args);
    const auto across = load_at<ElementAxis>(axes, rank - 1);
    const auto down = rank > 1 ? load_at<ElementAxis>(axes, rank - 2) : ElementAxis{1, 0, 0, 0};
    for (std::int64_t number = first_row; number < last_row && across.size > 0;) {
      ElementRow row{table, {args.data[1], is_narrow}, list, across, slots.indexed_size, slots.indexed_stride};
      const auto move = [&](const ElementAxis& axis, std::int64_t steps) {
        row.table += steps * axis.table * size;
        row.list += steps * axis.list * size;
        row.indices = row.indices.from(steps * axis.indices);
      };
      // Short rows go together, as far as the next to last axis reaches.
      ElementAxis rows = down;
      rows.size = last_row - number;
      if (rows.size > 1) rows.size = std::min(rows.size, piece / across.size + 1);
      std::int64_t rest = number;
      for (int i = rank - 2; i >= 0; --i) {
        const auto axis = load_at<ElementAxis>(axes, i);
        const std::int64_t quotient = i == 0 ? 0 : rest / axis.size, position = rest - quotient * axis.size;
        if (i == rank - 2) rows.size = std::min(rows.size, axis.size - position);
        move(axis, position);
        rest = quotient;
      }
      for (std::int64_t first = 0; first < across.size; first += piece) {
        row.axis.size = std::min(piece, across.size - first);
        const std::int64_t count = rows.size * row.axis.size;
        if (const std::int64_t done = visit(row, rows); done < count) {
          const std::int64_t bad =
              row.indices[done / row.axis.size * down.indices + done % row.axis.size * across.indices];
          return report(args, bad, number * across.size + first + done, row.indexed_size, indexed_axis);
        }
        if (!pace.spend(count * access_cycles)) return true;
        move(across, row.axis.size);
      }
      number += rows.size;
    }
    return true;
  }
};

ElementWalk element_walk(const KernelRequest& request, int axis, RowVisitor visit) {
  return {visit, static_cast<int>(request.inputs[1].shape.size()), axis, element_bytes(request.inputs[0].dtype),
          has_narrow_indices(request)};
}

/// A unit is a slab of the data that no other unit's indices reach, so it is copied and updated while in cache.
bool scatter_elements(const KernelArgs& args, const ElementWalk& walk) {
  constexpr std::int64_t cached_bytes = 8192;
  const auto slots = read_slots<WalkSlots>(args);
  const std::int64_t bytes = slots.slab_bytes;
  std::byte* out = bytes_of(args, 3);
  const std::int64_t together = cached_bytes / (bytes + 1) + 1;
  Pace pace;
  for (std::int64_t first = args.begin; first < args.end && pace.spend(together * bytes); first += together) {
    const std::int64_t last = std::min(first + together, args.end);
    if (out != args.data[0]) copy_bytes(out + first * bytes, bytes_of(args, 0) + first * bytes, (last - first) * bytes);
    const std::int64_t last_row = std::min(last * slots.slab_rows, slots.rows);
    if (!walk.walk(args, out, bytes_of(args, 2), first * slots.slab_rows, last_row, pace)) return false;
  }
  return true;
}

void report_elements(const KernelArgs& args, ElementWalk walk, const UpdateKernel::Stretches& written) {
  std::byte* const out = bytes_of(args, 3);
  walk.visit = [&](ElementRow row, ElementAxis down) {
    for (std::int64_t at = 0; at < down.size * row.axis.size; ++at) {
      const std::int64_t r = at / row.axis.size, i = at % row.axis.size;
      std::int64_t index = row.indices[r * down.indices + i * row.axis.indices];
      if (!wrap(index, row.indexed_size)) continue;
      written(row.table - out + (r * down.table + i * row.axis.table + index * row.indexed_stride) * walk.size,
              walk.size);
    }
    return down.size * row.axis.size;
  };
  const auto slots = read_slots<WalkSlots>(args);
  Pace pace;
  walk.walk(args, out, bytes_of(args, 2), 0, slots.slab_rows > 0 ? slots.rows : 0, pace);
}

void append_sizes(Dims& slots, const Dims& shape, const SliceIndexing& indexing) {
  const auto first = shape.begin() + indexing.first_axis;
  slots.insert(slots.end(), first, first + indexing.depth);
}

}  // namespace

KernelPlan plan_gather_slices(const KernelRequest& request, SliceIndexing indexing) {
  const Strided& data = request.inputs[0];
  const ThreeAxes axes(data.shape, indexing.first_axis, indexing.first_axis + indexing.depth);
  const Dims& index_shape = request.inputs[1].shape;
  const int index_rank = static_cast<int>(index_shape.size());
  const Dim count =
      indexing.is_batched ? ThreeAxes(index_shape, indexing.first_axis, index_rank - 1).along : product(index_shape);
  // With nothing to copy, one pass over the indices still checks them.
  const Dim bytes = select(equal(axes.outer, 0), 0, axes.inner * element_bytes(data.dtype));
  const Dim blocks = indexing.is_batched ? axes.outer : select(equal(bytes, 0), 1, axes.outer);
  Dims slots = pack_slots(GatherSlots<Dim>{count, bytes, axes.along * bytes});
  append_sizes(slots, data.shape, indexing);
  const SliceLocator locator{indexing, has_narrow_indices(request)};
  const auto run = [locator](const KernelArgs& args) { return gather_slices(args, locator); };
  return {.kernel = fixed_kernel("gather", run),
          .slots = slots,
          .work = blocks * count,
          .unit_cost = floor_div(bytes, 8) + 3,
          .picks_from_table = true};
}

KernelPlan plan_scatter_slices(const KernelRequest& request, int depth, std::optional<Primitive> primitive) {
  const Strided& data = request.inputs[0];
  const ThreeAxes axes(data.shape, 0, depth);
  const Dims& index_shape = request.inputs[1].shape;
  const Dim count = product(std::span(index_shape).first(index_shape.size() - 1));
  const Dim bytes = axes.inner * element_bytes(data.dtype);
  const SliceLocator locator{{0, depth}, has_narrow_indices(request)};
  Dims slots = pack_slots(ScatterSlots<Dim>{count, axes.inner, element_bytes(data.dtype), axes.along * bytes});
  append_sizes(slots, data.shape, locator.indexing);
  const RowCombiner combine_rows = primitive ? row_combiner(*primitive, data.dtype, request.isa) : nullptr;
  const auto run = [=](const KernelArgs& args) { return scatter_slices(args, locator, combine_rows); };
  const auto writes = [=](const KernelArgs& args, const auto& written) { report_slices(args, locator, written); };
  return {update_kernel("scatter", run, writes), slots, 1, max(product(data.shape), count * max(axes.inner, 1))};
}

KernelPlan plan_gather_elements(const KernelRequest& request, int axis) {
  const ElementWalk walk = element_walk(request, axis, visitor_for_size<Read>(request.inputs[0].dtype));
  const Dims& shape = request.inputs[1].shape;
  const auto run = [walk](const KernelArgs& args) {
    Pace pace;
    return walk.walk(args, bytes_of(args, 0), bytes_of(args, 2), args.begin, args.end, pace);
  };
  return {.kernel = fixed_kernel("gather elements", run),
          .slots = ElementWalk::slots(request.inputs[0], request.inputs[1], request.outputs[0], axis),
          .work = unless_empty(shape, ThreeAxes(shape, 0, walk.rank - 1).along),
          .unit_cost = shape.back(),
          .picks_from_table = true};
}

KernelPlan plan_scatter_elements(const KernelRequest& request, int axis, std::optional<Primitive> primitive) {
  const Strided& data = request.outputs[0];
  const Dims& shape = request.inputs[1].shape;
  const auto joining = []<Primitive chosen, typename T>() -> RowVisitor { return visit_rows<Join<chosen, T>>; };
  const ElementWalk walk = element_walk(
      request, axis,
      primitive ? pick_combination(*primitive, data.dtype, joining) : visitor_for_size<Replace>(data.dtype));

  const int slab_axes = axis == 0 ? 0 : 1;
  const ThreeAxes slabs(data.shape, 0, slab_axes);
  const ThreeAxes rows(shape, slab_axes, walk.rank - 1);
  const Dims slots = ElementWalk::slots(data, request.inputs[1], request.inputs[2], axis,
                                        {.slab_bytes = unless_empty(data.shape, slabs.inner * walk.size),
                                         .slab_rows = unless_empty(shape, rows.along),
                                         .rows = rows.outer * rows.along});
  // Any index into empty data is bad, and the first unit finds it.
  const Dim work = select(equal(product(data.shape), 0), 1, slabs.along);
  const auto run = [walk](const KernelArgs& args) { return scatter_elements(args, walk); };
  const auto writes = [walk](const KernelArgs& args, const auto& written) { report_elements(args, walk, written); };
  return {update_kernel("scatter elements", run, writes), slots, work,
          floor_div(slabs.inner, 4) + rows.along * rows.inner + 20};
}

}  // namespace shapevm::ops
