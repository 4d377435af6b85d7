#include "core/files/weight_memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "core/files/mapping.hpp"
#include "core/fork_safe_lock.hpp"
#include "core/text.hpp"
#include "shapevm/error.hpp"

namespace shapevm {
namespace {

constexpr std::size_t page = 4096;
/// A smaller weight is not worth the system calls that drop it.
constexpr std::size_t smallest_dropped = 32 << 10;

using Entry = std::pair<const std::size_t, Mapping::Weight>;

std::size_t offset_of(const Tensor& tensor, const Mapping& mapping) {
  return static_cast<std::size_t>(static_cast<const std::byte*>(tensor.data()) - mapping.begin());
}

/// The tracked weight that `tensor` is, or is a part of. The caller holds the mapping's lock.
Entry* entry_of(const Tensor& tensor, Mapping& mapping) {
  const std::size_t offset = offset_of(tensor, mapping);
  auto found = mapping.weights.upper_bound(offset);
  if (found == mapping.weights.begin() || tensor.bytes() == 0) return nullptr;
  --found;
  return offset < found->first + found->second.bytes ? &*found : nullptr;
}

/// The pages that the weight shares with no neighbour.
std::span<std::byte> own_pages(const Mapping& mapping, const Entry& entry) {
  const std::size_t first = (entry.first + page - 1) / page * page;
  return {mapping.begin() + first, (entry.first + entry.second.bytes) / page * page - first};
}

bool is_needed(const Mapping::Weight& weight) { return !weight.restore || weight.is_kept || weight.loans > 0; }

void drop_if_unneeded(const Mapping& mapping, Entry& entry) noexcept {
  if (mapping.file != nullptr || entry.second.is_absent || is_needed(entry.second)) return;
  const std::span<std::byte> pages = own_pages(mapping, entry);
  // A reader that forgot to borrow the weight must fault, and not see zeros.
  mprotect(pages.data(), pages.size(), PROT_NONE);
  madvise(pages.data(), pages.size(), MADV_DONTNEED);
  entry.second.is_absent = true;
}

void make_present(const Mapping& mapping, Entry& entry) {
  Mapping::Weight& weight = entry.second;
  if (!weight.is_absent) return;
  const std::span<std::byte> pages = own_pages(mapping, entry);
  if (mprotect(pages.data(), pages.size(), PROT_READ | PROT_WRITE) != 0) {
    throw Error(ErrorCode::out_of_memory, cat({"out of memory: unpacking a weight needs ", weight.bytes, " bytes"}));
  }
  prefer_huge_pages(pages.data(), pages.size());
  weight.restore(mapping.begin() + entry.first);
  weight.is_absent = false;
}

void track(Mapping& mapping, std::size_t offset, std::size_t bytes) {
  std::size_t end = offset + bytes;
  auto next = mapping.weights.upper_bound(offset);
  if (next != mapping.weights.begin() && std::prev(next)->first + std::prev(next)->second.bytes > offset) --next;
  if (next != mapping.weights.end() && next->first == offset && next->second.bytes == bytes) return;
  // Constants that overlap become one weight, which no packed form can stand in for.
  bool overlaps = false;
  for (; next != mapping.weights.end() && next->first < end; next = mapping.weights.erase(next)) {
    offset = std::min(offset, next->first);
    end = std::max(end, next->first + next->second.bytes);
    overlaps = true;
  }
  mapping.weights[offset] = {.bytes = end - offset, .is_kept = overlaps};
}

/// A file that a rename has replaced is still whole, since the mapping holds the old one.
void refuse_if_written(const Mapping& mapping) {
  const struct stat& then = mapping.status;
  struct stat now {};
  if (stat(mapping.path.c_str(), &now) != 0 || now.st_dev != then.st_dev || now.st_ino != then.st_ino) return;
  if (now.st_size != then.st_size || now.st_mtim.tv_sec != then.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != then.st_mtim.tv_nsec) {
    throw Error(ErrorCode::io, cat({quote(mapping.path), " was written to while it was being read"}));
  }
}

/// A piece at a time, so that the file's pages and their copies are never all resident together.
void copy_from_file(const Mapping& mapping, std::size_t offset, std::size_t bytes) {
  constexpr std::size_t piece = 1 << 20;
  // The system maps a whole folio of the page cache at a touch, and that may begin this far back.
  constexpr std::size_t folio = 2 << 20;
  prefer_huge_pages(mapping.begin() + offset, bytes);
  for (const std::size_t end = offset + bytes; offset < end; offset += piece) {
    const std::size_t count = std::min(piece, end - offset);
    std::memcpy(mapping.begin() + offset, mapping.file + offset, count);
    const std::size_t first = offset / folio * folio;
    madvise(mapping.file + first, std::min(mapping.size() - first, 2 * folio), MADV_DONTNEED);
  }
}

void own(Mapping& mapping) {
  refuse_if_written(mapping);
  constexpr int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
  if (mmap(mapping.data, mapping.size(), PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED) {
    throw Error(ErrorCode::out_of_memory,
                cat({"out of memory: reading ", quote(mapping.path), " needs ", mapping.size(), " bytes"}));
  }
  for (const auto& [offset, weight] : mapping.weights) {
    if (is_needed(weight)) copy_from_file(mapping, offset, weight.bytes);
  }
  munmap(std::exchange(mapping.file, nullptr), mapping.size());
  for (Entry& entry : mapping.weights) drop_if_unneeded(mapping, entry);
  refuse_if_written(mapping);
}

/// Calls `action(mapping, entry)` under the mapping's lock, if `tensor` is tracked.
template <typename Action>
void with_entry(const Tensor& tensor, Action action) {
  Mapping* mapping = Mapping::behind(tensor);
  if (mapping == nullptr) return;
  const ForkSafeLock lock(mapping->mutex);
  if (Entry* entry = entry_of(tensor, *mapping)) action(*mapping, *entry);
}

struct Loan {
  Tensor weight;
  bool is_counted = false;

  ~Loan() {
    if (!is_counted) return;
    with_entry(weight, [](const Mapping& mapping, Entry& entry) {
      --entry.second.loans;
      drop_if_unneeded(mapping, entry);
    });
  }
};

}  // namespace

void track_weights(std::span<const Tensor> weights) {
  for (const Tensor& weight : weights) {
    Mapping* mapping = Mapping::behind(weight);
    if (mapping != nullptr && weight.bytes() > 0) track(*mapping, offset_of(weight, *mapping), weight.bytes());
  }
}

void own_weights(std::span<const Tensor> weights) {
  for (const Tensor& weight : weights) {
    Mapping* mapping = Mapping::behind(weight);
    if (mapping != nullptr && mapping->file != nullptr) own(*mapping);
  }
}

void offer_restorer(const Tensor& weight, std::function<void(void*)> restore) {
  with_entry(weight, [&](const Mapping& mapping, Entry& entry) {
    if (entry.second.restore || entry.second.bytes != weight.bytes() || weight.bytes() < smallest_dropped) return;
    entry.second.restore = std::move(restore);
    drop_if_unneeded(mapping, entry);
  });
}

Tensor borrow_weight(const Tensor& weight) {
  std::unique_ptr<Loan> loan;
  with_entry(weight, [&](const Mapping& mapping, Entry& entry) {
    if (entry.second.is_kept || entry.second.bytes < smallest_dropped) return;
    make_present(mapping, entry);
    loan = std::make_unique<Loan>();
    loan->weight = weight;
    loan->is_counted = true;
    ++entry.second.loans;
  });
  if (!loan) return weight;
  const auto end_loan = [](void* context) { delete static_cast<Loan*>(context); };
  Tensor borrowed = Tensor::borrow(weight.dtype(), weight.shape(), weight.data(), end_loan, loan.get());
  static_cast<void>(loan.release());
  return borrowed;
}

void keep_weight(const Tensor& weight) {
  with_entry(weight, [](const Mapping& mapping, Entry& entry) {
    make_present(mapping, entry);
    entry.second.is_kept = true;
    entry.second.restore = nullptr;
  });
}

}  // namespace shapevm
