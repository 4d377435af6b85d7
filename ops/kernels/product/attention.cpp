#include "ops/kernels/product/attention.hpp"

#include "core/text.hpp"
#include "ops/kernels/product/batch.hpp"
#include "ops/kernels/product/gemm.hpp"

namespace shapevm::ops {
namespace {

enum Slot { queries_slot, keys_slot, depth_slot, width_slot, blocks_slot, own_slots };
enum Operand { q_operand, k_operand, v_operand, first_formula_operand };

/// Enough queries to pay for packing the keys, and few enough for their scores to stay in cache.
constexpr std::int64_t query_block = 72;

/// A unit of work is one block of queries at one batch index.
class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const KernelRequest& request, const Epilogue& scores, const Batch& batch)
      : gemm_(request.planner.code(), DType::float32),
        batch_(batch),
        scores_(request.planner.code(), scores, first_formula_operand),
        epilogue_(request.planner.code(), request.epilogue,
                  first_formula_operand + static_cast<int>(scores.operands.size())),
        output_(first_formula_operand + static_cast<int>(scores.operands.size() + request.epilogue.operands.size())) {}

  Dim cycles(Dim rows, Dim keys, Dim depth, Dim width) const {
    constexpr int softmax_as_depth = 64;
    return gemm_.cycles(rows, keys, depth + width + softmax_as_depth);
  }

  Dim scratch_bytes(Dim rows, Dim keys, Dim depth, Dim width) const {
    const Dim products = max(gemm_.scratch_bytes(rows, keys, depth), gemm_.scratch_bytes(rows, width, keys));
    return rows * (keys * 4 + 128) + max(products, max(scores_.scratch_bytes(keys), epilogue_.scratch_bytes(width)));
  }

  bool run(const KernelArgs& args) const noexcept override {
    for_each_unit(args, Blocks::even(args.slots[queries_slot], args.slots[blocks_slot], gemm_.tile_rows()),
                  Blocks::even(args.slots[width_slot], 1, 1), [&](const Unit& unit) { run_unit(args, unit); });
    return true;
  }

  std::string describe() const override {
    return cat({"attention: matmul", scores_.description(), ", then matmul", epilogue_.description()});
  }

  std::vector<const jit::Code*> code() const override {
    std::vector<const jit::Code*> functions = gemm_.code();
    scores_.append_code(functions);
    epilogue_.append_code(functions);
    return functions;
  }

 private:
  void run_unit(const KernelArgs& args, const Unit& unit) const noexcept {
    const Matrices operands = batch_.locate(args, unit.index);
    const auto [index, row, rows, column, width] = unit;
    const std::int64_t keys = args.slots[keys_slot];
    // An odd number of cache lines, so that the rows spread over all cache sets.
    const std::int64_t scores_row = round_up(keys * 4, 64) | 64;
    std::byte* const scores = args.scratch;
    std::byte* const scratch = scores + rows * scores_row;
    if (keys > 0) {
      gemm_.multiply({operands.matrix(q_operand, 4).from(row, 0), operands.matrix(k_operand, 4), scores, scores_row,
                      rows, keys, args.slots[depth_slot]},
                     scratch);
      if (scores_) scores_.apply(operands, {index, row, rows, 0, keys}, scores, scores_row, scratch);
    }
    const std::int64_t output_row = operands.row_strides[output_] * 4;
    std::byte* const output = operands.data[output_] + row * output_row;
    gemm_.multiply({{scores, scores_row, 4}, operands.matrix(v_operand, 4), output, output_row, rows, width, keys},
                   scratch);
    if (epilogue_) epilogue_.apply(operands, unit, output, output_row, scratch);
  }

  Gemm gemm_;
  Batch batch_;
  BlockFormula scores_;
  BlockFormula epilogue_;
  int output_;
};

}  // namespace

KernelPlan plan_attention(const KernelRequest& request, const Epilogue& scores) {
  const Dim depth = request.inputs[q_operand].shape.back();
  const Dim keys = request.inputs[k_operand].shape.back();
  const Dim width = request.inputs[v_operand].shape.back();
  std::vector<Strided> operands = request.inputs;
  operands.insert(operands.end(), scores.operands.begin(), scores.operands.end());
  operands.insert(operands.end(), request.epilogue.operands.begin(), request.epilogue.operands.end());
  operands.push_back(request.outputs[0]);

  KernelPlan plan;
  plan.slots.resize(own_slots);
  Dim queries;
  Dim count;
  const Batch batch(std::move(operands), 2, plan.slots, queries, count);
  const auto kernel = std::make_shared<AttentionKernel>(request, scores, batch);
  plan.slots[queries_slot] = queries;
  plan.slots[keys_slot] = keys;
  plan.slots[depth_slot] = depth;
  plan.slots[width_slot] = width;
  plan.slots[blocks_slot] = ceil_div(queries, query_block);
  plan.work = count * plan.slots[blocks_slot] * min(width, 1);
  const Dim rows = ceil_div(queries, plan.slots[blocks_slot]);
  plan.unit_cost = kernel->cycles(rows, keys, depth, width);
  plan.unit_flops = 2 * (depth + width) * rows * keys;
  plan.scratch_bytes = kernel->scratch_bytes(min(queries, query_block), keys, depth, width);
  plan.kernel = kernel;
  return plan;
}

}  // namespace shapevm::ops
