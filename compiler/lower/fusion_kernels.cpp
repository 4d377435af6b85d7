// Moves a loop into the kernel whose result only it reads, so that the result is used while it is in cache.
#include <algorithm>
#include <iterator>
#include <unordered_map>

#include "compiler/lower/fusion.hpp"
#include "ops/kernels/product/matmul.hpp"

namespace shapevm::compiler {
namespace {

using Role = ops::KernelCall::Role;

bool is_float_product(const Node& call) {
  return dynamic_cast<const ops::MatrixProduct*>(call.descriptor.get()) != nullptr &&
         call.results[0]->dtype == DType::float32;
}

bool same_matrix(const Dims& a, const Dims& b) {
  return a.size() >= 2 && b.size() >= 2 && std::equal(a.end() - 2, a.end(), b.end() - 2);
}

/// `fused` with its load `index` as the kernel's result.
Fused after_kernel(Fused fused, std::size_t index) {
  fused.loads.erase(fused.loads.begin() + static_cast<std::ptrdiff_t>(index));
  for (Term& term : fused.formula.terms) {
    if (term.primitive == Primitive::load && term.bits <= index) term.bits = term.bits == index ? 0 : term.bits + 1;
  }
  if (fused.formula.terms.size() == 1) fused.formula.terms.clear();
  return fused;
}

void add_sources(Task& task, const Task& other) {
  std::vector<std::uint32_t> sources;
  std::set_union(task.sources.begin(), task.sources.end(), other.sources.begin(), other.sources.end(),
                 std::back_inserter(sources));
  task.sources = std::move(sources);
}

class KernelFusion {
 public:
  KernelFusion(DimPool& pool, std::vector<Task>& tasks) : pool_(pool), tasks_(tasks), merged_(tasks.size()) {}

  void run() {
    for (std::size_t i = 0; i < tasks_.size(); ++i) {
      Task& task = tasks_[i];
      if (task.kind == Task::Kind::call && is_float_product(*task.call)) join_attention(task);
      if (task.kind == Task::Kind::loop && !reduces_rows(task.body.formula)) {
        for (std::size_t load = 0; load < task.body.loads.size() && !join_epilogue(task, load);) ++load;
      }
      if (task.outputs.size() == 1 && task.outputs[0].node->kind != Node::Kind::assemble) {
        producers_[task.outputs[0].node] = i;
      }
    }
    std::erase_if(tasks_, [&, first = tasks_.data()](const Task& task) { return merged_[&task - first] != 0; });
  }

 private:
  /// The task that computes what `access` reads, if nothing else needs that stored.
  Task* private_producer(const Access& access) {
    const auto found = producers_.find(access.node);
    if (!access.is_only_reader || access.node->foldable || found == producers_.end()) return nullptr;
    return &tasks_[found->second];
  }

  void mark_merged(const Task* task) { merged_[task - tasks_.data()] = 1; }

  bool reshape(Access& access, const Dims& shape) {
    std::optional<Layout> layout = reshaped(pool_, access.layout, shape);
    if (layout) access.layout = std::move(*layout);
    return layout.has_value();
  }

  bool reads_whole(const Access& access) { return is_whole(pool_, access.layout, access.node->shape); }

  /// The loop is restated over the kernel's own result, so a transpose after a product becomes its output's strides.
  bool join_epilogue(Task& loop, std::size_t index) {
    const Access& result = loop.body.loads[index];
    const Task* kernel = private_producer(result);
    if (kernel == nullptr || result.node->kind != Node::Kind::result || kernel->call->role == Role::plain ||
        (result.node->dtype != loop.outputs[0].node->dtype && kernel->call->role != Role::converts)) {
      return false;
    }
    const Dims& shape = kernel->outputs[0].layout.shape;
    const std::optional<std::vector<int>> order = storage_order(pool_, result.layout, product(shape));
    if (!order || shape.empty()) return false;
    const auto restate = [&](Access& access) {
      access.layout = permuted(access.layout, *order);
      return reshape(access, shape);
    };
    Task task = *kernel;
    task.body = after_kernel(loop.body, index);
    task.outputs = loop.outputs;
    if (!std::all_of(task.body.loads.begin(), task.body.loads.end(), restate) || !restate(task.outputs[0]))
      return false;
    if (shape.back() != 1 && task.outputs[0].layout.strides.back() != 1) return false;
    add_sources(task, loop);
    mark_merged(kernel);
    loop = std::move(task);
    return true;
  }

