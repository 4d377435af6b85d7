#include "vm/system.hpp"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

namespace shapevm::vm {
namespace {

/// The start of a file in /proc or /sys, or nothing if it cannot be read.
std::string contents(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return {};
  char buffer[4096];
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

}  // namespace

int usable_cpus() {
  cpu_set_t affinity[8];  // Room for the 8,192 CPUs that Linux can have.
  std::int64_t count =
      sched_getaffinity(0, sizeof affinity, affinity) == 0 ? CPU_COUNT_S(sizeof affinity, affinity) : 1;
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
  // A cgroup's own usage counts file pages, which it can drop, so what is set against its limit is our private memory.
  const std::int64_t resident = number_after(contents("/proc/self/status"), "RssAnon:") * 1024;
  for (const std::string& folder : cgroup_folders("memory")) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      const std::int64_t limit = number_after(contents(folder + name));
      if (limit > 0) bytes = std::min(bytes, limit - resident);
    }
  }
  bytes -= std::max<std::int64_t>(static_cast<std::int64_t>(allocated) - resident, 0);
  return static_cast<std::size_t>(std::max<std::int64_t>(bytes, 0));
}

}  // namespace shapevm::vm
