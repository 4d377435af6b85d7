#include "compiler/lower/planning.hpp"

#include "jit/code_cache.hpp"
#include "ops/kernels/loop/plan.hpp"
#include "ops/kernels/product/attention.hpp"

namespace shapevm::compiler {
namespace {

class TaskPlanner final : public ops::Planner {
 public:
  explicit TaskPlanner(const Resources& resources) : resources_(resources) {}

  jit::CodeCache& code() override { return resources_.code; }
  Tensor derived_constant(const std::string& key, const std::function<Tensor()>& make) override {
    return resources_.store.get("derived " + key, make);
  }
  bool is_sole_reader(const Tensor& constant) const override {
    return !resources_.shared_constants.contains(constant.data());
  }
  int threads() const override { return resources_.threads; }

 private:
  const Resources& resources_;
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

}  // namespace

Tensor constant_of(const Node* node, const Folded& folded) {
  const auto found = folded.find(node);
  return found != folded.end() ? found->second : node->tensor;
}

ops::KernelPlan plan_task(const Resources& resources, const Task& task, const Folded& folded) {
  TaskPlanner planner(resources);
  ops::KernelRequest site{planner, resources.code.isa(), {}, strided(task.outputs, {}), {}};
  if (task.kind == Task::Kind::loop) {
    site.inputs = strided(task.body.loads, folded);
    return ops::plan_loop(site, task.body.formula);
  }
  site.inputs = strided(task.inputs, folded);
  site.epilogue = {task.body.formula, strided(task.body.loads, folded)};
  if (task.kind == Task::Kind::call) return task.call->plan(site);
  return ops::plan_attention(site, {task.scores.formula, strided(task.scores.loads, folded)});
}

}  // namespace shapevm::compiler
