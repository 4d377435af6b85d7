// A compact, read-only JSON document that remembers where each value was written, and JSON's spelling of strings.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "shapevm/error.hpp"

namespace shapevm::json {

/// `text` in double quotes, escaped. Each byte that is not valid UTF-8 becomes the four characters `\xNN`.
std::string quoted(std::string_view text);

enum class Kind : std::uint8_t { null, boolean, integer, large_unsigned, real, string, array, object };

class Document;

/// A handle that is valid as long as its document. Each accessor refuses another kind of value, as `fail` does.
class Value {
 public:
  /// The elements of an array or the members of an object.
  class Children {
   public:
    Children begin() const { return *this; }
    Children end() const { return {document_, end_, end_, keyed_}; }
    Value operator*() const { return {document_, next_ + keyed_}; }
    void operator++();
    bool operator!=(const Children& other) const { return next_ != other.next_; }

   private:
    friend class Value;
    Children(const Document* document, std::uint32_t next, std::uint32_t end, std::uint32_t keyed)
        : document_(document), next_(next), end_(end), keyed_(keyed) {}

    const Document* document_;
    std::uint32_t next_;
    std::uint32_t end_;
    std::uint32_t keyed_;  ///< 1 if a key comes before each value.
  };

  Kind kind() const;
  bool boolean() const;
  /// Takes `2.0` as well as `2`.
  std::int64_t integer() const;
  /// Only for Kind::large_unsigned.
  std::uint64_t large_unsigned() const;
  /// Takes any number.
  double real() const;
  std::string_view string() const;
  Children elements() const;
  Children members() const;
  /// Of an array or object.
  std::size_t size() const;
  /// Of a member.
  std::string_view key() const;
  std::uint32_t line() const;

  /// Throws an Error that gives the line, the column and the path of this value.
  [[noreturn]] void fail(std::string_view message) const;
  [[noreturn]] void fail(ErrorCode code, std::string_view message) const;
  /// Fails with "expected `wanted`, not a string" or the like.
  [[noreturn]] void expected(std::string_view wanted) const;

 private:
  friend class Document;
  Value(const Document* document, std::uint32_t index) : document_(document), index_(index) {}

  const Document* document_;
  std::uint32_t index_;
};

/// Accepts a byte-order mark and comments. Refuses repeated keys, and nesting past the limit.
class Document {
 public:
  /// `text` must outlive the document. Errors start with `source`, if it is not empty, and have the code `code`.
  Document(std::string_view text, std::string_view source, ErrorCode code);
  Document(const Document&) = delete;
  Document& operator=(const Document&) = delete;

  Value root() const { return {this, 0}; }

 private:
  friend class Value;
  friend class Parser;

  /// Values lie in the order of the text, with each member's key before it.
  struct Node {
    Kind kind;
    std::uint32_t offset;  ///< In the text.
    union {
      std::int64_t integer;
      double real;
      struct {
        std::uint32_t size;
        std::uint32_t end;  ///< Of a string in `strings_`, or of a container's descendants in `nodes_`.
      } extent;
    };
  };

  std::uint32_t after(std::uint32_t index) const;
  std::uint32_t line_of(std::size_t offset) const;
  std::string path_to(std::uint32_t index) const;
  [[noreturn]] void fail(ErrorCode code, std::size_t offset, std::string_view message) const;

  std::string_view text_;
  std::string source_;
  ErrorCode code_;
  std::vector<Node> nodes_;
  std::string strings_;
  std::vector<std::uint32_t> line_starts_;
};

}  // namespace shapevm::json
