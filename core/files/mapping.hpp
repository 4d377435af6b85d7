// The storage behind `map_file`, which mapped_file.cpp and weight_memory.cpp share.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "core/object.hpp"

namespace shapevm {

/// Pages at an address that never changes. They show a file at first, and are private memory once `file` is null.
struct Mapping : Object {
  /// The bytes of one constant, or of several that overlap.
  struct Weight {
    std::size_t bytes = 0;
    std::size_t loans = 0;
    bool is_kept = false;
    bool is_absent = false;  ///< Its whole pages have been given back, and fault if they are touched.
    std::function<void(void*)> restore;
  };

  /// Null unless `tensor` lies in a mapping.
  static Mapping* behind(const Tensor& tensor) noexcept;
  ~Mapping();

  std::byte* begin() const noexcept { return static_cast<std::byte*>(data); }
  std::size_t size() const noexcept { return static_cast<std::size_t>(shape[0]); }

  /// A second view of the file, to copy from when private memory takes the place of the first.
  std::byte* file = nullptr;
  std::string path;
  struct stat status {};  ///< Of the file when it was opened.

  std::mutex mutex;                       ///< Guards `weights`.
  std::map<std::size_t, Weight> weights;  ///< By offset. None overlap.
};

/// Asks for huge pages where whole ones fit. They make a large copy three times as fast.
void prefer_huge_pages(std::byte* start, std::size_t bytes) noexcept;

}  // namespace shapevm
