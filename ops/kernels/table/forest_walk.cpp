// Walks eight rows down one tree at once or, for the last few rows, one row down eight trees.
//
// A step is three dependent loads with no branch, so eight walks keep the load units busy, where vector gathers would
// take longer than the same loads one by one. Each row adds its leaves in the order of the trees, in either form.
#include <algorithm>
#include <cmath>
#include <memory>

#include "core/text.hpp"
#include "ops/kernels/fixed.hpp"
#include "ops/kernels/run_context.hpp"
#include "ops/kernels/slots.hpp"
#include "ops/kernels/table/forest.hpp"

namespace shapevm::ops {
namespace {

using std::int32_t;
using std::int64_t;
using std::uint32_t;

template <typename T>
struct WalkSlots {
  T rows, row_stride, feature_stride;
};

template <typename Real>
class ForestKernel final : public Kernel {
  using Trees = Forest<Real>;
  using Key = typename Trees::Key;
  static constexpr int lanes = Trees::lanes;

 public:
  /// `storage` owns the Forest that its data points at.
  ForestKernel(Tensor storage, const ForestSettings& settings)
      : storage_(std::move(storage)), forest_(*static_cast<const Trees*>(storage_.data())), settings_(settings) {
    for (const auto& tree : forest_.trees) row_cost_ += 2 * std::min(tree.depth, 32) + 4;
    row_cost_ += 3 * columns_ + 2 * forest_.width;
    // A block's keys and sums stay in the first cache level, beside the top of a tree.
    block_ = std::clamp<int64_t>((20 << 10) / row_bytes() / lanes, 1, 32) * lanes;
  }

  KernelPlan plan(std::shared_ptr<const Kernel> self, const Strided& x) const {
    return {.kernel = std::move(self),
            .slots = pack_slots(WalkSlots<Dim>{x.shape[0], x.strides[0], x.strides[1]}),
            .work = settings_.outputs == 0 ? 0 : ceil_div(x.shape[0], block_),
            .unit_cost = min(x.shape[0], block_) * row_cost_,
            .scratch_bytes = block_ * row_bytes()};
  }

  std::string describe() const override { return cat({"ensemble of ", forest_.trees.size(), " trees"}); }

  bool run(const KernelArgs& args) const noexcept override {
    const WalkSlots<int64_t> slots = read_slots<WalkSlots>(args);
    auto* sums = reinterpret_cast<Real*>(args.scratch);
    auto* keys = reinterpret_cast<Key*>(sums + block_ * forest_.width);
    Pace pace;
    for (int64_t first = args.begin * block_; first < args.end * block_; first += block_) {
      const int64_t rows = std::min(block_, slots.rows - first);
      for (int64_t row = 0; row < rows; ++row) {
        Key* key = keys_of(keys, row);
        *key = 0;  // Leaves read column 0, even where no branch does.
        for (const int32_t feature : forest_.features) {
          *key = Trees::key_of(
              load_at<Real>(args.data[0], (first + row) * slots.row_stride + feature * slots.feature_stride));
          key += lanes;
        }
      }
      // NaN stands for an extreme of no weights.
      std::fill_n(sums, rows * forest_.width, settings_.aggregate == Aggregate::sum ? Real{0} : Real{NAN});
      const int64_t grouped = rows / lanes * lanes;
      if (!walk_rows(keys, sums, grouped, pace) || !walk_trees(keys, sums, grouped, rows, pace)) return true;
      auto* out = static_cast<Real*>(args.data[7]) + first * settings_.outputs;
      for (int64_t row = 0; row < rows; ++row) {
        for (const Real sum : std::span(sums + row * forest_.width, settings_.outputs)) {
          *out++ = settings_.aggregate != Aggregate::sum && std::isnan(sum) ? 0 : sum;
        }
      }
    }
    return true;
  }

 private:
  int64_t row_bytes() const { return (columns_ + forest_.width) * int64_t{sizeof(Real)}; }

  /// The keys of a group of rows lie column by column.
  Key* keys_of(Key* keys, int64_t row) const { return keys + row / lanes * lanes * columns_ + row % lanes; }

  /// Moves each lane to its leaf. Lane i reads the keys at `keys + i * key_step`.
  template <int key_step>
  [[gnu::always_inline]] void descend(uint32_t (&at)[lanes], int32_t depth, const Key* keys) const {
    constexpr int32_t steps_per_look = 4;
    const auto* nodes = forest_.nodes.data();
    for (int32_t left = depth; left > 0;) {
      for (const int32_t stop = std::max(left - steps_per_look, 0); left > stop; --left) {
#pragma GCC unroll 8
        for (int lane = 0; lane < lanes; ++lane) {
          const auto& node = nodes[at[lane]];
          at[lane] =
              node.next + (static_cast<Key>((keys + lane * key_step)[node.column] - node.low) <= node.span ? 1 : 0);
        }
      }
      if (left <= steps_per_look / 2) continue;
      Key spans = Trees::every_key;
#pragma GCC unroll 8
      for (const uint32_t position : at) spans &= nodes[position].span;
      if (spans == Trees::every_key) return;
    }
  }

