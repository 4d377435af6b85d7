#include "compiler/lower/lower.hpp"

#include <algorithm>

#include "compiler/lower/continuations.hpp"
#include "compiler/lower/fold.hpp"
#include "compiler/rewrite/rewrite.hpp"
#include "core/files/weight_memory.hpp"
#include "core/text.hpp"
#include "jit/shape/function.hpp"
#include "shape/node.hpp"

namespace shapevm::compiler {
namespace {

using vm::Buffer;
using vm::RegionResult;

constexpr std::int64_t alignment = 64;

Dim bytes_of(DType dtype, Dim count) { return count * static_cast<std::int64_t>(size_of(dtype)); }

/// The results of a shape function. Equal runs of values share their slots, as repeated layers do.
class Slots {
 public:
  explicit Slots(DimPool& pool) : pool_(pool) {}

  std::uint32_t add(const Dims& run) {
    const Dims dims = simplified(pool_, run);
    const auto [place, is_new] = runs_.try_emplace(Key().add(dims).bytes, static_cast<std::uint32_t>(values_.size()));
    if (!is_new) return place->second;
    for (const Dim dim : dims) {
      runs_.try_emplace(Key().add(Dims{dim}).bytes, static_cast<std::uint32_t>(values_.size()));
      values_.push_back(dim);
    }
    return runs_[Key().add(dims).bytes];
  }
  std::uint32_t add(Dim dim) { return add(Dims{dim}); }
  const Dims& values() const { return values_; }

 private:
  DimPool& pool_;
  Dims values_;
  std::unordered_map<std::string, std::uint32_t> runs_;
};

class Lowering {
 public:
  Lowering(Trace& trace, const Resources& resources, bool describe)
      : trace_(trace), pool_(trace.pool), resources_(resources), describe_(describe), slots_(pool_) {}

  Lowered run() {
    const bool optimize = trace_.request.optimize;
    region_->begin = trace_.request.start.pc;
    region_->end = trace_.end;
    for (std::uint32_t i = 0; i < trace_.input_nodes.size(); ++i) {
      places_[trace_.input_nodes[i]] = {{Buffer::Kind::input, i}, 0};
    }
    rewrite_graph();
    tasks_ = fuse(pool_, roots(), optimize);
    if (optimize) folded_ = fold_tasks(pool_, resources_.store, tasks_);
    fuse_into_kernels(pool_, tasks_, resources_.threads);
    for (const Continued& continued : plan_continuations(trace_, tasks_)) add_continuation(continued);
    for (const auto& [reg, binding] : trace_.bindings) add_result(reg, binding);
    std::vector<Lifetime> buffers = plan_arena();
    add_steps();
    if (!optimize) region_->kernel_calls = std::min(region_->kernel_calls, 1U);
    add_exit();
    add_shape_function();
    return {std::move(region_), std::move(buffers)};
  }

 private:
  struct Place {
    Buffer buffer;
    Dim offset;                ///< In bytes.
    std::size_t lifetime = 0;  ///< In the arena, which of its buffers.
  };

  Dim count_of(const Dims& shape) { return pool_.simplify(product(shape)); }

  std::optional<Dims> elements_of(ops::Value value) {
    if (edge_of(value)->node->values.empty()) return std::nullopt;
    return trace_.graph.readable_values(value, Range().highest);
  }

  void rewrite_graph() {
    std::vector<ops::Value*> values;
    for (auto& [reg, binding] : trace_.bindings) {
      if (binding.value != nullptr) values.push_back(&binding.value);
    }
    rewrite({trace_.graph, pool_, resources_.code}, values);
  }

