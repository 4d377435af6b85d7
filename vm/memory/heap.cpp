#include "vm/memory/heap.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "core/text.hpp"
#include "shapevm/error.hpp"
#include "vm/carry/roomy.hpp"
#include "vm/memory/heap_source.hpp"
#include "vm/system.hpp"

namespace shapevm::vm {
namespace {

constexpr std::size_t mebibyte = std::size_t{1} << 20;
/// From here on a block may serve a request of down to half its size, which is this many classes.
constexpr std::size_t flexible_classes = 4;

void* allocate_with_new(void*, std::size_t bytes, std::size_t) {
  void* memory = ::operator new (bytes, std::align_val_t{Heap::alignment}, std::nothrow);
  if (memory != nullptr && bytes >= 4 * mebibyte) {
    // Huge pages spare most of the faults and TLB misses. It is only advice, so a failure does not matter.
    constexpr std::size_t page = 4096;
    const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(memory) % page;
    madvise(static_cast<std::byte*>(memory) + skipped, (bytes - skipped) / page * page, MADV_HUGEPAGE);
  }
  return memory;
}

void deallocate_with_delete(void*, void* memory, std::size_t) {
  ::operator delete (memory, std::align_val_t{Heap::alignment});
}

[[noreturn]] void refuse(std::size_t bytes, const std::string& reason) {
  throw Error(ErrorCode::out_of_memory, cat({"out of memory: cannot allocate ", bytes, " bytes, as ", reason}));
}

}  // namespace

/// The part of a heap that lasts as long as any of its exported blocks.
struct Heap::Home {
  static Home* create(Heap* heap, const Allocator& allocator) {
    return new Home{heap, allocator.allocate ? allocator : Allocator{allocate_with_new, deallocate_with_delete}};
  }
  /// What `returned` holds once the heap is gone.
  static Block* closed() noexcept {
    static Block mark;
    return &mark;
  }
  void count_orphans(std::int64_t change) noexcept {
    if (orphans.fetch_add(change, std::memory_order_acq_rel) + change == 0) delete this;
  }