  /// Adds the first `count` lanes' leaves. Lane i has the sums at `sums + i * step`.
  [[gnu::always_inline]] void add_leaves(const uint32_t (&at)[lanes], int64_t count, Real* sums, int64_t step) const {
    typedef Real Vector __attribute__((vector_size(16)));
    const auto* nodes = forest_.nodes.data();
    const Real* weights = forest_.weights.data();
    const int64_t width = forest_.width;
    if (forest_.is_dense) {
      for (int64_t output = 0; output < width; output += Trees::vector) {
#pragma GCC unroll 8
        for (int lane = 0; lane < lanes; ++lane) {
          if (lane >= count) break;
          Real* sum = sums + lane * step + output;
          store_at(sum, 0, load_at<Vector>(sum) + load_at<Vector>(weights + nodes[at[lane]].low * width + output));
        }
      }
      return;
    }
    Key leaves[lanes];
#pragma GCC unroll 8
    for (int lane = 0; lane < lanes; ++lane) leaves[lane] = nodes[at[lane]].low;
    for (int64_t lane = 0; lane < count; ++lane) add_sparse(leaves[lane], sums + lane * step);
  }

  void add_sparse(Key leaf, Real* sums) const {
    for (int32_t i = forest_.leaf_starts[leaf]; i < forest_.leaf_starts[leaf + 1]; ++i) {
      Real& sum = sums[forest_.targets[i]];
      const Real weight = forest_.weights[i];
      if (settings_.aggregate == Aggregate::sum) {
        sum += weight;
      } else if (!(settings_.aggregate == Aggregate::min ? sum <= weight : sum >= weight)) {
        sum = weight;
      }
    }
  }

  bool walk_rows(Key* keys, Real* sums, int64_t rows, Pace& pace) const {
    if (rows == 0) return true;
    for (const auto [root, depth] : forest_.trees) {
      for (int64_t row = 0; row < rows; row += lanes) {
        uint32_t at[lanes] = {root, root, root, root, root, root, root, root};
        descend<1>(at, depth, keys + row * columns_);
        add_leaves(at, lanes, sums + row * forest_.width, forest_.width);
      }
      if (!pace.spend(rows * (4 * int64_t{depth} + forest_.width))) return false;
    }
    return true;
  }

  bool walk_trees(Key* keys, Real* sums, int64_t first_row, int64_t rows, Pace& pace) const {
    for (int64_t first = 0; first < std::ssize(forest_.trees) && first_row < rows; first += lanes) {
      const int64_t count = std::min<int64_t>(lanes, std::ssize(forest_.trees) - first);
      for (int64_t row = first_row; row < rows; ++row) {
        uint32_t at[lanes];
        int32_t depth = 0;
#pragma GCC unroll 8
        for (int lane = 0; lane < lanes; ++lane) {
          const auto& tree = forest_.trees[first + std::min<int64_t>(lane, count - 1)];
          at[lane] = tree.root;
          depth = std::max(depth, tree.depth);
        }
        descend<0>(at, depth, keys_of(keys, row));
        add_leaves(at, count, sums + row * forest_.width, 0);
        if (!pace.spend(lanes * (4 * int64_t{depth} + forest_.width))) return false;
      }
    }
    return true;
  }

  Tensor storage_;
  const Trees& forest_;
  ForestSettings settings_;
  int64_t columns_ = std::max<int64_t>(std::ssize(forest_.features), 1);
  int64_t row_cost_ = 0;
  int64_t block_ = 0;  ///< Rows in a unit of work.
};

template <typename Real>
KernelPlan plan_for(const KernelRequest& request, const ForestSettings& settings) {
  const std::span<const Strided> tables = std::span(request.inputs).subspan(1);
  std::string key = cat({"forest ", request.inputs[0].dtype, " ", settings.features, " ", settings.outputs, " ",
                         static_cast<int>(settings.aggregate)});
  for (const Strided& table : tables) {
    if (!table.constant) throw Error(ErrorCode::unsupported, "the trees of 'tree_ensemble' must be constants");
    key += cat({" ", reinterpret_cast<std::uintptr_t>(table.constant_data), " ", table.shape[0].value()});
  }
  Tensor storage = request.planner.derived_constant(key, [&] {
    auto* forest = new Forest<Real>(tables, settings);
    return Tensor::borrow(
        DType::uint8, {sizeof *forest}, forest, [](void* owned) { delete static_cast<Forest<Real>*>(owned); }, forest);
  });
  const auto kernel = std::make_shared<ForestKernel<Real>>(std::move(storage), settings);
  return kernel->plan(kernel, request.inputs[0]);
}

}  // namespace

KernelPlan plan_tree_ensemble(const KernelRequest& request, const ForestSettings& settings) {
  return request.inputs[0].dtype == DType::float32 ? plan_for<float>(request, settings)
                                                   : plan_for<double>(request, settings);
}

}  // namespace shapevm::ops
