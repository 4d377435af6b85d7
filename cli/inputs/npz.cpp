#include "cli/inputs/npz.hpp"

#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <set>

#include "cli/words.hpp"
#include "core/files/npy.hpp"

namespace shapevm::cli::npz {
namespace {

/// Deflate cannot shrink anything further than this.
constexpr std::uint64_t best_ratio = 1032;
/// The library counts the bytes of one call in an int.
constexpr std::size_t most_per_call = std::size_t{1} << 30;
constexpr std::size_t longest_name = 65'535;

[[noreturn]] void fail(std::string_view source, std::string_view problem, ErrorCode code = ErrorCode::invalid_file) {
  throw Error(code, fmt::format("{}: {}", printable(source), problem));
}

/// NumPy writes Zip64 fields from 2 GiB on. minizip 1.1 skips them, and is left with the mark that stands in for each.
[[noreturn]] void fail_for_zip64(std::string_view source) {
  fail(source, "this build's minizip cannot read Zip64, which an archive of over 2 GiB uses: use .safetensors or .npy",
       ErrorCode::unsupported);
}

/// Bytes in memory as the library's file.
struct MemoryFile {
  static MemoryFile& of(voidpf opaque) { return *static_cast<MemoryFile*>(opaque); }

  static uLong read(voidpf self, voidpf, void* into, uLong count) {
    MemoryFile& file = of(self);
    const std::size_t done = file.bytes.copy(static_cast<char*>(into), count, file.position);
    file.position += done;
    return done;
  }

  static uLong write(voidpf self, voidpf, const void* from, uLong count) {
    MemoryFile& file = of(self);
    try {
      file.bytes = file.written.replace(file.position, count, static_cast<const char*>(from), count);
    } catch (const std::bad_alloc&) {
      return 0;
    }
    file.position += count;
    return count;
  }

  static long seek(voidpf self, voidpf, ZPOS64_T offset, int origin) {
    MemoryFile& file = of(self);
    const std::size_t base = origin == ZLIB_FILEFUNC_SEEK_SET   ? 0
                             : origin == ZLIB_FILEFUNC_SEEK_CUR ? file.position
                                                                : file.bytes.size();
    if (offset > file.bytes.size() - base) return -1;
    file.position = base + offset;
    return 0;
  }

  zlib_filefunc64_def functions() {
    const auto succeed = [](voidpf, voidpf) { return 0; };
    return {[](voidpf self, const void*, int) { return self; },
            read,
            write,
            [](voidpf self, voidpf) -> ZPOS64_T { return of(self).position; },
            seek,
            succeed,
            succeed,
            this};
  }

