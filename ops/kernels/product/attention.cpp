#include "ops/kernels/product/attention.hpp"

#include <cmath>

#include "core/text.hpp"
#include "jit/cpu.hpp"
#include "ops/kernels/product/batch.hpp"
#include "ops/kernels/product/gemm.hpp"
#include "ops/kernels/slots.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

template <typename T>
struct AttentionSlots {
  T queries, keys, depth, width, blocks, has_scores, column_blocks;
};

enum Operand { q_operand, k_operand, v_operand, scores_operand };

/// A block of queries is small enough for its scores to stay in cache, and large enough to pay for reading the keys.
constexpr int64_t fewest_queries = 24;
constexpr int64_t most_queries = 72;

/// A unit of work is one block of queries at one batch index. Where there are several, they share packed keys and
/// values.
class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const KernelRequest& request, const Epilogue& scores, const Batch& batch,
                  const std::optional<ScoreMask>& mask)
      : isa_(request.isa),
        keys_(request.planner.code(), request.inputs[k_operand].dtype),
        values_(request.planner.code(), request.inputs[v_operand].dtype),
        batch_(batch),
        scores_(request.planner.code(), scores, static_cast<int>(request.inputs.size())),
        output_(request, static_cast<int>(request.inputs.size() + scores.operands.size())),
        mask_(mask),
        mask_operand_(static_cast<int>(request.inputs.size()) + (mask ? mask->operand : 0)) {}

  Dim cycles(Dim rows, const AttentionSlots<Dim>& sizes) const {
    constexpr int softmax_as_depth = 64;
    return keys_.cycles(
        rows, sizes.keys,
        select(sizes.has_scores, 0, sizes.depth) + ceil_div(sizes.width, sizes.column_blocks) + softmax_as_depth);
  }

  Dim scratch_bytes(Dim rows, const AttentionSlots<Dim>& sizes) const {
    const Dim packed = keys_.packed_bytes(sizes.keys, sizes.depth) + values_.packed_bytes(sizes.width, sizes.keys);
    const Dim products =
        max(keys_.scratch_bytes(rows, sizes.keys, sizes.depth),
            output_.scratch_bytes(rows, sizes.width, values_.scratch_bytes(rows, sizes.width, sizes.keys)));
    return select(less(1, sizes.blocks), packed, 0) + rows * (sizes.keys * 4 + 128) +
           max(products, scores_.scratch_bytes(sizes.keys));
  }

  bool run(const KernelArgs& args) const noexcept override {
    const auto sizes = read_slots<AttentionSlots>(args);
    const bool packs = sizes.blocks > 1;
    const int64_t panel = keys_.panel_bytes();
    std::byte* const values = args.scratch + (packs ? sizes.depth * round_up(sizes.keys * 4, panel) : 0);
    std::byte* const rest = values + (packs ? sizes.keys * round_up(sizes.width * 4, panel) : 0);
    Shared shared_k;
    Shared shared_v;
    for_each_unit(args, Blocks::even(sizes.queries, sizes.blocks, keys_.tile_rows()),
                  Blocks::even(sizes.width, sizes.column_blocks, keys_.panel_columns()), [&](const Unit& unit) {
                    const Matrices operands = batch_.locate(args, unit.index);
                    const Matrix k = operands.matrix(k_operand, keys_.right_element());
                    const Matrix v = operands.matrix(v_operand, values_.right_element());
                    if (!packs) return run_unit(sizes, operands, unit, sizes.keys, k, v.from(0, unit.column), rest);
                    if (shared_k.becomes(k)) keys_.pack(k, sizes.keys, sizes.depth, args.scratch);
                    if (shared_v.becomes(v)) values_.pack(v, sizes.width, sizes.keys, values);
                    run_unit(sizes, operands, unit, visible_keys(sizes, operands, unit, shared_k, shared_v),
                             {args.scratch}, {values}, rest);
                  });
    return true;
  }

  std::string describe() const override {
    return cat({"attention: matmul", scores_.description(), mask_ ? " on the visible keys" : "", ", then matmul",
                output_.description()});
  }

  std::vector<const jit::Code*> code() const override {
    std::vector<const jit::Code*> functions = keys_.code();
    if (values_.right_element() < keys_.right_element()) functions = values_.code();
    scores_.append_code(functions);
    output_.append_code(functions);
    return functions;
  }

 private:
  /// The keys or the values that are packed at present.
  struct Shared {
    bool becomes(const Matrix& next) {
      const bool is_new = next.data != matrix.data;
      if (is_new) *this = {next};
      return is_new;
    }
    double largest(Isa isa, int element, int64_t rows, int64_t columns) {
      if (magnitude < 0) magnitude = largest_magnitude(isa, element, matrix, rows, columns);
      return magnitude;
    }

    Matrix matrix;
    float magnitude = -1;
  };

  /// Leaving out the others changes no result: a huge key could outweigh its mask, and 0 times an infinite value is
  /// NaN.
  int64_t visible_keys(const AttentionSlots<int64_t>& sizes, const Matrices& operands, const Unit& unit, Shared& k,
                       Shared& v) const noexcept {
    if (!mask_ || sizes.keys == 0) return sizes.keys;
    const Matrix mask = operands.matrix(mask_operand_, mask_->is_added ? 4 : 1).from(unit.row, 0);
    if (mask_->visible_keys(mask, 1, sizes.keys, 0) == sizes.keys) return sizes.keys;
    if (!std::isfinite(v.largest(isa_, values_.right_element(), sizes.keys, sizes.width))) return sizes.keys;
    const Matrix q = operands.matrix(q_operand, 4).from(unit.row, 0);
    const double bound = k.largest(isa_, keys_.right_element(), sizes.depth, sizes.keys) *
                         static_cast<double>(sizes.depth) * largest_magnitude(isa_, 4, q, unit.rows, sizes.depth);
    return mask_->visible_keys(mask, unit.rows, sizes.keys, bound);
  }

  void run_unit(const AttentionSlots<int64_t>& sizes, const Matrices& operands, const Unit& unit, int64_t keys,
                const Matrix& k, const Matrix& v, std::byte* scores) const noexcept {
    const auto multiply = [&](const Gemm& gemm, const Product& product, int64_t columns, int64_t depth,
                              std::byte* scratch) {
      sizes.blocks > 1 ? gemm.multiply_packed(product, columns, depth, scratch) : gemm.multiply(product, scratch);
    };
    // An odd number of cache lines, so that the rows spread over all cache sets.
    const int64_t scores_row = round_up(keys * 4, 64) | 64;
    std::byte* const scratch = scores + unit.rows * scores_row;
    if (sizes.has_scores != 0) {
      const Matrix given = operands.matrix(scores_operand, 4).from(unit.row, 0);
      for (int64_t i = 0; i < unit.rows; ++i) std::memcpy(scores + i * scores_row, given.from(i, 0).data, keys * 4);
    } else if (keys > 0) {
      const Matrix q = operands.matrix(q_operand, 4).from(unit.row, 0);
      multiply(keys_, {q, k, scores, scores_row, unit.rows, keys, sizes.depth}, sizes.keys, sizes.depth, scratch);
    }
    if (scores_ && keys > 0)
      scores_.apply(operands, {unit.index, unit.row, unit.rows, 0, keys}, scores, scores_row, scratch);
    const BlockOutput::Place sums = output_.place(operands, unit, scratch);
    multiply(values_,
             {{scores, scores_row, 4},
              v,
              sums.c,
              sums.c_row,
              unit.rows,
              unit.columns,
              keys,
              sums.addend,
              sums.addend_row,
              unit.rows,
              sizes.width},
             sizes.width, sizes.keys, sums.scratch);
    output_.finish(operands, unit, sums);
  }

  Isa isa_;
  Gemm keys_;
  Gemm values_;
  Batch batch_;
  BlockFormula scores_;
  BlockOutput output_;
  std::optional<ScoreMask> mask_;
  int mask_operand_;
};

}  // namespace

