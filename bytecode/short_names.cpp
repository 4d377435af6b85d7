#include "bytecode/short_names.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>

namespace shapevm::bytecode {
namespace {

constexpr std::size_t longest_kept = 24;
// These bound the work per name. Past them a name stays whole.
constexpr std::size_t most_parts = 32;
constexpr std::size_t most_rivals = 512;

struct Path {
  std::string_view name;
  char separator = '/';
  std::vector<std::string_view> parts;  ///< All but the last.
  std::string_view last;

  bool has(std::string_view part) const { return std::ranges::count(parts, part) > 0; }
};

Path path_of(std::string_view name) {
  Path path{name, name.find('/') != std::string_view::npos ? '/' : '.'};
  if (name.ends_with("_output_0")) name.remove_suffix(std::string_view("_output_0").size());
  std::size_t start = 0;
  for (std::size_t at = 0; at + 1 < name.size() && path.parts.size() < most_parts; ++at) {
    // A number stays with the word that it counts: "layer.0".
    const bool is_numbering = path.separator == '.' && name[at + 1] >= '0' && name[at + 1] <= '9';
    if (name[at] != path.separator || is_numbering) continue;
    if (at > start) path.parts.push_back(name.substr(start, at - start));
    start = at + 1;
  }
  path.last = name.substr(start);
  return path;
}

/// The paths that end alike, by each part that they have.
using Index = std::unordered_map<std::string_view, std::vector<const Path*>>;

/// Keeps the rarest part, then whichever rules out most of the other paths that still fit, until none does.
std::string short_form(const Path& path, const Index& index) {
  std::vector<bool> is_kept(path.parts.size());
  const auto rarer = [&](std::string_view a, std::string_view b) { return index.at(a).size() < index.at(b).size(); };
  // Of equally rare parts, the one nearest to the end says most.
  const auto rarest = std::min_element(path.parts.rbegin(), path.parts.rend(), rarer);
  std::vector<const Path*> rivals;
  if (rarest != path.parts.rend()) {
    if (index.at(*rarest).size() > most_rivals) return std::string(path.name);
    rivals = index.at(*rarest);
    is_kept[path.parts.rend() - rarest - 1] = true;
  }
  for (;;) {
    std::size_t best = 0;
    auto fewest = std::ssize(rivals);
    for (std::size_t i = path.parts.size(); i-- > 0;) {
      const auto left = std::ranges::count_if(rivals, [&](const Path* rival) { return rival->has(path.parts[i]); });
      if (left >= fewest) continue;
      best = i;
      fewest = left;
    }
    if (fewest == std::ssize(rivals)) break;
    is_kept[best] = true;
    std::erase_if(rivals, [&](const Path* rival) { return !rival->has(path.parts[best]); });
  }
  std::string text;
  for (std::size_t i = 0; i < is_kept.size(); ++i) {
    if (is_kept[i]) text.append(path.parts[i]) += path.separator;
  }
  return text.append(path.last);
}

}  // namespace

ShortNames::ShortNames(const Program& program) {
  std::set<std::string_view> names;
  std::set<std::string_view> kept;
  for (const Constant& constant : program.constants) names.insert(constant.name);
  for (const Function& function : program.functions) {
    for (const Input& input : function.inputs) {
      kept.insert(input.name);
      if (!input.shape) continue;
      for (const Dimension& axis : *input.shape) kept.insert(axis.symbol);
    }
    kept.insert(function.outputs.begin(), function.outputs.end());
    for (const Instruction& instruction : function.code) names.insert(instruction.outs.begin(), instruction.outs.end());
  }
  names.insert(kept.begin(), kept.end());

  std::vector<Path> paths;
  for (const std::string_view name : names) {
    if (name.size() > longest_kept && !kept.contains(name)) paths.push_back(path_of(name));
  }
  std::unordered_map<std::string_view, Index> by_last;
  for (const Path& path : paths) {
    for (const std::string_view part : path.parts) by_last[path.last][part].push_back(&path);
  }
  std::map<std::string, std::vector<std::string_view>> claims;
  for (const Path& path : paths) claims[short_form(path, by_last[path.last])].push_back(path.name);
  for (const auto& [form, owners] : claims) {
    if (owners.size() > 1 || names.contains(form)) continue;
    short_.emplace(owners[0], form);
    full_.emplace(form, owners[0]);
  }
}

std::string_view ShortNames::shortened(std::string_view name) const {
  const auto found = short_.find(name);
  return found == short_.end() ? name : found->second;
}

std::string_view ShortNames::expanded(std::string_view name) const {
  const auto found = full_.find(name);
  return found == full_.end() ? name : found->second;
}

Instruction ShortNames::shortened(Instruction instruction) const {
  for (std::string& out : instruction.outs) {
    if (!short_.contains(out)) continue;
    if (out.starts_with(instruction.name)) instruction.name.clear();
    out = shortened(out);
  }
  for (Operand& operand : instruction.args) operand.name = std::string(shortened(operand.name));
  return instruction;
}

Location ShortNames::shortened(const Program& program, Location location) const {
  if (short_.empty()) return location;
  const auto function = std::ranges::find(program.functions, location.function, &Function::name);
  if (function == program.functions.end() || location.position < 0 || location.position >= std::ssize(function->code)) {
    return location;
  }
  const Instruction& written = function->code[location.position];
  // The entry checks have position 0 too, and a text of their own.
  if (location.text != to_string(written)) return location;
  Instruction instruction = shortened(written);
  location.text = to_string(instruction);
  location.name = std::move(instruction.name);
  return location;
}

}  // namespace shapevm::bytecode
