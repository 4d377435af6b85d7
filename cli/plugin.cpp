// `--plugin`: a host's operators, from a shared object.
#include "shapevm/plugin.h"

#include <dlfcn.h>

#include <memory>

#include "api/c/handles.hpp"
#include "cli/commands.hpp"
#include "cli/words.hpp"

namespace shapevm::cli {

void add_plugin(const std::string& path, LoadOptions& options) {
  // Without a slash, dlopen would search the system's libraries. It is never closed, since programs hold its kernels.
  void* library = dlopen((path.find('/') == std::string::npos ? "./" + path : path).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw Error(ErrorCode::io, fmt::format("cannot load the plugin: {}", printable(dlerror())));
  if (void* entry = dlsym(library, "shapevm_plugin_cpp")) {
    return reinterpret_cast<decltype(&shapevm_plugin_cpp)>(entry)(options);
  }
  void* entry = dlsym(library, "shapevm_plugin");
  if (entry == nullptr)
    refuse("{} is no plugin: it defines neither shapevm_plugin nor shapevm_plugin_cpp", quote(path));
  shapevm_options handle{options};
  shapevm_error* error = nullptr;
  const shapevm_status status = reinterpret_cast<decltype(&shapevm_plugin)>(entry)(&handle, &error);
  const std::unique_ptr<shapevm_error, decltype(&shapevm_error_free)> owner(error, shapevm_error_free);
  if (status != SHAPEVM_OK) {
    refuse("the plugin {} failed: {}", quote(path),
           error != nullptr ? shapevm_error_message(error) : cat({"status ", status}));
  }
  options = handle.value;
}

}  // namespace shapevm::cli
