#include "core/files/output_file.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <system_error>
#include <utility>

#include "core/files/mapped_file.hpp"
#include "core/text.hpp"
#include "shapevm/error.hpp"

namespace shapevm {
namespace {

/// The names that temporary files have had, for a signal handler to remove. The list only grows.
struct Temporary {
  std::string path;
  const Temporary* next;
};
std::atomic<const Temporary*> temporaries{nullptr};
std::atomic<bool> lists_temporaries{false};

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

/// Calls `create(name)` with new names beside `target` until one is free. Nothing if it fails for another reason.
template <typename Create>
std::string create_temporary(const std::string& target, Create create) {
  static std::atomic<unsigned> serial{0};
  for (;;) {
    std::string name = cat({folder_of(target), ".shapevm-", getpid(), "-", serial++, ".tmp"});
    if (lists_temporaries) temporaries = new Temporary{name, temporaries};
    if (create(name.c_str())) return name;
    if (errno != EEXIST) return {};
  }
}

}  // namespace

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  if (path_.empty() || path_.find('\0') != std::string::npos) {
    errno = ENOENT;
    fail();
  }
  struct stat old {};
  const bool exists = stat(path_.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) fail();
  if (!exists || S_ISREG(old.st_mode)) target_ = exists ? resolved_path(path_) : path_;
  if (target_.empty()) {
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY);
    if (descriptor_ < 0) fail();
    return;
  }
  if (exists && access(target_.c_str(), W_OK) != 0) fail();
  // A file without a name gets one through /proc. Network file systems have no such files.
  if (access("/proc/self/fd", F_OK) == 0) {
    descriptor_ = open((folder_of(target_) + ".").c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
  }
  if (descriptor_ < 0) {
    temporary_ = create_temporary(target_, [&](const char* name) {
      descriptor_ = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
      return descriptor_ >= 0;
    });
  }
  if (descriptor_ < 0) fail();
  if (exists) fchmod(descriptor_, old.st_mode & 0777U);
}

OutputFile::OutputFile(OutputFile&& other) noexcept
    : path_(std::move(other.path_)),
      target_(std::move(other.target_)),
      temporary_(std::exchange(other.temporary_, {})),
      descriptor_(std::exchange(other.descriptor_, -1)),
      is_closed_(other.is_closed_) {}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::write(const void* data, std::size_t bytes) {
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t count = ::write(descriptor_, static_cast<const char*>(data) + done, bytes - done);
    if (count < 0 && errno != EINTR) fail();
    if (count > 0) done += static_cast<std::size_t>(count);
  }
}

void OutputFile::release_descriptor() {
  if (descriptor_ < 0) return;
  if (!target_.empty() && temporary_.empty()) {
    const std::string unnamed = cat({"/proc/self/fd/", descriptor_});
    temporary_ = create_temporary(target_, [&](const char* name) {
      return linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
    });
    if (temporary_.empty()) fail();
  }
  if (::close(std::exchange(descriptor_, -1)) != 0) fail();
}

void OutputFile::close() {
  if (std::exchange(is_closed_, true)) return;
  if (!target_.empty() && fsync(descriptor_) != 0) fail();
  // Only its descriptor keeps a file without a name alive, so it keeps that while there are plenty.
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  if (target_.empty() || static_cast<rlim_t>(descriptor_) >= descriptors.rlim_cur / 2) release_descriptor();
}

void OutputFile::commit() {
  close();
  release_descriptor();
  if (!temporary_.empty() && rename(temporary_.c_str(), target_.c_str()) != 0) fail();
  temporary_.clear();
}

void OutputFile::fail() const {
  const std::string reason = std::generic_category().message(errno);
  throw Error(ErrorCode::io, cat({"cannot write ", quote(path_), ": ", reason}));
}

void remove_temporaries_on_signals() {
  lists_temporaries = true;
  const auto remove_and_end = [](int number) {
    for (const Temporary* file = temporaries; file != nullptr; file = file->next) unlink(file->path.c_str());
    std::signal(number, SIG_DFL);
    std::raise(number);
  };
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
    if (std::signal(number, remove_and_end) == SIG_IGN) std::signal(number, SIG_IGN);  // As under nohup.
  }
}

std::string file_name_for(std::string_view name, std::size_t index) {
  constexpr std::size_t longest = 200;
  const bool readable = printable(name) == name;
  std::string result;
  for (const char letter : name) {
    const auto byte = static_cast<unsigned char>(letter);
    const bool continues_character = readable && (byte & 0xc0U) == 0x80;
    // An escape is never "%~", so a shortened name equals no other.
    if (result.size() >= longest && !continues_character) return cat({result, "%~", index});
    const bool special = letter == '/' || letter == '\\' || letter == '%' || (letter == '.' && result.empty());
    if (special || byte < 0x20 || (byte >= 0x7f && !readable)) {
      result += {'%', "0123456789ABCDEF"[byte >> 4], "0123456789ABCDEF"[byte & 15]};
    } else {
      result += letter;
    }
  }
  return result.empty() ? "%" : result;
}

}  // namespace shapevm
