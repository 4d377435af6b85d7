// Writing files so that a failure leaves the old ones as they were.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace shapevm {

/// Collects its bytes in a temporary file beside `path`, which `commit` renames and the destructor otherwise removes.
/// To replace several files together, write all of them before committing any. A symbolic link is followed, and a pipe
/// or device is written directly. Failures are ErrorCode::io.
class OutputFile {
 public:
  explicit OutputFile(std::string path);
  OutputFile(OutputFile&& other) noexcept;
  OutputFile& operator=(OutputFile&&) = delete;
  ~OutputFile();

  /// Unbuffered.
  void write(const void* data, std::size_t bytes);
  void write(std::string_view text) { write(text.data(), text.size()); }
  /// Ends the writing, so that many files can wait for their `commit` without holding a descriptor each.
  void close();
  void commit();

 private:
  [[noreturn]] void fail() const;

  std::string path_;
  std::string target_;     ///< `path_` with its links resolved.
  std::string temporary_;  ///< Empty if there is nothing to rename.
  int descriptor_ = -1;
};

/// One path component for a name from a program. Different names give different results, none hidden or too long to
/// take an extension. `index` must be unique to the name: it tells apart those that had to be shortened.
std::string file_name_for(std::string_view name, std::size_t index);

}  // namespace shapevm
