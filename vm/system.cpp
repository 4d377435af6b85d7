#include "vm/system.hpp"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace shapevm::vm {
namespace {

/// The start of a file in /proc or /sys, or nothing if it cannot be read.
std::string contents(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return {};
  char buffer[8192];
  const ssize_t length = read(descriptor, buffer, sizeof buffer);
  close(descriptor);
  return {buffer, static_cast<std::size_t>(std::max<ssize_t>(length, 0))};
}

/// 0 if there is none, as for the "max" of a cgroup with no limit.
std::int64_t number_after(const std::string& text, std::string_view key = {}) {
  const std::size_t at = text.find(key);
  return at == std::string::npos ? 0 : std::strtoll(text.c_str() + at + key.size(), nullptr, 10);
}

/// The process's cgroup and its ancestors, each of which may set a limit, in version 2 and in version 1's `controller`.
std::vector<std::string> cgroup_folders(const std::string& controller) {
  std::vector<std::string> folders;
  const std::string table = contents("/proc/self/cgroup");
  // Each line is "number:controllers:path", and version 2 lists no controllers.
  for (std::size_t start = 0, end = 0; (end = table.find('\n', start)) != std::string::npos; start = end + 1) {
    const std::size_t first = table.find(':', start);
    const std::size_t second = table.find(':', first + 1);
    if (first >= end || second >= end) continue;
    const std::string names = table.substr(first + 1, second - first - 1);
    if (!names.empty() && ("," + names + ",").find("," + controller + ",") == std::string::npos) continue;
    const std::string root = names.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/" + controller;
    const std::string path = table.substr(second + 1, end - second - 1) + "/";
    for (std::size_t i = 0; i < path.size(); ++i) {
      if (path[i] == '/') folders.push_back(root + path.substr(0, i + 1));
    }
  }
  return folders;
}

/// Two threads of one core share its vector units, so the second adds little to a product.
std::int64_t physical_cores() {
  cpu_set_t affinity[8];  // Room for the 8,192 CPUs that Linux can have.
  if (sched_getaffinity(0, sizeof affinity, affinity) != 0) return 1;
  std::set<std::int64_t> first_siblings;
  for (std::int64_t cpu = 0; cpu < std::ssize(affinity) * CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET_S(cpu, sizeof affinity, affinity)) continue;
    const std::string siblings =
        contents("/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list");
    first_siblings.insert(siblings.empty() ? cpu : number_after(siblings));
  }
  return std::ssize(first_siblings);
}

/// What all the processes of a cgroup hold, less the file pages and caches that it would drop before killing one.
std::int64_t memory_in_use(const std::string& folder) {
  const std::string stat = contents(folder + "memory.stat");
  if (const std::int64_t current = number_after(contents(folder + "memory.current")); current > 0) {
    return current - number_after(stat, "\nactive_file ") - number_after(stat, "\ninactive_file ") -
           number_after(stat, "\nslab_reclaimable ");
  }
  return number_after(contents(folder + "memory.usage_in_bytes")) - number_after(stat, "\ntotal_active_file ") -
         number_after(stat, "\ntotal_inactive_file ");
}

}  // namespace

std::int64_t room_in_cgroup(const std::string& folder, std::int64_t own) {
  for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
    const std::int64_t limit = number_after(contents(folder + name));
    if (limit > 0) return limit - std::max(own, memory_in_use(folder));
  }
  return INT64_MAX;
}

int usable_cpus() {
  std::int64_t count = physical_cores();
  const auto limit = [&](std::int64_t quota, std::int64_t period) {
    if (quota > 0 && period > 0) count = std::min(count, std::max<std::int64_t>(quota / period, 1));
  };
  for (const std::string& folder : cgroup_folders("cpu")) {
    const std::string quota_and_period = contents(folder + "cpu.max");
    limit(number_after(quota_and_period), number_after(quota_and_period, " "));
    limit(number_after(contents(folder + "cpu.cfs_quota_us")), number_after(contents(folder + "cpu.cfs_period_us")));
  }
  return static_cast<int>(count);
}

std::size_t available_memory(std::size_t allocated) {
  const std::int64_t page = sysconf(_SC_PAGESIZE);
  const std::string summary = contents("/proc/meminfo");
  std::int64_t bytes = (number_after(summary, "MemAvailable:") + number_after(summary, "SwapFree:")) * 1024;
  if (bytes == 0) bytes = sysconf(_SC_PHYS_PAGES) * page;
  const std::int64_t resident = number_after(contents("/proc/self/status"), "RssAnon:") * 1024;
  for (const std::string& folder : cgroup_folders("memory")) bytes = std::min(bytes, room_in_cgroup(folder, resident));
  bytes -= std::max<std::int64_t>(static_cast<std::int64_t>(allocated) - resident, 0);
  return static_cast<std::size_t>(std::max<std::int64_t>(bytes, 0));
}

}  // namespace shapevm::vm