  Heap* heap;
  Allocator allocator;
  std::atomic<Block*> returned{nullptr};
  /// Blocks still out after closing. It is negative while some have been freed but the heap has not yet added its
  /// count.
  std::atomic<std::int64_t> orphans{0};
};

Heap::Heap(const Allocator& allocator) : home_(Home::create(this, allocator)) {
  static_assert(class_of(256) == 3 && class_of(257) == 4 && capacity_of(4) == 320 && capacity_of(class_of(512)) == 512);
  static_assert(class_of(INT64_MAX) == class_count - 1);
}

Heap::~Heap() { close(); }

void Heap::close() noexcept {
  trim();
  for (Block* block = home_->returned.exchange(Home::closed(), std::memory_order_acq_rel); block != nullptr;) {
    --exported_;
    deallocate(std::exchange(block, block->next));
  }
  home_->count_orphans(std::exchange(exported_, 0));
}

void Heap::set_allocator(const Allocator& allocator) {
  Home* home = Home::create(this, allocator);
  close();
  home_ = home;
}

const Allocator& Heap::allocator() const noexcept { return home_->allocator; }

void Heap::set_limit(std::optional<std::size_t> bytes) noexcept {
  limit_ = bytes.value_or(SIZE_MAX);
  if (held_ > limit_) trim();
}

void Heap::destroy_local(Object* object) noexcept {
  auto* block = static_cast<Block*>(object);
  block->home->heap->recycle(block);
}

void Heap::send_home(Object* object) noexcept {
  auto* block = static_cast<Block*>(object);
  Home* home = block->home;
  block->next = home->returned.load(std::memory_order_acquire);
  while (block->next != Home::closed()) {
    if (home->returned.compare_exchange_weak(block->next, block, std::memory_order_acq_rel)) return;
  }
  deallocate(block);
  home->count_orphans(-1);
}

void Heap::deallocate(Block* block) noexcept {
  const Allocator& allocator = block->home->allocator;
  allocator.deallocate(allocator.context, block, footprint(block->size_class));
}

void Heap::discard(Block* block) noexcept {
  held_ -= footprint(block->size_class);
  deallocate(block);
}

void Heap::drop_owner(Block* view) noexcept { drop(view->owner); }

void Heap::drop_foreign(Tensor& tensor) noexcept {
  Object* object = Object::of(tensor);
  if (object->destroy == send_home && static_cast<Block*>(object)->home == home_ &&
      object->references.load(std::memory_order_acquire) == 1) {
    take_back(static_cast<Block*>(Object::release(tensor)));
  } else {
    tensor = {};
  }
}

void Heap::take_back(Block* block) noexcept {
  --exported_;
  held_ += footprint(block->size_class);
  // A host that collected many outputs and then dropped them should get that memory back.
  if (held_ > std::min(limit_, 2 * most_held_ + 32 * mebibyte)) return discard(block);
  block->destroy = destroy_local;
  push(block);
}

void Heap::collect_returned() noexcept {
  if (home_->returned.load(std::memory_order_relaxed) == nullptr) return;
  for (Block* block = home_->returned.exchange(nullptr, std::memory_order_acquire); block != nullptr;) {
    take_back(std::exchange(block, block->next));
  }
}

void Heap::trim() noexcept {
  collect_returned();
  for (std::size_t size_class = 0; size_class < class_count; ++size_class) {
    while (free_[size_class] != nullptr) discard(pop(size_class));
  }
}

Heap::Block* Heap::refill(std::size_t bytes) {
  collect_returned();
  const std::size_t wanted = class_of(bytes);
  const std::size_t reach = bytes >= flexible_bytes ? flexible_classes : 0;
  // The block that was used last is still in cache, so it beats one that fits more tightly.
  if (recent_class_ >= wanted && recent_class_ <= wanted + reach && free_[recent_class_] != nullptr) {
    return pop(recent_class_);
  }
  for (std::size_t size_class = wanted; size_class <= std::min(wanted + reach, class_count - 1); ++size_class) {
    if (free_[size_class] == nullptr) continue;
    if (reach > 0) recent_class_ = size_class;
    return pop(size_class);
  }
  // The new block can stand in for a slightly smaller one, so a tensor that grows leaves no trail of idle blocks.
  for (std::size_t size_class = wanted - reach; size_class < wanted; ++size_class) {
    if (free_[size_class] != nullptr) {
      discard(pop(size_class));
      break;
    }
  }
  return obtain(bytes);
}

void Heap::require_room(std::size_t bytes) {
  const std::size_t size = footprint(class_of(bytes));
  if (held_ + size > limit_) trim();
  if (held_ + size > limit_) {
    refuse(bytes, cat({"the memory limit is ", limit_, " bytes and ", held_, " are in use"}));
  }
  // Linux grants memory that it does not have, and kills the process that touches it.
  if (unverified_ + size > 64 * mebibyte) {
    if (size > available_memory(held_)) {
      trim();
      const std::size_t available = available_memory(held_);
      if (bytes > available) refuse(bytes, cat({"the machine can give only ", available}));
    }
    unverified_ = 0;
  } else {
    unverified_ += size;
  }
}

Heap::Block* Heap::obtain(std::size_t bytes) {
  require_room(bytes);
  const std::size_t size_class = class_of(bytes);
  const std::size_t size = footprint(size_class);
  const Allocator& allocator = home_->allocator;
  void* memory = allocator.allocate(allocator.context, size, alignment);
  if (memory == nullptr) {
    const std::size_t before = held_;
    trim();
    if (held_ < before) memory = allocator.allocate(allocator.context, size, alignment);
  }
  if (memory == nullptr) refuse(bytes, "the allocator refused");
  if (reinterpret_cast<std::uintptr_t>(memory) % alignment != 0) {
    allocator.deallocate(allocator.context, memory, size);
    throw Error(ErrorCode::invalid_argument, cat({"the allocator gave memory that is not aligned to ", alignment}));
  }

  auto* block = new (memory) Block;
  block->destroy = destroy_local;
  block->home = home_;
  block->size_class = static_cast<std::uint8_t>(size_class);
  held_ += size;
  most_held_ = std::max(most_held_, held_);
  return block;
}

Tensor Heap::copy(const Tensor& tensor) {
  if (tensor.dtype() == DType::string) {
    const HeapSource storage(*this);
    return Tensor::copy_of(DType::string, tensor.shape(), tensor.data());
  }
  const Object* source = Object::of(tensor);
  const DType dtype = outward_dtype(*source);
  Tensor result =
      allocate(dtype, source->rank, source->shape, static_cast<std::size_t>(tensor.size()) * size_of(dtype));
  copy_densely(*source, Object::of(result)->data);
  return result;
}

void Heap::pack(Tensor& tensor) {
  const Object& roomy = *Object::of(tensor);
  Tensor dense = is_contiguous(roomy) ? view(tensor, roomy.dtype, roomy.rank, roomy.shape, roomy.data) : copy(tensor);
  drop(tensor);
  tensor = std::move(dense);
}

void Heap::unshare(Tensor& tensor) {
  const auto is_sole = [](const Block* block) { return block != nullptr && block->references.load() == 1; };
  Block* view = local(tensor);
  Block* owner = is_sole(view) && view->owner ? local(view->owner) : nullptr;
  Tensor result;
  if (is_sole(owner) && owner->dtype != DType::string &&
      reinterpret_cast<std::uintptr_t>(view->data) % alignment == 0 && 2 * tensor.bytes() >= owner->bytes) {
    // Nothing else sees the storage, so its own header can take the view's shape.
    Object::release(view->owner);
    result = describe(owner, view->dtype, view->rank, view->shape, view->data);
  } else {
    result = copy(tensor);
  }
  drop(tensor);
  tensor = std::move(result);
}

void Heap::grow(Workspace& workspace, std::size_t bytes) {
  release(workspace);
  Block* block = obtain(bytes);
  workspace.storage = describe(block, DType::uint8, 0, nullptr, block + 1);
  workspace.data = static_cast<std::byte*>(block->data);
  workspace.capacity = capacity_of(block->size_class);
}

void Heap::release(Workspace& workspace) noexcept {
  if (workspace.storage) discard(static_cast<Block*>(Object::release(workspace.storage)));
  workspace = {};
}

}  // namespace shapevm::vm
