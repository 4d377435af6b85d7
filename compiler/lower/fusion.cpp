// The rule: going from the last node to the first, a loop takes in each elementwise node or row reduction that only it
// reads, and reads in one way. Views between them are pushed down to the loop's loads, as strides.
#include "compiler/lower/fusion.hpp"
#include "ops/types/conversion.hpp"

#include <algorithm>
#include <deque>
#include <list>
#include <unordered_map>

namespace shapevm::compiler {
namespace {

/// A loop computes a broadcast node again at every position, so it takes in only a few, and only cheap ones.
constexpr int most_repeated_terms = 4;
constexpr std::size_t longest_chain = 16;

struct Usage {
  int readers = 0;
  bool absorbed = false;
};

using Usages = std::unordered_map<const Node*, Usage>;

bool is_cheap(Primitive primitive) { return has_trait(primitive, Trait::cheap); }

/// Grows one loop backwards from the value that it stores.
class Group {
 public:
  Group(DimPool& pool, Usages& usages, bool inline_scalars)
      : pool_(pool), usages_(usages), inline_scalars_(inline_scalars) {}

  /// A loop that writes `source` to `output`. If `source` is the output's own node, the loop computes it.
  Task grow(const Edge& source, Access output) {
    output_ = std::move(output);
    space_ = output_.layout.shape;
    reach(source, simplified(pool_, source.layout), {});
    while (!frontier_.empty()) {
      const auto by_id = [](const Member* a, const Member* b) { return a->node->id < b->node->id; };
      const auto last = std::max_element(frontier_.begin(), frontier_.end(), by_id);
      Member& member = **last;
      frontier_.erase(last);
      order_.push_back(&member);
      if (!absorb(member) && !scalar_bits(member)) ++loads_;
    }
    return task();
  }

 private:
  /// A node, and one way in which the loop reads it.
  struct Member {
    const Node* node = nullptr;
    Layout layout;
    /// The views between the node and the loop's space. Nothing if there are too many to follow.
    std::optional<std::vector<const ViewStep*>> chain;
    int readers = 0;
    bool absorbed = false;
    std::vector<Member*> args;
    std::int16_t term = -1;
  };

  Member* reach(const Edge& edge, Layout layout, const std::vector<const ViewStep*>& onward) {
    for (Member* member : frontier_) {
      if (member->node == edge.node && member->layout.walks_like(layout)) {
        ++member->readers;
        return member;
      }
    }
    Member& member = members_.emplace_back(Member{edge.node, std::move(layout), std::nullopt, 1});
    if ((edge.view != nullptr ? edge.view->depth : 0) + onward.size() <= longest_chain) {
      member.chain = steps_of(edge.view);
      member.chain->insert(member.chain->end(), onward.begin(), onward.end());
    }
    frontier_.push_back(&member);
    return &member;
  }

  std::optional<std::uint64_t> scalar_bits(const Member& member) const {
    const Tensor& tensor = member.node->tensor;
    const Layout& layout = member.layout;
    if (!inline_scalars_ || !tensor || !layout.offset.is_constant() || layout.offset.value() < 0 ||
        layout.offset.value() >= tensor.size() ||
        std::any_of(layout.strides.begin(), layout.strides.end(), [](Dim stride) { return stride != 0; })) {
      return std::nullopt;
    }
    const std::size_t size = size_of(tensor.dtype());
    std::uint64_t bits = 0;
    std::memcpy(&bits, static_cast<const char*>(tensor.data()) + layout.offset.value() * size, size);
    return tensor.dtype() == DType::boolean && bits != 0 ? 1 : bits;
  }

  /// Whether the loop would compute the member's elements more than once. One value per row is computed once per row.
  bool is_repeated(const Member& member) const {
    const Layout& layout = member.layout;
    if (layout.strides.empty() || layout.strides.back() == 0) {
      if (space_.empty() || space_.back() != 1) return false;
    }
    for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
      if (layout.strides[axis] == 0 && layout.shape[axis] != 1) return true;
    }
    return false;
  }

