#include "core/files/mapped_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <system_error>

#include "core/files/mapping.hpp"
#include "core/text.hpp"
#include "shapevm/error.hpp"

namespace shapevm {
namespace {

/// What is read from a pipe or a device, which may never end.
constexpr std::size_t stream_limit = std::size_t{2} << 30;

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
    if (count == 0) return map_copy({bytes.data(), filled});
  }
  throw Error(ErrorCode::limit, cat({quote(path), " is a stream longer than the limit of 2 GiB: use a regular file"}));
}

std::unique_ptr<Mapping> new_mapping(std::size_t bytes) {
  auto mapping = std::make_unique<Mapping>();
  mapping->dtype = DType::uint8;
  mapping->rank = 1;
  mapping->shape[0] = static_cast<std::int64_t>(bytes);
  mapping->destroy = destroy_mapping;
  return mapping;
}

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

/// Both are resolved paths, and the folder's has no final slash unless it is the root.
bool lies_under(const std::string& path, const std::string& folder) {
  return !folder.empty() && (path + '/').starts_with(folder.ends_with('/') ? folder : folder + '/');
}

}  // namespace

Mapping* Mapping::behind(const Tensor& tensor) noexcept {
  if (!tensor) return nullptr;
  Object* owner = Object::of(owner_of(tensor));
  return owner->destroy == destroy_mapping ? static_cast<Mapping*>(owner) : nullptr;
}

Mapping::~Mapping() {
  if (data != nullptr) munmap(data, size());
  if (file != nullptr) munmap(file, size());
}

void prefer_huge_pages(std::byte* start, std::size_t bytes) noexcept {
  constexpr std::size_t huge_page = 2 << 20;
  const std::size_t lead = -reinterpret_cast<std::uintptr_t>(start) % huge_page;
  if (bytes >= lead + huge_page) madvise(start + lead, (bytes - lead) / huge_page * huge_page, MADV_HUGEPAGE);
}

Tensor map_file(const std::string& path) {
  if (path.find('\0') != std::string::npos) {
    throw Error(ErrorCode::io, cat({"cannot read ", quote(path), ": the path holds a zero byte"}));
  }
  const Descriptor file{open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY)};
  struct stat status {};
  if (file.number < 0 || fstat(file.number, &status) != 0) cannot_read(path);
  if (!S_ISREG(status.st_mode) || status.st_size == 0) return read_stream(file.number, path);

  auto mapping = new_mapping(static_cast<std::size_t>(status.st_size));
  const auto view = [&] {
    void* data = mmap(nullptr, mapping->size(), PROT_READ, MAP_PRIVATE, file.number, 0);
    if (data == MAP_FAILED) cannot_read(path);
    return static_cast<std::byte*>(data);
  };
  mapping->data = view();
  mapping->file = view();
  mapping->path = path;
  mapping->status = status;
  return Object::adopt(mapping.release());
}

Tensor map_copy(std::string_view bytes) {
  auto mapping = new_mapping(bytes.size());
  if (bytes.empty()) return Tensor::zeros(DType::uint8, Tensor::Shape(mapping->shape, 1));
  void* data = mmap(nullptr, bytes.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) {
    throw Error(ErrorCode::out_of_memory, cat({"out of memory: a copy of the file needs ", bytes.size(), " bytes"}));
  }
  mapping->data = data;
  prefer_huge_pages(mapping->begin(), bytes.size());
  std::memcpy(data, bytes.data(), bytes.size());
  return Object::adopt(mapping.release());
}

std::string file_behind(const Tensor& tensor) {
  const Mapping* mapping = Mapping::behind(tensor);
  return mapping != nullptr ? mapping->path : std::string();
}

void evict_pages(const Tensor& tensor, const void* data, std::size_t bytes) noexcept {
  const Mapping* owner = Mapping::behind(tensor);
  if (owner == nullptr || owner->file == nullptr) return;
  const std::size_t offset = reinterpret_cast<std::uintptr_t>(data) - reinterpret_cast<std::uintptr_t>(owner->data);
  if (offset > owner->size() || bytes > owner->size() - offset) return;
  const std::size_t lead = offset % static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  madvise(owner->begin() + offset - lead, bytes + lead, MADV_DONTNEED);
}

std::string resolved_path(const std::string& path) {
  char resolved[PATH_MAX];
  return realpath(path.c_str(), resolved) != nullptr ? resolved : "";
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
  const std::string folder = folder_of(model_path);
  std::string path = resolved_path(folder + written);
  if (path.empty()) cannot_read(folder + written);
  // In a Hugging Face cache, the model and its weights are links into one other folder.
  const bool is_inside = lies_under(path, resolved_path(folder + ".")) ||
                         (folder != model_path && lies_under(path, folder_of(resolved_path(model_path))));
  if (!is_inside) refuse("is a symbolic link that leads out of the model's folder: copy the file there");
  struct stat status {};
  if (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) refuse("is not a regular file");
  return path;
}

}  // namespace shapevm
