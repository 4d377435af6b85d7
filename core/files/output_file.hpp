// Writing files so that a failure, a signal or a power cut leaves the old ones as they were.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace shapevm {

/// Collects its bytes in a temporary file beside `path`, which `commit` renames and the destructor otherwise removes.
/// Where the file system allows, that has no name until then, so that not even SIGKILL leaves it behind.
/// To replace several files together, write and close all of them before committing any. A symbolic link is followed,
/// and a pipe or device is written directly. Failures are ErrorCode::io.
class OutputFile {
 public:
  explicit OutputFile(std::string path);
  OutputFile(OutputFile&& other) noexcept;
  OutputFile& operator=(OutputFile&&) = delete;
  ~OutputFile();

  /// Unbuffered.
  void write(const void* data, std::size_t bytes);
  void write(std::string_view text) { write(text.data(), text.size()); }
  /// Ends the writing and waits for the disk. Any number of closed files can wait for their `commit`.
  void close();
  void commit();

 private:
  void release_descriptor();
  [[noreturn]] void fail() const;

  std::string path_;
  std::string target_;     ///< `path_` with its links resolved. Empty for a pipe or a device.
  std::string temporary_;  ///< Empty while the file has no name.
  int descriptor_ = -1;
  bool is_closed_ = false;
};

/// For a `main`, since it installs handlers: SIGINT, SIGTERM, SIGHUP and SIGQUIT then remove the temporary files that
/// have a name before they end the process.
void remove_temporaries_on_signals();

/// One path component for a name from a program. Different names give different results, none hidden or too long to
/// take an extension. `index` must be unique to the name: it tells apart those that had to be shortened.
std::string file_name_for(std::string_view name, std::size_t index);

}  // namespace shapevm
