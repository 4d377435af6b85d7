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

bool only_adds(const Fused& epilogue) {
  const std::vector<Term>& terms = epilogue.formula.terms;
  return terms.size() == 3 && epilogue.loads.size() == 1 && epilogue.loads[0].layout.strides.back() == 1 &&
         terms[0].primitive == Primitive::load && terms[1].primitive == Primitive::load &&
         terms[2].primitive == Primitive::add && terms[2].args[0] != terms[2].args[1];
}

}  // namespace

Tensor constant_of(const Node* node, const Folded& folded) {
  const auto found = folded.find(node);
  return found != folded.end() ? found->second : node->tensor;
}

ops::KernelPlan plan_task(const Resources& resources, const Task& task, const Folded& folded) {
  TaskPlanner planner(resources);
  ops::KernelRequest request{planner, resources.code.isa(), {}, strided(task.outputs, {}), {}};
  if (task.kind == Task::Kind::loop) {
    request.inputs = strided(task.body.loads, folded);
    return ops::plan_loop(request, task.body.formula);
  }
  request.inputs = strided(task.inputs, folded);
  request.epilogue = {task.body.formula, strided(task.body.loads, folded)};
  request.epilogue.only_adds = only_adds(task.body);
  if (task.kind == Task::Kind::call) {
    return task.call->descriptor ? task.call->descriptor->plan(request) : task.call->plan(request);
  }
  return ops::plan_attention(request, {task.scores.formula, strided(task.scores.loads, folded)});
}

}  // namespace shapevm::compiler
