// The storage of one VM's tensors: free lists by size class, with no locked instruction while a tensor stays inside.
//
// A tensor from `allocate`, `lend` or `view` is local: only the VM's thread may hold handles to it. `export_tensor`
// turns one into an ordinary tensor, whose block finds its way back from any thread, or frees itself if the heap is
// gone.
#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/object.hpp"
#include "shapevm/vm.hpp"

namespace shapevm::vm {

class Heap {
 public:
  static constexpr std::size_t alignment = 64;

  /// An empty `allocator` stands for operator new.
  explicit Heap(const Allocator& allocator = {});
  Heap(const Heap&) = delete;
  Heap& operator=(const Heap&) = delete;
  /// No local tensor may be left, here and for `set_allocator`.
  ~Heap();

  void set_allocator(const Allocator& allocator);
  void set_limit(std::optional<std::size_t> bytes) noexcept;
  const Allocator& allocator() const noexcept;
  std::size_t limit() const noexcept { return limit_; }

  /// With arbitrary contents. Throws ErrorCode::out_of_memory.
  Tensor allocate(DType dtype, std::size_t rank, const std::int64_t* shape, std::size_t bytes) {
    Block* block = take(bytes);
    block->bytes = bytes;
    block->has_storage = true;
    block->use = {};
    live_ += bytes;
    return describe(block, dtype, rank, shape, block + 1);
  }

  /// Counts as `allocate` does, and has no data.
  Tensor pretend(DType dtype, std::size_t rank, const std::int64_t* shape, std::size_t bytes) {
    Tensor tensor = allocate(dtype, rank, shape, 0);
    local(tensor)->bytes = bytes;
    local(tensor)->data = nullptr;
    live_ += bytes;
    return tensor;
  }

  /// A handle to memory that someone else keeps alive for the run.
  Tensor lend(DType dtype, std::size_t rank, const std::int64_t* shape, void* data) {
    Block* block = take(0);
    block->bytes = 0;
    block->has_storage = false;
    return describe(block, dtype, rank, shape, data);
  }
  Tensor lend(const Tensor& tensor) {
    const Object* object = Object::of(tensor);
    if (object->rank == Object::sequence_rank) return tensor;
    return lend(object->dtype, object->rank, object->shape, object->data);
  }

  /// Keeps the storage of `source` alive. Views never chain.
  Tensor view(const Tensor& source, DType dtype, std::size_t rank, const std::int64_t* shape, void* data) {
    Tensor tensor = lend(dtype, rank, shape, data);
    const Block* parent = local(source);
    local(tensor)->owner = share(parent == nullptr || parent->has_storage ? source : parent->owner);
    return tensor;
  }

  /// A dense copy, of a roomy tensor too.
  Tensor copy(const Tensor& tensor);
  /// Replaces a roomy tensor by a dense one of the same elements.
  void make_dense(Tensor& tensor) {
    if (tensor && Object::of(tensor)->spare_axis != Object::no_axis) [[unlikely]] {
      pack(tensor);
    }
  }

  /// What decides whether storage may be written again.
  struct Use {
    /// The longest that a roomy tensor in it has been. Only one of that length may grow into the rest.
    std::int64_t filled = -1;
    /// One of its references is a stream's, which has the means to take changes back.
    bool is_state = false;
  };
  /// That of the storage that `tensor` lies in. Null unless the storage is this heap's and local.
  static Use* use_of(const Tensor& tensor) noexcept {
    Block* storage = storage_of(tensor);
    return storage != nullptr ? &storage->use : nullptr;
  }
  /// Whether nothing but this handle, and a stream, can see its storage.
  static bool is_sole(const Tensor& tensor) noexcept {
    const Block* storage = storage_of(tensor);
    return storage != nullptr && Object::of(tensor)->references.load(std::memory_order_relaxed) == 1 &&
           storage->references.load(std::memory_order_relaxed) == (storage->use.is_state ? 2U : 1U);
  }

