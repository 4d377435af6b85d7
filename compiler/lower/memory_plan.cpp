#include "compiler/lower/memory_plan.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include "compiler/lower/planning.hpp"

namespace shapevm::compiler {
namespace {

/// With more buffers alive than this, the longest-lived get space of their own, which keeps planning linear.
constexpr std::size_t most_shared = 64;

using Neighbours = std::vector<std::vector<std::size_t>>;

std::vector<std::size_t> first_numbers(std::size_t count) {
  std::vector<std::size_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

/// Addresses at the typical sizes: the largest buffer first, each in the lowest gap among those alive with it.
std::vector<double> typical_addresses(const std::vector<Lifetime>& buffers, const std::vector<double>& sizes) {
  constexpr double unplaced = -1;
  std::vector<double> addresses(buffers.size(), unplaced);
  Neighbours overlapping(buffers.size());
  std::vector<std::size_t> alive;
  double floor = 0;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    std::erase_if(alive, [&](std::size_t other) { return buffers[other].last < buffers[i].first; });
    for (const std::size_t other : alive) {
      overlapping[i].push_back(other);
      overlapping[other].push_back(i);
    }
    alive.push_back(i);
    if (alive.size() <= most_shared) continue;
    const auto longest =
        std::max_element(alive.begin(), alive.end(), [&](auto a, auto b) { return buffers[a].last < buffers[b].last; });
    addresses[*longest] = std::exchange(floor, floor + sizes[*longest]);
    alive.erase(longest);
  }

  std::vector<std::size_t> order = first_numbers(buffers.size());
  std::stable_sort(order.begin(), order.end(), [&](auto a, auto b) { return sizes[a] > sizes[b]; });
  for (const std::size_t i : order) {
    if (addresses[i] != unplaced) continue;
    std::vector<std::size_t>& others = overlapping[i];
    std::erase_if(others, [&](std::size_t other) { return addresses[other] == unplaced; });
    std::sort(others.begin(), others.end(), [&](auto a, auto b) { return addresses[a] < addresses[b]; });
    addresses[i] = floor;
    for (const std::size_t other : others) {
      if (addresses[i] + sizes[i] <= addresses[other]) break;
      addresses[i] = std::max(addresses[i], addresses[other] + sizes[other]);
    }
  }
  return addresses;
}

/// For each buffer, those that were just below it at some time. Any two that are alive together are linked by a path.
Neighbours buffers_below(const std::vector<Lifetime>& buffers, const std::vector<std::size_t>& heights) {
  Neighbours below(buffers.size());
  std::map<std::size_t, std::size_t> alive;        // By height.
  std::multimap<std::size_t, std::size_t> ending;  // Heights by last step.
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    for (; !ending.empty() && ending.begin()->first < buffers[i].first; ending.erase(ending.begin())) {
      alive.erase(ending.begin()->second);
    }
    const auto place = alive.emplace(heights[i], i).first;
    ending.emplace(buffers[i].last, heights[i]);
    if (place != alive.begin()) below[i].push_back(std::prev(place)->second);
    if (std::next(place) != alive.end()) below[std::next(place)->second].push_back(i);
  }
  return below;
}

}  // namespace

MemoryPlan plan_memory(DimPool& pool, const std::vector<Lifetime>& buffers) {
  constexpr double largest = 1e18;
  std::vector<double> sizes;
  for (const Lifetime& buffer : buffers) {
    const double size = pool.estimate(buffer.bytes, typical_size);
    sizes.push_back(size >= 1 ? std::min(size, largest) : 1);
  }
  const std::vector<double> addresses = typical_addresses(buffers, sizes);
  std::vector<std::size_t> order = first_numbers(buffers.size());
  std::stable_sort(order.begin(), order.end(), [&](auto a, auto b) { return addresses[a] < addresses[b]; });
  std::vector<std::size_t> heights(buffers.size());
  for (std::size_t height = 0; height < order.size(); ++height) heights[order[height]] = height;

  MemoryPlan plan{Dims(buffers.size()), 0, buffers_below(buffers, heights)};
  Dims ends(buffers.size());
  std::vector<char> is_covered(buffers.size());
  const auto highest_end = [&](const std::vector<std::size_t>& candidates) {
    // Layers repeat, so most ends are the same few expressions.
    std::unordered_set<const DimNode*> seen;
    Dim highest = 0;
    for (const std::size_t i : candidates) {
      is_covered[i] = 1;
      if (ends[i].is_constant() || seen.insert(ends[i].node()).second) highest = max(highest, ends[i]);
    }
    return highest;
  };
  for (const std::size_t i : order) {
    plan.offsets[i] = highest_end(plan.below[i]);
    ends[i] = plan.offsets[i] + buffers[i].bytes;
  }
  std::erase_if(order, [&](std::size_t i) { return is_covered[i] != 0; });
  plan.bytes = highest_end(order);
  return plan;
}

}  // namespace shapevm::compiler