  /// Gives every operand of an attention task the batch axes of `shape`, or leaves the task as it is.
  bool rebatch(Task& task, const Dims& shape) {
    Task changed = task;
    for (std::vector<Access>* accesses : {&changed.inputs, &changed.scores.loads, &changed.outputs}) {
      for (Access& access : *accesses) {
        Dims wanted = shape;
        std::copy(access.layout.shape.end() - 2, access.layout.shape.end(), wanted.end() - 2);
        if (!reshape(access, wanted)) return false;
      }
    }
    task = std::move(changed);
    return true;
  }

  /// Joins a product, the row-wise loop on its result, and the product that `second` takes of that.
  void join_attention(Task& second) {
    const Task* rows = private_producer(second.inputs[0]);
    const Dims shape = second.inputs[0].layout.shape;
    if (rows == nullptr || rows->kind != Task::Kind::loop || !reduces_rows(rows->body.formula) ||
        !reads_whole(second.inputs[0]) || !reads_whole(rows->outputs[0]) ||
        !same_matrix(rows->outputs[0].layout.shape, shape) || second.inputs[1].node->foldable) {
      return;
    }
    for (std::size_t index = 0; index < rows->body.loads.size(); ++index) {
      const Access& scores = rows->body.loads[index];
      const Task* first = private_producer(scores);
      if (first == nullptr || scores.node->kind != Node::Kind::result || first->kind != Task::Kind::call ||
          !is_float_product(*first->call) || first->inputs[1].node->foldable || !reads_whole(scores) ||
          !same_matrix(first->outputs[0].layout.shape, shape)) {
        continue;
      }
      Task task = second;
      task.kind = Task::Kind::attention;
      task.inputs = {first->inputs[0], first->inputs[1], second.inputs[1]};
      task.scores = after_kernel(rows->body, index);
      // Reshapes may lie between the three, and any one's batch axes may be those that all operands can take.
      if (!rebatch(task, shape) && !rebatch(task, rows->outputs[0].layout.shape) &&
          !rebatch(task, first->outputs[0].layout.shape)) {
        return;
      }
      for (const Task* part : {first, rows}) {
        add_sources(task, *part);
        mark_merged(part);
      }
      second = std::move(task);
      return;
    }
  }

  DimPool& pool_;
  std::vector<Task>& tasks_;
  std::vector<char> merged_;
  std::unordered_map<const Node*, std::size_t> producers_;
};

/// The product that lets threads share the keys of one query, if that can ever be of use.
std::optional<Task> share_keys(DimPool& pool, Task& attention, int threads) {
  constexpr int long_keys = 512;
  const Layout& keys = attention.inputs[1].layout;
  Dims shape = attention.inputs[0].layout.shape;
  shape.back() = keys.shape.back();
  Dim heads = 1;
  for (std::size_t axis = 0; axis + 2 < shape.size(); ++axis)
    heads = heads * (keys.strides[axis] == 0 ? 1 : shape[axis]);
  const Dim is_uneven = both(less(heads, 4 * threads), not_equal(floor_mod(heads, threads), 0));
  attention.shares_keys =
      pool.simplify(both(equal(shape[shape.size() - 2], 1), both(less_equal(long_keys, shape.back()), is_uneven)));
  if (attention.shares_keys == 0) return std::nullopt;

  Dims stored = shape;
  stored[shape.size() - 2] = attention.shares_keys;
  const auto scores = std::make_shared<const Node>(Node{.kind = Node::Kind::result, .shape = stored});
  Layout layout = simplified(pool, Layout::dense(shape));
  attention.inputs.push_back({scores.get(), std::move(layout)});
  return Task{.kind = Task::Kind::call,
              .call = attention.call,
              .inputs = {attention.inputs[0], attention.inputs[1]},
              .outputs = {attention.inputs[3]},
              .sources = attention.sources,
              .shares_keys = attention.shares_keys,
              .shared_scores = scores};
}

}  // namespace

void fuse_into_kernels(DimPool& pool, std::vector<Task>& tasks, int threads) {
  KernelFusion(pool, tasks).run();
  for (std::size_t i = 0; threads > 1 && i < tasks.size(); ++i) {
    if (tasks[i].kind != Task::Kind::attention) continue;
    std::optional<Task> product = share_keys(pool, tasks[i], threads);
    if (product) tasks.insert(tasks.begin() + static_cast<std::ptrdiff_t>(i++), std::move(*product));
  }
}

}  // namespace shapevm::compiler
