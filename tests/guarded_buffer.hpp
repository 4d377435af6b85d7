// Memory that ends at an inaccessible page. Sanitizers cannot see generated code, but a stray access to this faults.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>
#include <new>

namespace shapevm::testing {

enum class Guard { before, after };

class GuardedBuffer {
 public:
  GuardedBuffer(std::size_t bytes, Guard guard) : bytes_(bytes) {
    constexpr std::size_t page = 4096;
    const std::size_t usable = (bytes + page - 1) / page * page;
    void* start = mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
    pages_ = {static_cast<std::byte*>(start), Unmap{usable + 2 * page}};
    if (mprotect(pages_.get() + page, usable, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
    data_ = pages_.get() + page + (guard == Guard::after ? usable - bytes : 0);
  }

  std::byte* data() const { return data_; }
  std::size_t size() const { return bytes_; }

 private:
  struct Unmap {
    std::size_t bytes;
    void operator()(std::byte* start) const { munmap(start, bytes); }
  };

  std::unique_ptr<std::byte, Unmap> pages_;
  std::byte* data_;
  std::size_t bytes_;
};

}  // namespace shapevm::testing
