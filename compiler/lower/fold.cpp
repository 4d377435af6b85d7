#include "compiler/lower/fold.hpp"

#include <algorithm>
#include <span>

#include "core/object.hpp"
#include "jit/code_cache.hpp"

namespace shapevm::compiler {
namespace {

/// A kernel that would take more cycles than this stays in the run, where a host can cancel it.
constexpr double longest_fold = 2e9;

bool run_task(DimPool& pool, const Task& task, const Folded& folded, std::span<Tensor> outputs) {
  jit::CodeCache portable({});
  ConstantStore temporary;
  const std::unordered_set<const void*> none;
  const ops::KernelPlan plan = plan_task({portable, temporary, none}, task, folded);
  const Dims sizes = simplified(pool, {plan.work, plan.unit_cost, plan.scratch_bytes});
  const Dims slots = simplified(pool, plan.slots);
  if (!all_constant(sizes) || !all_constant(slots)) return false;
  const std::int64_t work = sizes[0].value();
  if (static_cast<double>(work) * static_cast<double>(sizes[1].value()) > longest_fold) return false;
  if (work == 0) return true;

  std::vector<void*> data;
  const auto point = [&](const Access& access, Tensor tensor) {
    const auto size = static_cast<std::int64_t>(size_of(tensor.dtype()));
    data.push_back(static_cast<char*>(tensor.mutable_data()) + access.layout.offset.value() * size);
  };
  for (const Access* access : task.reads()) point(*access, constant_of(access->node, folded));
  for (std::size_t i = 0; i < outputs.size(); ++i) point(task.outputs[i], outputs[i]);
  const std::int64_t scratch_shape[] = {sizes[2].value()};
  Tensor scratch = Tensor::zeros(DType::uint8, scratch_shape);
  ops::Fault fault;
  return plan.kernel->run(
      {data.data(), numbers_of(slots).data(), static_cast<std::byte*>(scratch.mutable_data()), 0, work, &fault});
}

/// What the loops compute, whichever graph they come from.
std::string key_of(std::span<const Task> loops, const Folded& folded) {
  Key key{"folded"};
  const auto add_access = [&](const Access& access) {
    key.add(access.node->dtype).add(access.layout.shape).add(access.layout.strides).add(access.layout.offset.value());
  };
  key.add(loops[0].outputs[0].node->shape);
  for (const Task& loop : loops) {
    key.add(static_cast<std::int64_t>(loop.body.formula.terms.size()));
    for (const Term& term : loop.body.formula.terms) {
      key.add(static_cast<std::int64_t>(term.primitive)).add(term.dtype).add(static_cast<std::int64_t>(term.bits));
      key.add(Dims{term.args[0], term.args[1], term.args[2]});
    }
    for (const Access& load : loop.body.loads) {
      key.add(constant_of(load.node, folded).data());
      add_access(load);
    }
    add_access(loop.outputs[0]);
  }
  return key.bytes;
}

/// Folds one kernel call, or the loops that together write one node.
bool fold_together(DimPool& pool, ConstantStore& store, std::span<const Task> tasks, Folded& folded) {
  const Task& first = tasks[0];
  if (!(first.call != nullptr ? first.call : first.outputs[0].node)->foldable) return false;
  for (const Task& task : tasks) {
    for (const Access* access : task.reads()) {
      if (!constant_of(access->node, folded)) return false;
    }
  }
  std::vector<Tensor> outputs;
  const auto compute = [&] {
    for (const Access& output : first.outputs) {
      const std::vector<std::int64_t> shape = numbers_of(output.node->shape);
      if (!store.has_room(checked_bytes(output.node->dtype, shape))) return false;
      outputs.push_back(Tensor::zeros(output.node->dtype, shape));
    }
    return std::all_of(tasks.begin(), tasks.end(),
                       [&](const Task& task) { return run_task(pool, task, folded, outputs); });
  };
  if (first.kind == Task::Kind::loop) {
    const Tensor tensor = store.get(key_of(tasks, folded), [&] { return compute() ? outputs[0] : Tensor(); });
    if (tensor) folded[first.outputs[0].node] = tensor;
    return static_cast<bool>(tensor);
  }
  // What an opaque kernel does cannot be written as a key, so its results are only kept alive and counted.
  if (!compute()) return false;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    folded[first.outputs[i].node] = store.get(Key{"result"}.add(outputs[i].data()).bytes, [&] { return outputs[i]; });
  }
  return true;
}

}  // namespace

Folded fold_tasks(DimPool& pool, ConstantStore& store, std::vector<Task>& tasks) {
  Folded folded;
  std::vector<Task> remaining;
  for (std::size_t begin = 0, end = 0; begin < tasks.size(); begin = end) {
    for (++end; end < tasks.size() && writes_same_node(tasks[begin], tasks[end]);) ++end;
    if (fold_together(pool, store, std::span(tasks).subspan(begin, end - begin), folded)) continue;
    for (std::size_t i = begin; i < end; ++i) remaining.push_back(std::move(tasks[i]));
  }
  tasks = std::move(remaining);
  return folded;
}

Tensor fold_node(DimPool& pool, const Node& node) {
  constexpr std::size_t budget = std::size_t{1} << 20;
  ConstantStore store(budget);
  std::vector<Task> tasks = fuse(pool, {&node}, false);
  return constant_of(&node, fold_tasks(pool, store, tasks));
}

}  // namespace shapevm::compiler