  /// Gives each register that outlives the region a value that a register can hold, and lists what must be computed.
  std::vector<const Node*> roots() {
    std::vector<const Node*> nodes = trace_.graph.fallible();
    for (auto& [reg, binding] : trace_.bindings) {
      if (binding.value == nullptr || elements_of(binding.value)) continue;
      if (const ops::Value roomy = roomy_form(trace_.graph, binding.value)) {
        nodes.push_back(edge_of(roomy)->node);
        continue;
      }
      binding.value = trace_.graph.dense(binding.value);
      const Node* node = edge_of(binding.value)->node;
      // A part of an intermediate is copied, so that the rest of it need not outlive the region.
      const bool outlives = node->kind == Node::Kind::input || node->kind == Node::Kind::constant;
      if (!outlives && (!node->values.empty() || !is_whole(pool_, edge_of(binding.value)->layout, node->shape))) {
        binding.value = trace_.graph.copy(binding.value);
      }
      if (!elements_of(binding.value)) nodes.push_back(edge_of(binding.value)->node);
    }
    return nodes;
  }

  /// Where a node lies that is not in the arena. Null for any other, until the arena is planned.
  const Place* place_of(const Node* node) {
    if (const auto found = places_.find(node); found != places_.end()) return &found->second;
    if (node->kind == Node::Kind::elements) {
      return &(places_[node] = {{Buffer::Kind::slots}, bytes_of(DType::int64, std::int64_t{slots_.add(node->values)})});
    }
    Tensor tensor = constant_of(node, folded_);
    if (!tensor) return nullptr;
    region_->constants.push_back(std::move(tensor));
    return &(places_[node] = {{Buffer::Kind::constant, static_cast<std::uint32_t>(region_->constants.size() - 1)}, 0});
  }

  vm::Pointer pointer_to(const Node* node, Dim offset) {
    const Place& place = *place_of(node);
    return {place.buffer, slots_.add(place.offset + bytes_of(node->dtype, offset))};
  }

  void add_continuation(const Continued& continued) {
    const Node& node = *continued.node;
    vm::Continuation continuation{
        continued.kind, {}, node.dtype, slots_.add(bytes_of(node.dtype, count_of(node.shape)))};
    if (continued.source != nullptr) continuation.from = place_of(continued.source)->buffer;
    if (node.spare.axis >= 0) {
      continuation.is_roomy = true;
      continuation.length_slot = slots_.add(node.spare.used[node.spare.axis]);
      continuation.capacity_slot = slots_.add(node.shape[node.spare.axis]);
    }
    places_[&node] = {{Buffer::Kind::continued, static_cast<std::uint32_t>(region_->continuations.size())}, 0};
    region_->continuations.push_back(continuation);
  }

  void add_result(std::uint32_t reg, const Trace::Binding& binding) {
    RegionResult result{RegionResult::Kind::moved, reg};
    result.from.buffer.index = binding.moved_from;
    if (binding.value != nullptr) {
      const ops::Value roomy = roomy_form(trace_.graph, binding.value);
      const Edge& edge = *edge_of(trace_.graph.refreshed(roomy != nullptr ? roomy : binding.value));
      if (roomy != nullptr) {
        const int axis = edge.node->spare.axis;
        result.spare_axis = static_cast<std::uint8_t>(axis);
        result.spare_slot = slots_.add(edge.node->shape[axis] - edge.shape[axis]);
        result.is_narrowed = roomy != binding.value;
      }
      result.dtype = edge.dtype;
      result.rank = static_cast<std::uint8_t>(edge.shape.size());
      result.shape_slot = slots_.add(edge.shape);
      result.bytes_slot = slots_.add(bytes_of(edge.dtype, count_of(edge.shape)));
      if (const std::optional<Dims> elements = elements_of(&edge)) {
        result.kind = RegionResult::Kind::elements;
        result.from = {{Buffer::Kind::slots}, slots_.add(*elements)};
      } else if (edge.node->kind == Node::Kind::input && edge.view == nullptr) {
        result.from.buffer.index = trace_.inputs[place_of(edge.node)->buffer.index].reg;
      } else if (place_of(edge.node) != nullptr) {
        keep_weight(edge.node->tensor);
        result.kind = RegionResult::Kind::view;
        result.from = pointer_to(edge.node, edge.layout.offset);
      } else {
        result.kind = RegionResult::Kind::fresh;
        places_[edge.node] = {{Buffer::Kind::result, static_cast<std::uint32_t>(region_->results.size())}, 0};
      }
    }
    region_->results.push_back(result);
  }

