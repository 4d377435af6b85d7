#include "onnx/domain.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "core/text.hpp"

namespace shapevm::onnx {
namespace {

using Signatures = std::span<const Signature>;

std::span<const Domain> domains() {
  static const Domain all[] = {standard_domain(), microsoft_domain(), ml_domain(), preview_domain()};
  return all;
}

/// Each attribute's name and the letter of its kind.
std::vector<std::pair<std::string_view, char>> attributes_of(const Signature& signature) {
  std::vector<std::pair<std::string_view, char>> attributes;
  for (std::string_view rest = signature.attributes; !rest.empty();) {
    const std::size_t colon = rest.find(':');
    attributes.emplace_back(rest.substr(0, colon), rest[colon + 1]);
    rest.remove_prefix(std::min(rest.size(), colon + 3));
  }
  return attributes;
}

/// 0 if the signature has no such attribute.
char kind_in(const Signature& signature, std::string_view name) {
  for (const auto& [known, kind] : attributes_of(signature)) {
    if (known == name) return kind;
  }
  return 0;
}

void check_kind(const BoundAttribute& bound, char kind) {
  const NodeAttribute& value = *bound.value;
  const std::tuple<char, bool, const char*> kinds[] = {
      {'i', value.integer.has_value(), "an integer"}, {'I', !value.integers.empty(), "a list of integers"},
      {'f', value.real.has_value(), "a float"},       {'F', !value.reals.empty(), "a list of floats"},
      {'s', value.text.has_value(), "a string"},      {'S', !value.texts.empty(), "a list of strings"},
      {'t', value.tensor != nullptr, "a tensor"},     {'g', value.graph != nullptr, "a graph"},
      {'p', value.type != nullptr, "a type"}};
  const char *wanted = "", *held = nullptr;
  for (const auto& [letter, is_held, description] : kinds) {
    if (letter == kind && is_held) return;
    if (letter == kind) wanted = description;
    if (is_held) held = description;
  }
  if (held != nullptr) refuse(cat({"attribute ", quote(bound.name), " must be ", wanted, ", not ", held}));
}

/// Such as "opsets 1 to 17", for the first run of versions that `has` accepts. Empty if there is none.
template <typename Predicate>
std::string opsets_where(Signatures versions, Predicate has) {
  const auto first = std::ranges::find_if(versions, has);
  if (first == versions.end()) return "";
  const auto end = std::find_if_not(first, versions.end(), has);
  if (end == versions.end()) return cat({"opset ", first->since, " and later"});
  if (end->since == first->since + 1) return cat({"opset ", first->since});
  return cat({"opsets ", first->since, " to ", end->since - 1});
}

[[noreturn]] void refuse_attribute(const Use& use, Signatures versions, const Signature& own, std::string_view name) {
  const std::string others = opsets_where(versions, [&](const Signature& one) { return kind_in(one, name) != 0; });
  std::vector<std::string> known;
  for (const auto& attribute : attributes_of(own)) known.emplace_back(attribute.first);
  refuse(cat({"opset ", use.opset, " defines no attribute ", quote(name), " for it",
              others.empty() ? suggestion(name, known) : ": that belongs to " + others}));
}

void check_input_count(const Use& use, Signatures versions, const Signature& own) {
  auto count = std::ssize(use.inputs);
  while (count > 0 && !use.inputs[count - 1]) --count;
  if (count <= own.most_inputs) return;
  const std::string others = opsets_where(versions, [&](const Signature& one) { return one.most_inputs >= count; });
  refuse(cat({"it has ", count, " inputs, but opset ", use.opset, " defines only ", own.most_inputs, ", so no input ",
              quote(use.node.inputs[count - 1]), others.empty() ? "" : ": that belongs to " + others}));
}

}  // namespace

const Domain* find_domain(std::string_view name) {
  const auto found = std::ranges::find(domains(), name, &Domain::name);
  return found == domains().end() ? nullptr : &*found;
}

const Converter* find_converter(const Node& node, std::int64_t opset) {
  using Versions = std::map<std::int64_t, const Converter*>;
  static const auto by_name = [] {
    std::map<std::pair<std::string_view, std::string_view>, Versions> all;
    for (const Domain& domain : domains()) {
      for (const auto family : domain.families) {
        for (const Converter& converter : family) all[{domain.name, converter.type}][converter.since] = &converter;
      }
    }
    return all;
  }();
  const auto found = by_name.find({node.domain, node.type});
  if (found == by_name.end()) return nullptr;
  const auto later = found->second.upper_bound(opset);
  return (later == found->second.begin() ? later : std::prev(later))->second;
}

void check_signature(const Use& use) {
  const Signatures versions = std::ranges::equal_range(find_domain(use.node.domain)->signatures, use.node.type, {},
                                                       [](const Signature& one) { return std::string_view(one.type); });
  const auto later = std::ranges::upper_bound(versions, use.opset, {}, &Signature::since);
  if (later == versions.begin()) {
    refuse(cat({"opset ", use.opset, " does not define it",
                versions.empty() ? "" : cat({": it belongs to opset ", later->since, " and later"})}));
  }
  const Signature& own = *std::prev(later);
  check_input_count(use, versions, own);
  for (const BoundAttribute& bound : use.attributes) {
    const char kind = kind_in(own, bound.name);
    if (kind == 0) refuse_attribute(use, versions, own, bound.name);
    if (use.find(bound.name) != bound.value) refuse(cat({"attribute ", quote(bound.name), " is given twice"}));
    check_kind(bound, kind);
  }
}

}  // namespace shapevm::onnx
