#include "core/json.hpp"

#include <algorithm>
#include <cmath>

#include "core/text.hpp"

namespace shapevm::json {
namespace {

bool is_container(Kind kind) { return kind == Kind::array || kind == Kind::object; }

}  // namespace

std::string quoted(std::string_view text) {
  std::string result = "\"";
  while (!text.empty()) {
    const auto byte = static_cast<unsigned char>(text[0]);
    std::size_t length = 1;
    const auto escape = [&](const char* prefix, unsigned code) {
      result += prefix;
      result += {"0123456789abcdef"[code >> 4], "0123456789abcdef"[code & 15]};
    };
    if (byte == '"' || byte == '\\') {
      result += {'\\', text[0]};
    } else if (byte == '\n') {
      result += "\\n";
    } else if (byte < 0x20 || byte == 0x7f) {
      escape("\\u00", byte);
    } else if (byte < 0x80) {
      result += text[0];
    } else if (byte == 0xc2 && text.size() > 1 && (static_cast<unsigned char>(text[1]) & 0xe0U) == 0x80) {
      escape("\\u00", static_cast<unsigned char>(text[length++]));
    } else if (const auto character = text.substr(0, byte >= 0xf0 ? 4 : 2 + (byte >= 0xe0));
               printable(character) == character) {
      result += character;
      length = character.size();
    } else {
      escape("\\\\x", byte);
    }
    text.remove_prefix(length);
  }
  return result + '"';
}

void Value::Children::operator++() { next_ = document_->after(next_ + keyed_); }

Kind Value::kind() const { return document_->nodes_[index_].kind; }

bool Value::boolean() const {
  if (kind() != Kind::boolean) expected("true or false");
  return document_->nodes_[index_].integer != 0;
}

std::int64_t Value::integer() const {
  const Document::Node& node = document_->nodes_[index_];
  if (node.kind == Kind::integer) return node.integer;
  if (node.kind != Kind::real && node.kind != Kind::large_unsigned) expected("an integer");
  // From 2^53 on, reading the number as a double may already have rounded it.
  if (std::abs(real()) >= 0x1p53) fail("this integer is too large");
  if (node.real != std::trunc(node.real)) fail("expected an integer, not a fraction");
  return static_cast<std::int64_t>(node.real);
}

std::uint64_t Value::large_unsigned() const { return static_cast<std::uint64_t>(document_->nodes_[index_].integer); }

double Value::real() const {
  const Document::Node& node = document_->nodes_[index_];
  if (node.kind == Kind::integer) return static_cast<double>(node.integer);
  if (node.kind == Kind::large_unsigned) return static_cast<double>(large_unsigned());
  if (node.kind != Kind::real) expected("a number");
  return node.real;
}

std::string_view Value::string() const {
  if (kind() != Kind::string) expected("a string");
  const auto& extent = document_->nodes_[index_].extent;
  return std::string_view(document_->strings_).substr(extent.end - extent.size, extent.size);
}

Value::Children Value::elements() const {
  if (kind() != Kind::array) expected("a list");
  return {document_, index_ + 1, document_->after(index_), 0};
}

Value::Children Value::members() const {
  if (kind() != Kind::object) expected("an object");
  return {document_, index_ + 1, document_->after(index_), 1};
}

std::size_t Value::size() const {
  if (!is_container(kind())) expected("a list");
  return document_->nodes_[index_].extent.size;
}

std::string_view Value::key() const { return Value(document_, index_ - 1).string(); }

std::uint32_t Value::line() const { return document_->line_of(document_->nodes_[index_].offset); }

void Value::fail(std::string_view message) const { fail(document_->code_, message); }

void Value::fail(ErrorCode code, std::string_view message) const {
  const std::string path = document_->path_to(index_);
  document_->fail(code, document_->nodes_[index_].offset, path.empty() ? message : cat({message, ", at ", path}));
}

void Value::expected(std::string_view wanted) const {
  constexpr const char* found[] = {"null",     "a boolean", "a number", "a number",
                                   "a number", "a string",  "a list",   "an object"};
  fail(cat({"expected ", wanted, ", not ", found[static_cast<int>(kind())]}));
}

std::uint32_t Document::after(std::uint32_t index) const {
  return is_container(nodes_[index].kind) ? nodes_[index].extent.end : index + 1;
}

std::uint32_t Document::line_of(std::size_t offset) const {
  const auto next = std::upper_bound(line_starts_.begin() + 1, line_starts_.end(), offset);
  return static_cast<std::uint32_t>(next - line_starts_.begin());
}

std::string Document::path_to(std::uint32_t index) const {
  std::string path;
  for (std::uint32_t parent = 0; parent < index;) {
    const std::uint32_t keyed = nodes_[parent].kind == Kind::object ? 1 : 0;
    std::uint32_t child = parent + 1 + keyed;
    std::size_t position = 0;
    for (; after(child) <= index; ++position) child = after(child) + keyed;
    path += keyed != 0 ? cat({parent == 0 ? "" : ".", printable(Value(this, child).key())}) : cat({"[", position, "]"});
    parent = child;
  }
  return path;
}

void Document::fail(ErrorCode code, std::size_t offset, std::string_view message) const {
  const std::uint32_t line = line_of(offset);
  const std::size_t start = std::min<std::size_t>(line_starts_[line - 1], offset);
  const auto column = 1 + std::count_if(text_.begin() + start, text_.begin() + offset,
                                        [](char byte) { return (static_cast<unsigned char>(byte) & 0xc0U) != 0x80; });
  throw Error(
      code, cat({printable(source_), source_.empty() ? "" : ": ", "line ", line, ", column ", column, ": ", message}));
}

}  // namespace shapevm::json