  /// A load of the loop whose storage it may write its result over.
  const Node* overwritable(std::size_t step, const std::unordered_map<const Node*, std::size_t>& last_steps) {
    const Task& task = tasks_[step];
    if (task.kind != Task::Kind::loop || task.outputs[0].node->kind == Node::Kind::assemble) return nullptr;
    const Access& output = task.outputs[0];
    for (const Access& load : task.body.loads) {
      const auto same_node = [&](const Access& other) { return other.node == load.node; };
      if (place_of(load.node) == nullptr && last_steps.at(load.node) == step && load.layout.walks_like(output.layout) &&
          size_of(load.node->dtype) == size_of(output.node->dtype) &&
          count_of(load.node->shape) == count_of(output.node->shape) &&
          std::count_if(task.body.loads.begin(), task.body.loads.end(), same_node) == 1) {
        return load.node;
      }
    }
    return nullptr;
  }

  std::vector<Lifetime> plan_arena() {
    std::unordered_map<const Node*, std::size_t> last_steps;
    for (std::size_t step = 0; step < tasks_.size(); ++step) {
      for (const Access* access : tasks_[step].reads()) last_steps[access->node] = step;
      for (const Access& access : tasks_[step].outputs) last_steps[access.node] = step;
    }
    std::vector<Lifetime> buffers;
    std::unordered_map<const Node*, std::size_t> buffer_of;
    for (std::size_t step = 0; step < tasks_.size(); ++step) {
      for (const Access& output : tasks_[step].outputs) {
        const Node* node = output.node;
        if (place_of(node) != nullptr || buffer_of.contains(node)) continue;
        if (const Node* reused = overwritable(step, last_steps)) {
          buffers[buffer_of[node] = buffer_of.at(reused)].last = last_steps[node];
        } else {
          buffer_of[node] = buffers.size();
          const Dim bytes = ceil_div(bytes_of(node->dtype, count_of(node->shape)), alignment) * alignment;
          buffers.push_back({bytes, step, last_steps[node]});
        }
      }
    }
    const MemoryPlan plan = plan_memory(pool_, buffers);
    for (const auto& [node, buffer] : buffer_of) places_[node] = {{Buffer::Kind::arena}, plan.offsets[buffer], buffer};
    region_->arena_bytes_slot = slots_.add(plan.bytes);
    for (std::size_t i = 0; describe_ && i < buffers.size(); ++i) {
      std::vector<std::string> below;
      for (const std::size_t other : plan.below[i]) below.push_back(cat({"#", other}));
      region_->notes.push_back(cat({"arena #", i, ": ", to_string(buffers[i].bytes), " bytes ",
                                    below.empty() ? "at the start" : "after ", join(below)}));
    }
    return buffers;
  }

  std::string note_on(const Task& task) {
    std::vector<std::string> parts;
    for (const Access& output : task.outputs) {
      const Place& place = *place_of(output.node);
      if (place.buffer.kind == Buffer::Kind::continued) {
        const Dims& shape = output.node->spare.axis >= 0 ? output.node->spare.used : output.node->shape;
        const bool is_fresh = region_->continuations[place.buffer.index].kind == vm::Continuation::Kind::fresh;
        parts.push_back(
            cat({output.node->dtype, to_string(simplified(pool_, shape)), is_fresh ? " in new storage" : " in place"}));
        continue;
      }
      const std::vector<std::string>& names =
          trace_.request.executable.functions[trace_.request.start.function].register_names;
      parts.push_back(
          cat({output.node->dtype, to_string(simplified(pool_, output.node->shape)),
               place.buffer.kind == Buffer::Kind::arena ? cat({" in arena #", place.lifetime})
                                                        : " in " + names[region_->results[place.buffer.index].reg]}));
    }
    return join(parts);
  }

