#include "compiler/lower/planning.hpp"

#include <algorithm>

#include "compiler/lower/softmax_mask.hpp"
#include "core/files/weight_memory.hpp"
#include "core/object.hpp"
#include "jit/code_cache.hpp"
#include "ops/kernels/loop/plan.hpp"
#include "ops/kernels/product/attention.hpp"

namespace shapevm::compiler {
namespace {

/// Also sees to it that a task's constants are in memory when its planning or its kernel reads them.
class TaskPlanner final : public ops::Planner {
 public:
  TaskPlanner(const Resources& resources, const Task& task, const Folded& folded) : resources_(resources) {
    for (const Access* access : task.reads()) {
      if (Tensor constant = constant_of(access->node, folded)) unpacked_.push_back(std::move(constant));
    }
    // A product reads its weight only to pack it, so that a later variant need not unpack it.
    if (task.call == nullptr || !task.call->descriptor) loans_ = borrow_constants();
  }

  /// For after the planning.
  void keep_unpacked() const {
    for (const Tensor& constant : unpacked_) keep_weight(constant);
  }

  jit::CodeCache& code() override { return resources_.code; }
  Tensor derived_constant(const std::string& key, const std::function<Tensor()>& make) override {
    return resources_.store.get("derived " + key, [&] {
      const std::vector<Tensor> loans = borrow_constants();
      return make();
    });
  }
  Tensor packed_weight(const Tensor& weight, const std::string& key,
                       const std::function<ops::Packed()>& pack) override {
    Tensor tensor = derived_constant(key, [&] {
      const Tensor loan = borrow_weight(weight);
      ops::Packed packed = pack();
      if (packed.restore && Object::of(owner_of(packed.tensor)) != Object::of(owner_of(weight))) {
        offer_restorer(weight, [packed](void* bytes) { packed.restore(packed.tensor, bytes); });
      }
      return packed.tensor;
    });
    const auto read = std::ranges::find(unpacked_, weight.data(), &Tensor::data);
    if (tensor && read != unpacked_.end()) unpacked_.erase(read);
    return tensor;
  }
  bool allows_bfloat16() const override { return resources_.allows_bfloat16; }
  bool is_sole_reader(const Tensor& constant) const override {
    return !resources_.shared_constants.contains(constant.data());
  }
  int threads() const override { return resources_.threads; }

 private:
  std::vector<Tensor> borrow_constants() const {
    std::vector<Tensor> loans;
    loans.reserve(unpacked_.size());
    for (const Tensor& constant : unpacked_) loans.push_back(borrow_weight(constant));
    return loans;
  }

  const Resources& resources_;
  std::vector<Tensor> unpacked_;  ///< One entry for each operand that the kernel may read as it is.
  std::vector<Tensor> loans_;
};

std::vector<ops::Strided> strided(const std::vector<Access>& accesses, const Folded& folded) {
  std::vector<ops::Strided> operands;
  for (const auto& [node, layout, is_only_reader] : accesses) {
    ops::Strided& operand = operands.emplace_back(ops::Strided{node->dtype, layout.shape, layout.strides});
    if (!layout.offset.is_constant()) continue;
    operand.constant = constant_of(node, folded);
    if (operand.constant) {
      operand.constant_data = static_cast<const char*>(operand.constant.data()) +
                              layout.offset.value() * static_cast<std::int64_t>(size_of(node->dtype));
    }
  }
  return operands;
}

bool only_adds(const Fused& epilogue) {
  const std::vector<Term>& terms = epilogue.formula.terms;
  return terms.size() == 3 && epilogue.loads.size() == 1 && epilogue.loads[0].layout.strides.back() == 1 &&
         terms[0].primitive == Primitive::load && terms[1].primitive == Primitive::load &&
         terms[2].primitive == Primitive::add && terms[2].args[0] != terms[2].args[1];
}

ops::KernelPlan choose_kernel(ops::Planner& planner, const Task& task, const Folded& folded) {
  ops::KernelRequest request{planner, planner.code().isa(), {}, strided(task.outputs, {}), {}};
  if (task.kind == Task::Kind::loop) {
    request.inputs = strided(task.body.loads, folded);
    return ops::plan_loop(request, task.body.formula);
  }
  request.inputs = strided(task.inputs, folded);
  request.epilogue = {task.body.formula, strided(task.body.loads, folded)};
  request.epilogue.only_adds = only_adds(task.body);
  if (task.kind == Task::Kind::call) {
    ops::KernelPlan plan = task.call->descriptor ? task.call->descriptor->plan(request) : task.call->plan(request);
    if (task.shared_scores) plan.work = plan.work * task.shares_keys;
    return plan;
  }
  return ops::plan_attention(request, {task.scores.formula, strided(task.scores.loads, folded)}, task.shares_keys,
                             find_softmax_mask(task.scores.formula));
}

}  // namespace

Tensor constant_of(const Node* node, const Folded& folded) {
  const auto found = folded.find(node);
  return found != folded.end() ? found->second : node->tensor;
}

ops::KernelPlan plan_task(const Resources& resources, const Task& task, const Folded& folded) {
  TaskPlanner planner(resources, task, folded);
  ops::KernelPlan plan = choose_kernel(planner, task, folded);
  planner.keep_unpacked();
  return plan;
}

}  // namespace shapevm::compiler