  std::string_view bytes;
  std::string written;
  std::size_t position = 0;
};

struct Entry {
  std::string name;
  std::uint64_t size = 0;
  unz64_file_pos place{};
};

/// Checks all sizes before anything is unpacked.
std::vector<Entry> list_arrays(unzFile archive, std::uint64_t archive_bytes, std::string_view source) {
  std::vector<Entry> entries;
  std::uint64_t room = archive_bytes + most_growth;
  std::uint64_t packed_left = archive_bytes;
  std::string buffer(longest_name + 1, '\0');
  for (int status = unzGoToFirstFile(archive); status != UNZ_END_OF_LIST_OF_FILE; status = unzGoToNextFile(archive)) {
    unz_file_info64 info;
    if (status != UNZ_OK ||
        unzGetCurrentFileInfo64(archive, &info, buffer.data(), buffer.size(), nullptr, 0, nullptr, 0) != UNZ_OK) {
      fail(source, "the archive's directory is damaged");
    }
    Entry entry{buffer.substr(0, info.size_filename), info.uncompressed_size};
    // Folders, and what macOS adds to an archive.
    if (entry.name.ends_with('/') || entry.name.starts_with("__MACOSX/")) continue;
    if ((info.compression_method != 0 && info.compression_method != Z_DEFLATED) || (info.flag & 1) != 0) {
      fail(source, cat({quote(entry.name), " is encrypted, or compressed with another method than NumPy's"}),
           ErrorCode::unsupported);
    }
    if (info.compressed_size == UINT32_MAX || entry.size == UINT32_MAX) fail_for_zip64(source);
    if (info.compressed_size > packed_left ||
        entry.size / (info.compression_method == 0 ? 1 : best_ratio) > info.compressed_size) {
      fail(source, cat({"the file is too short for the stated size of ", quote(entry.name)}));
    }
    if (entry.size > room) {
      fail(source,
           cat({"the arrays unpack to more than the limit of ", most_growth >> 30, " GiB above the file's size"}),
           ErrorCode::limit);
    }
    packed_left -= info.compressed_size;
    room -= entry.size;
    unzGetFilePos64(archive, &entry.place);
    entries.push_back(std::move(entry));
  }
  return entries;
}

Tensor unpack(unzFile archive, std::uint64_t archive_bytes, const Entry& entry, const std::string& label) {
  bool is_sound = unzGoToFilePos64(archive, &entry.place) == UNZ_OK && unzOpenCurrentFile(archive) == UNZ_OK;
  if (!is_sound && archive_bytes > INT32_MAX) fail_for_zip64(label);
  Tensor bytes = Tensor::zeros(DType::uint8, {entry.size});
  for (std::uint64_t done = 0; is_sound && done < entry.size; done += most_per_call) {
    const auto count = static_cast<int>(std::min<std::uint64_t>(entry.size - done, most_per_call));
    is_sound = unzReadCurrentFile(archive, static_cast<char*>(bytes.mutable_data()) + done, count) == count;
  }
  // Closing tests the checksum.
  if (!is_sound || unzCloseCurrentFile(archive) != UNZ_OK) fail(label, "the array is damaged");
  return bytes;
}

}  // namespace

std::vector<NamedTensor> parse(const Tensor& bytes, std::string_view source, const DTypeOf& dtype_of) {
  MemoryFile file{{static_cast<const char*>(bytes.data()), bytes.bytes()}};
  // The library does not open an archive that has no member.
  if (file.bytes.starts_with("PK\5\6")) return {};
  zlib_filefunc64_def functions = file.functions();
  const std::unique_ptr<void, decltype(&unzClose)> archive(unzOpen2_64("", &functions), unzClose);
  if (!archive) fail(source, "the file is empty or truncated, or is not a .npz file");
  std::vector<NamedTensor> tensors;
  std::set<std::string> seen;
  for (const Entry& entry : list_arrays(archive.get(), bytes.bytes(), source)) {
    const std::string label = cat({source, ", ", quote(entry.name)});
    std::string name = entry.name.substr(0, entry.name.size() - (entry.name.ends_with(".npy") ? 4 : 0));
    if (!seen.insert(name).second) fail(source, cat({"two arrays are named ", quote(name)}));
    tensors.push_back({name, npy::parse(unpack(archive.get(), bytes.bytes(), entry, label), label, dtype_of(name))});
  }
  return tensors;
}

void save(const std::string& path, std::span<const NamedTensor> tensors) {
  constexpr uLong utf8_name = 1U << 11;
  MemoryFile file;
  zlib_filefunc64_def functions = file.functions();
  const auto close = [](zipFile archive) { return zipClose(archive, nullptr); };
  std::unique_ptr<void, decltype(close)> archive(zipOpen2_64("", APPEND_STATUS_CREATE, nullptr, &functions), close);
  // Only memory can run out here.
  const auto check = [](int status) {
    if (status != ZIP_OK) throw std::bad_alloc();
  };
  for (const auto& [name, value] : tensors) {
    const std::string member = name + ".npy";
    if (name.find('\0') != std::string::npos || member.size() > longest_name)
      refuse("a .npz file cannot hold the name {}", quote(name));
    std::string array;
    npy::append(array, value);
    const zip_fileinfo dated{.tmz_date = {.tm_mday = 1, .tm_year = 1980}};
    check(zipOpenNewFileInZip4_64(archive.get(), member.c_str(), &dated, nullptr, 0, nullptr, 0, nullptr, 0, 0, 0, 0, 0,
                                  0, nullptr, 0, 0, printable(name) == name ? utf8_name : 0,
                                  array.size() >= UINT32_MAX ? 1 : 0));
    for (std::size_t done = 0; done < array.size(); done += most_per_call) {
      check(zipWriteInFileInZip(archive.get(), array.data() + done,
                                static_cast<unsigned>(std::min(array.size() - done, most_per_call))));
    }
    check(zipCloseFileInZip(archive.get()));
  }
  check(close(archive.release()));
  OutputFile output(path);
  output.write(file.written);
  output.commit();
}

}  // namespace shapevm::cli::npz