KernelPlan plan_attention(const KernelRequest& request, const Epilogue& scores, Dim has_scores,
                          const std::optional<ScoreMask>& mask) {
  std::vector<Strided> operands = request.inputs;
  operands.insert(operands.end(), scores.operands.begin(), scores.operands.end());
  operands.insert(operands.end(), request.epilogue.operands.begin(), request.epilogue.operands.end());
  operands.push_back(request.outputs[0]);

  KernelPlan plan{.slots = Dims(slot_count<AttentionSlots>)};
  AttentionSlots<Dim> sizes{.keys = request.inputs[k_operand].shape.back(),
                            .depth = request.inputs[q_operand].shape.back(),
                            .width = request.inputs[v_operand].shape.back()};
  Dim count;
  const Batch batch(std::move(operands), 2, plan.slots, sizes.queries, count);
  const int64_t scores_share = static_cast<int64_t>(jit::host_cpu().l2_bytes) / 3;
  const Dim fitting = floor_div(scores_share / 4 / 12, max(sizes.keys, 1)) * 12;
  const Dim block = max(fewest_queries, min(fitting, most_queries));
  sizes.blocks = ceil_div(sizes.queries, block);
  sizes.has_scores = has_scores;
  const Dim shares = min(ceil_div(sizes.width, jit::panel_bytes(request.isa) / 4), request.planner.threads());
  sizes.column_blocks = select(both(has_scores, equal(sizes.blocks, 1)), shares, min(sizes.width, 1));
  const Dims own = pack_slots(sizes);
  std::copy(own.begin(), own.end(), plan.slots.begin());

  const auto kernel = std::make_shared<AttentionKernel>(request, scores, batch, mask);
  const Dim rows = ceil_div(sizes.queries, sizes.blocks);
  plan.work = count * sizes.blocks * sizes.column_blocks;
  plan.unit_cost = kernel->cycles(rows, sizes);
  plan.unit_flops = 2 * (sizes.depth + sizes.width) * rows * sizes.keys;
  plan.scratch_bytes = kernel->scratch_bytes(min(sizes.queries, block), sizes);
  plan.kernel = kernel;
  return plan;
}

}  // namespace shapevm::ops