  /// Copies a handle.
  static Tensor share(const Tensor& tensor) noexcept {
    if (!tensor) return {};
    Block* block = local(tensor);
    if (block == nullptr) return tensor;
    block->references.store(block->references.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    return Object::adopt(block);
  }

  /// Empties a handle.
  void drop(Tensor& tensor) noexcept {
    if (!tensor) return;
    Block* block = local(tensor);
    if (block == nullptr) [[unlikely]] {
      return drop_foreign(tensor);
    }
    Object::release(tensor);
    const std::uint32_t references = block->references.load(std::memory_order_relaxed);
    if (references == 1) return recycle(block);
    block->references.store(references - 1, std::memory_order_relaxed);
  }

  /// Makes `tensor`, which is no sequence, the only handle to local storage, by a copy where it has to.
  void make_exclusive(Tensor& tensor) {
    const Block* block = local(tensor);
    if (block == nullptr || block->dtype == DType::string || !block->has_storage ||
        block->references.load(std::memory_order_relaxed) != 1) {
      unshare(tensor);
    }
  }
  /// For the only handle to a tensor that is exclusive or lent.
  void export_tensor(const Tensor& tensor) noexcept {
    Block* block = local(tensor);
    live_ -= block->bytes;
    held_ -= footprint(block->size_class);
    ++exported_;
    block->destroy = send_home;
  }

  /// Memory that kernels work in, kept from run to run.
  struct Workspace {
    Tensor storage;
    std::byte* data = nullptr;
    std::size_t capacity = 0;
  };
  /// The contents are lost if it has to grow.
  void reserve(Workspace& workspace, std::size_t bytes) {
    if (bytes > workspace.capacity) [[unlikely]] {
      grow(workspace, bytes);
    }
  }
  void release(Workspace& workspace) noexcept;

  /// Throws unless this much more would be within the limit, and within what the machine has.
  void require_room(std::size_t bytes);

  /// Frees every block that is not in use.
  void trim() noexcept;

  /// The bytes of the local tensors' elements.
  std::size_t live() const noexcept { return live_; }
  /// All that it has from the allocator, but for exported tensors.
  std::size_t held() const noexcept { return held_; }

 private:
  struct Home;

  /// The storage follows the header.
  struct alignas(alignment) Block : Object {
    Home* home = nullptr;
    Block* next = nullptr;  ///< In a free list.
    Tensor owner;           ///< Of a view's storage.
    std::size_t bytes = 0;  ///< Its part of `live_`.
    std::uint8_t size_class = 0;
    bool has_storage = false;
    Use use;
  };

  /// 64, 128, 192 and 256 bytes, then four classes per doubling.
  static constexpr std::size_t class_count = 224;
  /// From this size on, a request may get a block of a larger class.
  static constexpr std::size_t flexible_bytes = 4096;
  static constexpr std::size_t class_of(std::size_t bytes) {
    if (bytes <= 256) return bytes == 0 ? 0 : (bytes - 1) / 64;
    const std::size_t shift = std::bit_width(bytes - 1) - 3;
    return (shift - 6) * 4 + ((bytes - 1) >> shift);
  }
  static constexpr std::size_t capacity_of(std::size_t size_class) {
    return size_class < 4 ? (size_class + 1) * 64 : (size_class % 4 + 5) << (size_class / 4 + 5);
  }
  static constexpr std::size_t footprint(std::size_t size_class) { return sizeof(Block) + capacity_of(size_class); }

  static Block* local(const Tensor& tensor) noexcept {
    Object* object = Object::of(tensor);
    return object->destroy == destroy_local ? static_cast<Block*>(object) : nullptr;
  }

  static Block* storage_of(const Tensor& tensor) noexcept {
    Block* block = local(tensor);
    if (block != nullptr && !block->has_storage) block = block->owner ? local(block->owner) : nullptr;
    return block;
  }

  static Tensor describe(Block* block, DType dtype, std::size_t rank, const std::int64_t* shape, void* data) noexcept {
    block->references.store(1, std::memory_order_relaxed);
    block->dtype = dtype;
    block->rank = static_cast<std::uint8_t>(rank);
    block->spare_axis = Object::no_axis;
    block->is_narrowed = false;
    block->shape[Object::spare_index] = 0;
    block->data = data;
    for (std::size_t axis = 0; axis < rank; ++axis) block->shape[axis] = shape[axis];
    return Object::adopt(block);
  }

  Block* take(std::size_t bytes) {
    const std::size_t size_class = class_of(bytes);
    if (free_[size_class] == nullptr || bytes >= flexible_bytes) [[unlikely]] {
      return refill(bytes);
    }
    return pop(size_class);
  }
  Block* pop(std::size_t size_class) noexcept {
    Block* block = free_[size_class];
    free_[size_class] = block->next;
    return block;
  }
  void push(Block* block) noexcept {
    block->next = free_[block->size_class];
    free_[block->size_class] = block;
  }
  void recycle(Block* block) noexcept {
    live_ -= block->bytes;
    push(block);
    if (block->owner) drop_owner(block);
  }

  static void destroy_local(Object* object) noexcept;
  static void send_home(Object* object) noexcept;
  static void deallocate(Block* block) noexcept;

  Block* refill(std::size_t bytes);
  Block* obtain(std::size_t bytes);
  void discard(Block* block) noexcept;
  void drop_owner(Block* view) noexcept;
  void drop_foreign(Tensor& tensor) noexcept;
  void take_back(Block* block) noexcept;
  void collect_returned() noexcept;
  void unshare(Tensor& tensor);
  void pack(Tensor& tensor);
  void grow(Workspace& workspace, std::size_t bytes);
  void close() noexcept;

  std::size_t live_ = 0;
  std::size_t held_ = 0;
  std::int64_t exported_ = 0;  ///< Blocks that have not come back.
  std::size_t limit_ = SIZE_MAX;
  std::size_t most_held_ = 0;     ///< Just after an allocation.
  std::size_t unverified_ = 0;    ///< Bytes allocated since the system was last asked how much it has.
  std::size_t recent_class_ = 0;  ///< Of the last block given out for a flexible request.
  Home* home_;
  Block* free_[class_count] = {};
};

}  // namespace shapevm::vm