  bool has_room(const Node& node) const {
    const auto is_load = [&](const Member* member) { return !scalar_bits(*member); };
    const auto is_array = [&](const Edge* arg) {
      return !inline_scalars_ || !arg->node->tensor || arg->node->tensor.size() != 1;
    };
    const auto loads = std::count_if(frontier_.begin(), frontier_.end(), is_load) +
                       std::count_if(node.args.begin(), node.args.end(), is_array);
    return members_.size() + node.args.size() <= Formula::max_terms &&
           loads_ + static_cast<std::size_t>(loads) <= Formula::max_loads;
  }

  /// Whether the loop's rows are, or can become, the rows that `member` reduces.
  bool takes_rows_of(const Member& member) {
    const Dims rows = simplified(pool_, member.node->args[0]->shape);
    if (rows.size() != space_.size() || !std::equal(rows.begin(), rows.end() - 1, space_.begin())) return false;
    if (!member.layout.walks_like(simplified(pool_, Layout::dense(member.node->shape)))) return false;
    if (space_.back() == 1 && !reduces_) space_.back() = rows.back();
    return space_.back() == rows.back();
  }

  /// How the loop would walk the member's arguments. Empty if strides cannot express that.
  std::vector<Layout> argument_layouts(const Member& member) {
    std::vector<Layout> layouts;
    for (const Edge* arg : member.node->args) {
      std::optional<Layout> layout = simplified(pool_, arg->layout);
      for (const ViewStep* step : *member.chain) {
        layout = viewed(pool_, *layout, *step);
        if (!layout) return {};
      }
      layouts.push_back(std::move(*layout));
    }
    return layouts;
  }

  /// Where a reshape has merged axes that the member's arguments need apart, the loop takes on the member's axes.
  bool take_space_of(Member& member) {
    const Dims shape = simplified(pool_, member.node->shape);
    if (shape.empty() || space_.empty() || output_.layout.shape != space_ || !is_whole(pool_, member.layout, shape) ||
        (reduces_ && shape.back() != space_.back())) {
      return false;
    }
    std::vector<Layout*> layouts{&output_.layout};
    for (Member& other : members_) layouts.push_back(&other.layout);
    std::vector<Layout> restated;
    for (const Layout* layout : layouts) {
      std::optional<Layout> next = reshaped(pool_, *layout, shape);
      if (!next) return false;
      restated.push_back(std::move(*next));
    }
    for (std::size_t i = 0; i < layouts.size(); ++i) *layouts[i] = std::move(restated[i]);
    const ViewStep* step = &respacings_.emplace_back(ViewStep{nullptr, 1, true, shape});
    for (Member* other : frontier_) {
      if (other->chain) other->chain->push_back(step);
    }
    member.chain->clear();
    space_ = shape;
    return true;
  }

  bool absorb(Member& member) {
    const Node& node = *member.node;
    if (node.kind != Node::Kind::map && node.kind != Node::Kind::copy && node.kind != Node::Kind::reduce) return false;
    const bool repeated = node.kind == Node::Kind::map && is_repeated(member);
    if (&node != output_.node) {
      // What can be folded is computed at load, and not in a loop that runs at every call.
      if (member.readers != usages_[&node].readers || !member.chain || (node.foldable && !output_.node->foldable))
        return false;
      if (!has_room(node) || (repeated && (!is_cheap(node.primitive) || repeats_ == most_repeated_terms))) return false;
    }
    if (node.kind == Node::Kind::reduce) {
      if (!takes_rows_of(member)) return false;
      reduces_ = true;
      member.chain->clear();
    }
    std::vector<Layout> layouts = argument_layouts(member);
    if (layouts.empty() && take_space_of(member)) layouts = argument_layouts(member);
    if (layouts.empty()) return false;
    for (std::size_t i = 0; i < layouts.size(); ++i) {
      member.args.push_back(reach(*node.args[i], std::move(layouts[i]), *member.chain));
    }
    repeats_ += repeated ? 1 : 0;
    usages_[&node].absorbed = member.absorbed = true;
    return true;
  }

