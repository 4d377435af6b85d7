// The CPUs and the memory that the system lets this process use.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace shapevm::vm {

/// The physical cores in the calling thread's affinity, within the cgroup's quota.
int usable_cpus();

/// The bytes that could be touched now without the process being killed for it. Reads several files.
/// `allocated` is what the caller has already, of which the system knows only the part that has been touched.
std::size_t available_memory(std::size_t allocated);

/// The limit of the cgroup in `folder`, which ends in a slash, less what its processes hold: at least `own` bytes.
std::int64_t room_in_cgroup(const std::string& folder, std::int64_t own);

}  // namespace shapevm::vm
