// The CPUs and the memory that the system lets this process use.
#pragma once

#include <cstddef>

namespace shapevm::vm {

/// By the calling thread's affinity and the cgroup's quota.
int usable_cpus();

/// The bytes that could be touched now without the process being killed for it. Reads several files.
/// `allocated` is what the caller has already, of which the system knows only the part that has been touched.
std::size_t available_memory(std::size_t allocated);

}  // namespace shapevm::vm
