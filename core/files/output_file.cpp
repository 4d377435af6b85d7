#include "core/files/output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "core/text.hpp"
#include "shapevm/error.hpp"

namespace shapevm {

OutputFile::OutputFile(std::string path) : path_(std::move(path)), target_(path_) {
  if (path_.empty() || path_.find('\0') != std::string::npos) {
    errno = ENOENT;
    fail();
  }
  struct stat old {};
  const bool exists = stat(path_.c_str(), &old) == 0;
  if (!exists && errno != ENOENT) fail();
  if (exists) {
    char resolved[PATH_MAX];
    if (!S_ISREG(old.st_mode) || realpath(path_.c_str(), resolved) == nullptr) {
      descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY);
      if (descriptor_ < 0) fail();
      return;
    }
    if (access(resolved, W_OK) != 0) fail();
    target_ = resolved;
  }
  static std::atomic<unsigned> serial{0};
  const std::string folder = target_.substr(0, target_.rfind('/') + 1);
  do {
    temporary_ = cat({folder, ".shapevm-", getpid(), "-", serial++, ".tmp"});
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  } while (descriptor_ < 0 && errno == EEXIST);
  if (descriptor_ < 0) fail();
  if (exists) fchmod(descriptor_, old.st_mode & 0777U);
}

OutputFile::OutputFile(OutputFile&& other) noexcept
    : path_(std::move(other.path_)),
      target_(std::move(other.target_)),
      temporary_(std::exchange(other.temporary_, {})),
      descriptor_(std::exchange(other.descriptor_, -1)) {}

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

void OutputFile::close() {
  if (descriptor_ >= 0 && ::close(std::exchange(descriptor_, -1)) != 0) fail();
}

void OutputFile::commit() {
  close();
  if (!temporary_.empty() && rename(temporary_.c_str(), target_.c_str()) != 0) fail();
  temporary_.clear();
}

void OutputFile::fail() const {
  const std::string reason = std::generic_category().message(errno);
  throw Error(ErrorCode::io, cat({"cannot write ", quote(path_), ": ", reason}));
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