  void add_steps() {
    const std::vector<vm::Instruction>& code = trace_.request.executable.functions[trace_.request.start.function].code;
    Dim scratch = 0;
    std::unordered_set<const DimNode*> scratch_sizes;
    std::unordered_set<const Node*> written;
    for (Task& task : tasks_) {
      ops::KernelPlan plan = plan_task(resources_, task, folded_);
      if (pool_.simplify(plan.work) == 0) continue;
      vm::Step& step = region_->steps.emplace_back();
      Dim traffic = plan.held_bytes;
      const auto add_pointer = [&](const Access& access) {
        step.pointers.push_back(pointer_to(access.node, access.layout.offset));
        Dim count = 1;
        const bool is_table = plan.picks_from_table && step.pointers.size() == 1;
        const Layout& touched = (is_table ? task.outputs.front() : access).layout;
        for (std::size_t axis = 0; axis < touched.shape.size(); ++axis) {
          if (touched.strides[axis] != 0) count = count * touched.shape[axis];
        }
        traffic = traffic + bytes_of(access.node->dtype, count);
      };
      for (const Access* access : task.reads()) add_pointer(*access);
      for (const Access& access : task.outputs) add_pointer(access);
      if (task.kind == Task::Kind::call && task.call->updates) {
        const Buffer buffer = place_of(task.outputs[0].node)->buffer;
        if (buffer.kind == Buffer::Kind::continued) step.updated = buffer.index;
      }
      step.kernel = std::move(plan.kernel);
      step.first_slot = slots_.add(plan.slots);
      step.work_slot = slots_.add(plan.work);
      step.unit_cost_slot = slots_.add(plan.unit_cost);
      step.unit_flops_slot = slots_.add(plan.unit_flops);
      step.bytes_slot = slots_.add(traffic);
      if (describe_) step.note = note_on(task);
      const Dim needed = pool_.simplify(plan.scratch_bytes);
      if (needed.is_constant() || scratch_sizes.insert(needed.node()).second) scratch = max(scratch, needed);
      // The blocks of one tensor are one operator's work, and zeroing is part of allocation.
      const bool is_first_block = task.outputs.empty() || written.insert(task.outputs[0].node).second;
      if (is_first_block && !task.shared_scores && code[task.sources.back()].opcode != vm::Opcode::alloc)
        ++region_->kernel_calls;
      step.sources = std::move(task.sources);
    }
    region_->scratch_bytes_slot = slots_.add(scratch);
  }

  void add_exit() {
    for (const std::uint32_t reg : trace_.releases) {
      if (!trace_.bindings.contains(reg) && trace_.held_at_start.contains(reg)) region_->releases.push_back(reg);
    }
    const Dim condition = pool_.simplify(trace_.condition);
    if (!condition.is_constant()) region_->condition_slot = slots_.add(condition);
    region_->next = condition == 0 ? trace_.otherwise : trace_.next;
    region_->otherwise = trace_.otherwise;
    if (describe_ && !condition.is_constant()) region_->notes.push_back("branch on " + to_string(condition));
  }

  void add_shape_function() {
    Dims conditions;
    std::vector<std::string> notes;
    int overflow_checks = 0;
    for (const Check& check : trace_.graph.checks()) {
      conditions.push_back(check.condition);
      if (is_kind(check.condition, DimKind::computable)) {
        ++overflow_checks;
      } else if (describe_) {
        notes.push_back((check.is_assumption ? "assume " : "check ") + to_string(check.condition));
      }
    }
    if (describe_ && overflow_checks > 0) notes.push_back(cat({"check ", overflow_checks, " sizes for overflow"}));
    region_->notes.insert(region_->notes.begin(), notes.begin(), notes.end());
    region_->inputs = trace_.inputs;
    region_->shape_program = make_shape_program(trace_.sources, conditions, slots_.values());
    region_->shape_code = jit::compile_shape_function(resources_.code, region_->shape_program);
  }

  Trace& trace_;
  DimPool& pool_;
  const Resources& resources_;
  const bool describe_;
  std::unique_ptr<vm::Region> region_ = std::make_unique<vm::Region>();
  Slots slots_;
  std::vector<Task> tasks_;
  Folded folded_;
  std::unordered_map<const Node*, Place> places_;
};

}  // namespace

Lowered lower(Trace& trace, const Resources& resources, bool describe) {
  return Lowering(trace, resources, describe).run();
}

}  // namespace shapevm::compiler
