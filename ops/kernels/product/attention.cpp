#include "ops/kernels/product/attention.hpp"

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
  AttentionKernel(const KernelRequest& request, const Epilogue& scores, const Batch& batch)
      : keys_(request.planner.code(), request.inputs[k_operand].dtype),
        values_(request.planner.code(), request.inputs[v_operand].dtype),
        batch_(batch),
        scores_(request.planner.code(), scores, static_cast<int>(request.inputs.size())),
        output_(request, static_cast<int>(request.inputs.size() + scores.operands.size())) {}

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
    Matrix packed[2];
    for_each_unit(args, Blocks::even(sizes.queries, sizes.blocks, keys_.tile_rows()),
                  Blocks::even(sizes.width, sizes.column_blocks, keys_.panel_columns()), [&](const Unit& unit) {
                    const Matrices operands = batch_.locate(args, unit.index);
                    const Matrix k = operands.matrix(k_operand, keys_.right_element());
                    const Matrix v = operands.matrix(v_operand, values_.right_element());
                    if (!packs) return run_unit(sizes, operands, unit, k, v.from(0, unit.column), rest);
                    if (k.data != packed[0].data) keys_.pack(packed[0] = k, sizes.keys, sizes.depth, args.scratch);
                    if (v.data != packed[1].data) values_.pack(packed[1] = v, sizes.width, sizes.keys, values);
                    run_unit(sizes, operands, unit, {args.scratch}, {values}, rest);
                  });
    return true;
  }

  std::string describe() const override {
    return cat({"attention: matmul", scores_.description(), ", then matmul", output_.description()});
  }

  std::vector<const jit::Code*> code() const override {
    std::vector<const jit::Code*> functions = keys_.code();
    if (values_.right_element() < keys_.right_element()) functions = values_.code();
    scores_.append_code(functions);
    output_.append_code(functions);
    return functions;
  }

 private:
  void run_unit(const AttentionSlots<int64_t>& sizes, const Matrices& operands, const Unit& unit, const Matrix& k,
                const Matrix& v, std::byte* scores) const noexcept {
    const auto multiply = sizes.blocks > 1 ? &Gemm::multiply_packed : &Gemm::multiply;
    // An odd number of cache lines, so that the rows spread over all cache sets.
    const int64_t scores_row = round_up(sizes.keys * 4, 64) | 64;
    std::byte* const scratch = scores + unit.rows * scores_row;
    if (sizes.has_scores != 0) {
      const Matrix given = operands.matrix(scores_operand, 4).from(unit.row, 0);
      for (int64_t i = 0; i < unit.rows; ++i)
        std::memcpy(scores + i * scores_row, given.from(i, 0).data, sizes.keys * 4);
    } else if (sizes.keys > 0) {
      const Matrix q = operands.matrix(q_operand, 4).from(unit.row, 0);
      (keys_.*multiply)({q, k, scores, scores_row, unit.rows, sizes.keys, sizes.depth}, scratch);
    }
    if (scores_ && sizes.keys > 0)
      scores_.apply(operands, {unit.index, unit.row, unit.rows, 0, sizes.keys}, scores, scores_row, scratch);
    const BlockOutput::Place sums = output_.place(operands, unit, scratch);
    (values_.*multiply)({{scores, scores_row, 4},
                         v,
                         sums.c,
                         sums.c_row,
                         unit.rows,
                         unit.columns,
                         sizes.keys,
                         sums.addend,
                         sums.addend_row,
                         unit.rows,
                         sizes.width},
                        sums.scratch);
    output_.finish(operands, unit, sums);
  }

  Gemm keys_;
  Gemm values_;
  Batch batch_;
  BlockFormula scores_;
  BlockOutput output_;
};

}  // namespace

KernelPlan plan_attention(const KernelRequest& request, const Epilogue& scores, Dim has_scores) {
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

  const auto kernel = std::make_shared<AttentionKernel>(request, scores, batch);
  const Dim rows = ceil_div(sizes.queries, sizes.blocks);
  plan.work = count * sizes.blocks * sizes.column_blocks;
  plan.unit_cost = kernel->cycles(rows, sizes);
  plan.unit_flops = 2 * (sizes.depth + sizes.width) * rows * sizes.keys;
  plan.scratch_bytes = kernel->scratch_bytes(min(sizes.queries, block), sizes);
  plan.kernel = kernel;
  return plan;
}

}  // namespace shapevm::ops
