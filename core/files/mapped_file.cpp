#include "core/files/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <system_error>

#include "core/object.hpp"
#include "core/text.hpp"
#include "shapevm/error.hpp"

namespace shapevm {
namespace {

/// What is read from a pipe or a device, which may never end.
constexpr std::size_t stream_limit = std::size_t{2} << 30;

struct Mapping : Object {
  ~Mapping() {
    if (data != nullptr) munmap(data, static_cast<std::size_t>(shape[0]));
  }
};

void destroy_mapping(Object* object) noexcept { delete static_cast<Mapping*>(object); }

struct Descriptor {
  int number;
  ~Descriptor() {
    if (number >= 0) close(number);
  }
};

[[noreturn]] void cannot_read(const std::string& path) {
  const std::string reason = std::generic_category().message(errno);
  throw Error(ErrorCode::io, cat({"cannot read ", quote(path), ": ", reason}));
}

Tensor read_stream(int descriptor, const std::string& path) {
  constexpr std::size_t chunk = 1 << 16;
  std::string bytes;
  for (std::size_t filled = 0; filled < stream_limit - chunk;) {
    bytes.resize(filled + chunk);
    const ssize_t count = read(descriptor, bytes.data() + filled, chunk);
    if (count < 0 && errno != EINTR) cannot_read(path);
    if (count > 0) filled += static_cast<std::size_t>(count);
    if (count == 0) {
      const std::int64_t shape[] = {static_cast<std::int64_t>(filled)};
      return Tensor::copy_of(DType::uint8, shape, bytes.data());
    }
  }
  throw Error(ErrorCode::limit, cat({quote(path), " is a stream longer than the limit of 2 GiB: use a regular file"}));
}

}  // namespace

Tensor map_file(const std::string& path) {
  if (path.find('\0') != std::string::npos) {
    throw Error(ErrorCode::io, cat({"cannot read ", quote(path), ": the path holds a zero byte"}));
  }
  const Descriptor file{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY)};
  struct stat status {};
  if (file.number < 0 || fstat(file.number, &status) != 0) cannot_read(path);
  if (!S_ISREG(status.st_mode) || status.st_size == 0) return read_stream(file.number, path);

  auto mapping = std::make_unique<Mapping>();
  void* data = mmap(nullptr, static_cast<std::size_t>(status.st_size), PROT_READ, MAP_PRIVATE, file.number, 0);
  if (data == MAP_FAILED) cannot_read(path);
  mapping->dtype = DType::uint8;
  mapping->rank = 1;
  mapping->shape[0] = status.st_size;
  mapping->data = data;
  mapping->destroy = destroy_mapping;
  return Object::adopt(mapping.release());
}

void evict_pages(const Tensor& tensor, const void* data, std::size_t bytes) noexcept {
  const Object* owner = Object::of(owner_of(tensor));
  if (owner->destroy != destroy_mapping) return;
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(data) - reinterpret_cast<std::uintptr_t>(owner->data);
  const auto size = static_cast<std::size_t>(owner->shape[0]);
  if (offset > size || bytes > size - offset) return;
  const std::size_t lead = offset % static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  madvise(static_cast<char*>(owner->data) + offset - lead, bytes + lead, MADV_DONTNEED);
}

std::string path_beside(const std::string& model_path, const std::string& written) {
  const auto refuse = [&](const char* reason) {
    throw Error(ErrorCode::invalid_file, cat({"the path ", quote(written), " ", reason}));
  };
  if (written.empty() || written.find('\0') != std::string::npos) refuse("names no file");
  if (written.front() == '/') refuse("is absolute: a model's files must lie inside its folder");
  if (cat({"/", written, "/"}).find("/../") != std::string::npos) {
    refuse("holds '..': a model's files must lie inside its folder");
  }
  // Links stay unresolved: in a Hugging Face cache, the model and its weights are links into another folder.
  std::string path = model_path.substr(0, model_path.rfind('/') + 1) + written;
  struct stat status {};
  if (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) refuse("is not a regular file");
  return path;
}

}  // namespace shapevm