  Task task() {
    Task task;
    output_.layout.shape = space_;
    task.sources.push_back(output_.node->pc);
    task.outputs.push_back(std::move(output_));
    std::vector<Term>& terms = task.body.formula.terms;
    for (std::size_t i = order_.size(); i-- > 0;) {
      Member& member = *order_[i];
      const Node& node = *member.node;
      Term term{node.primitive, ops::moved_as(node.dtype)};
      if (member.absorbed) {
        task.sources.push_back(node.pc);
        if (node.kind == Node::Kind::copy) {
          member.term = member.args[0]->term;
          continue;
        }
        for (std::size_t arg = 0; arg < member.args.size(); ++arg) term.args[arg] = member.args[arg]->term;
      } else if (const std::optional<std::uint64_t> bits = scalar_bits(member)) {
        term.primitive = Primitive::constant;
        term.bits = *bits;
      } else {
        term.primitive = Primitive::load;
        term.bits = task.body.loads.size();
        member.layout.shape = space_;
        task.body.loads.push_back({&node, std::move(member.layout), member.readers == usages_[&node].readers});
      }
      member.term = static_cast<std::int16_t>(terms.size());
      terms.push_back(term);
    }
    std::sort(task.sources.begin(), task.sources.end());
    task.sources.erase(std::unique(task.sources.begin(), task.sources.end()), task.sources.end());
    return task;
  }

  DimPool& pool_;
  Usages& usages_;
  const bool inline_scalars_;
  Access output_;
  Dims space_;
  std::list<ViewStep> respacings_;
  std::deque<Member> members_;
  std::vector<Member*> frontier_;
  std::vector<Member*> order_;  ///< Readers before what they read.
  std::size_t loads_ = 0;
  int repeats_ = 0;
  bool reduces_ = false;
};

/// The nodes that `roots` need, last first.
std::vector<const Node*> needed_nodes(const std::vector<const Node*>& roots, Usages& usages) {
  std::vector<const Node*> nodes;
  const auto visit = [&](const Node* node) {
    if (usages[node].readers++ == 0) nodes.push_back(node);
  };
  for (const Node* root : roots) visit(root);
  for (std::size_t next = 0; next < nodes.size(); ++next) {
    if (nodes[next]->producer != nullptr) visit(nodes[next]->producer);
    for (const Edge* arg : nodes[next]->args) visit(arg->node);
  }
  std::sort(nodes.begin(), nodes.end(), [](const Node* a, const Node* b) { return a->id > b->id; });
  return nodes;
}

}  // namespace

std::vector<const Access*> Task::reads() const {
  std::vector<const Access*> all;
  for (const std::vector<Access>* list : {&inputs, &scores.loads, &body.loads}) {
    for (const Access& access : *list) all.push_back(&access);
  }
  return all;
}

std::vector<Task> fuse(DimPool& pool, const std::vector<const Node*>& roots, bool inline_scalars) {
  Usages usages;
  std::vector<Task> tasks;
  const auto whole = [&](const Node* node) { return Access{node, simplified(pool, Layout::dense(node->shape))}; };
  for (const Node* node : needed_nodes(roots, usages)) {
    if (usages[node].absorbed) continue;
    if (node->kind == Node::Kind::call) {
      Task& task = tasks.emplace_back(Task{Task::Kind::call, node});
      for (const Edge* arg : node->args) {
        task.inputs.push_back({arg->node, simplified(pool, arg->layout), usages[arg->node].readers == 1});
      }
      for (const Node* result : node->results) task.outputs.push_back(whole(result));
      task.sources = {node->pc};
    } else if (node->kind == Node::Kind::assemble) {
      const Layout stored = whole(node).layout;
      for (std::size_t i = node->args.size(); i-- > 0;) {
        const Access block{node, placed(pool, stored, node->args[i]->shape, node->starts[i])};
        tasks.push_back(Group(pool, usages, inline_scalars).grow(*node->args[i], block));
      }
    } else if (!node->args.empty()) {
      const Access output = whole(node);
      tasks.push_back(Group(pool, usages, inline_scalars).grow({{}, node, nullptr, output.layout}, output));
    }
  }
  std::reverse(tasks.begin(), tasks.end());
  return tasks;
}

}  // namespace shapevm::compiler
