// Packed weights lie side by side on huge pages, which memory gives about a quarter faster than small ones.
#include <sys/mman.h>

#include <algorithm>

#include "core/bytes.hpp"
#include "core/text.hpp"
#include "ops/kernels/product/weights/weight.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

constexpr int64_t page = 4096;
constexpr int64_t huge_page = 2 << 20;
constexpr int64_t smallest_in_slab = 32 << 10;
constexpr int64_t slab_bytes = 64 << 20;

[[noreturn]] void fail(int64_t bytes) {
  throw Error(ErrorCode::out_of_memory, cat({"out of memory: a packed weight needs ", bytes, " bytes"}));
}

/// Address space, whose pages count only once a weight is written to them.
struct Slab {
  explicit Slab(int64_t bytes) : length(round_up(bytes, huge_page) + huge_page) {
    mapping = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) fail(bytes);
    madvise(mapping, length, MADV_HUGEPAGE);
    const auto address = reinterpret_cast<std::intptr_t>(mapping);
    used = round_up(address, huge_page) - address;
  }
  Slab(const Slab&) = delete;
  Slab& operator=(const Slab&) = delete;
  ~Slab() { munmap(mapping, length); }

  void* mapping;
  int64_t length;
  int64_t used;  ///< Only the thread that made the slab changes it.
};

/// One weight's pages, which go back to the system even while others keep the slab.
struct Share {
  ~Share() { madvise(data, bytes, MADV_DONTNEED); }

  std::shared_ptr<Slab> slab;
  void* data;
  int64_t bytes;
};

}  // namespace

Tensor allocate_weight(int64_t bytes) {
  if (bytes < smallest_in_slab) return Tensor::zeros(DType::uint8, {bytes});
  thread_local std::weak_ptr<Slab> latest;
  const int64_t taken = round_up(bytes, page);
  std::shared_ptr<Slab> slab = latest.lock();
  if (slab == nullptr || slab->used + taken > slab->length) {
    slab = std::make_shared<Slab>(std::max(taken, slab_bytes));
    if (taken < slab_bytes) latest = slab;
  }
  void* const data = static_cast<std::byte*>(slab->mapping) + slab->used;
  slab->used += taken;
  return Tensor::borrow(
      DType::uint8, {bytes}, data, [](void* share) { delete static_cast<Share*>(share); },
      new Share{slab, data, taken});
}

}  // namespace shapevm::ops
