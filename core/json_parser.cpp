// Builds a json::Document from nlohmann's SAX events. The only file that includes that slow header.
#define JSON_NO_IO
#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>

#include "core/json.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace shapevm::json {
namespace {

constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";

/// SAX events carry no position, so the iterator reports how far the lexer has read.
struct Cursor {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  reference operator*() const { return *at; }
  Cursor& operator++() {
    *reached = ++at;
    return *this;
  }
  bool operator==(const Cursor& other) const { return at == other.at; }

  const char* at;
  const char** reached;
};

}  // namespace

class Parser {
 public:
  explicit Parser(Document& document)
      : document_(document),
        nodes_(document.nodes_),
        text_(document.text_),
        reached_(text_.data()),
        token_end_(document.line_starts_.front()) {}

  void run() {
    const Cursor begin{text_.data(), &reached_};
    const Cursor end{text_.data() + text_.size(), &reached_};
    nlohmann::json::sax_parse(begin, end, this, nlohmann::json::input_format_t::json, /*strict=*/true,
                              /*ignore_comments=*/true);
    // The lexer takes a zero byte for the end of the text.
    if (const std::size_t rest = next_token(); rest < text_.size()) fail(rest, "unexpected zero byte");
  }

  bool null() {
    add(Kind::null);
    return true;
  }
  bool boolean(bool value) {
    add(Kind::boolean).integer = value ? 1 : 0;
    return true;
  }
  bool number_integer(std::int64_t value) {
    add_number(Kind::integer).integer = value;
    return true;
  }
  bool number_unsigned(std::uint64_t value) {
    const bool large = value > std::numeric_limits<std::int64_t>::max();
    add_number(large ? Kind::large_unsigned : Kind::integer).integer = static_cast<std::int64_t>(value);
    return true;
  }
  bool number_float(double value, const std::string& /*written*/) {
    add_number(Kind::real).real = value;
    return true;
  }
  bool string(const std::string& value) {
    document_.strings_ += value;
    add(Kind::string).extent = {static_cast<std::uint32_t>(value.size()),
                                static_cast<std::uint32_t>(document_.strings_.size())};
    return true;
  }
  bool key(const std::string& value) { return string(value); }
  bool binary(const nlohmann::json::binary_t& /*value*/) { return false; }
  bool start_array(std::size_t /*size*/) { return open(Kind::array); }
  bool start_object(std::size_t /*size*/) { return open(Kind::object); }
  bool end_array() {
    close();
    return true;
  }
  bool end_object() {
    const std::uint32_t object = close();
    nodes_[object].extent.size /= 2;  // Keys were counted too.
    check_keys(object);
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const nlohmann::json::exception& error) {
    const std::size_t offset = next_token();
    const std::string_view rest = text_.substr(offset);
    if (text_.starts_with("\xff\xfe") || text_.starts_with("\xfe\xff")) fail(0, "the text is UTF-16: save it as UTF-8");
    if (rest.empty()) fail(offset, nodes_.empty() ? "there is no JSON value" : "the text ends too early");
    if (comma_ && (rest[0] == ']' || rest[0] == '}'))
      fail(*comma_, cat({"trailing comma before ", quote(rest.substr(0, 1))}));
    if (rest.starts_with("NaN") || rest.starts_with("Infinity") || rest.starts_with("-Infinity")) {
      fail(offset, R"(JSON has no such number: write "nan", "inf" or "-inf", in quotes)");
    }
    // Such as "[json.exception.parse_error.101] parse error at ... - unexpected ']'; last read: '...'; expected '}'".
    std::string_view cause = error.what();
    const std::size_t dash = cause.find(" - ");
    cause = dash != std::string_view::npos ? cause.substr(dash + 3) : "the number is too large";
    cause = cause.substr(0, cause.find("; last read"));
    constexpr std::size_t shown = 24;
    const std::string_view excerpt = rest.substr(0, std::min(shown, rest.find_first_of("\r\n")));
    fail(offset, cat({"invalid JSON near ", quote(excerpt), ": ", printable(cause)}));
  }

 private:
  [[noreturn]] void fail(std::size_t offset, std::string_view message) const {
    document_.fail(document_.code_, offset, message);
  }

  /// Where the token after the last event starts.
  std::size_t next_token() {
    comma_.reset();
    std::size_t at = token_end_;
    while (at < text_.size()) {
      const char letter = text_[at];
      if (letter == ' ' || letter == '\n' || letter == '\r' || letter == '\t' || letter == ':') {
        ++at;
      } else if (letter == ',' && !comma_) {
        comma_ = at++;
      } else if (letter == '/' && text_.substr(at, 2) == "//") {
        at = std::min(text_.find_first_of("\r\n", at), text_.size());
      } else if (letter == '/' && text_.substr(at, 2) == "/*") {
        const std::size_t end = text_.find("*/", at + 2);
        if (end == std::string_view::npos) break;
        at = end + 2;
      } else {
        break;
      }
    }
    return at;
  }

  Document::Node& add(Kind kind) {
    if (!open_.empty()) ++nodes_[open_.back()].extent.size;
    nodes_.push_back({kind, static_cast<std::uint32_t>(next_token()), {}});
    token_end_ = static_cast<std::size_t>(reached_ - text_.data());
    return nodes_.back();
  }

  /// The lexer finds a number's end by reading one character more.
  Document::Node& add_number(Kind kind) {
    Document::Node& node = add(kind);
    if (const char last = text_[token_end_ - 1]; last < '0' || last > '9') --token_end_;
    return node;
  }

  bool open(Kind kind) {
    add(kind).extent = {0, 0};
    if (open_.size() >= limits::nesting) {
      document_.fail(ErrorCode::limit, nodes_.back().offset,
                     cat({"brackets are nested deeper than the limit of ", limits::nesting}));
    }
    open_.push_back(static_cast<std::uint32_t>(nodes_.size() - 1));
    return true;
  }

  std::uint32_t close() {
    const std::uint32_t index = open_.back();
    open_.pop_back();
    nodes_[index].extent.end = static_cast<std::uint32_t>(nodes_.size());
    token_end_ = static_cast<std::size_t>(reached_ - text_.data());
    return index;
  }

  void check_keys(std::uint32_t object) {
    keys_.clear();
    for (std::uint32_t key = object + 1; key < nodes_.size(); key = document_.after(key + 1)) {
      const auto& extent = nodes_[key].extent;
      keys_.emplace_back(std::string_view(document_.strings_).substr(extent.end - extent.size, extent.size),
                         nodes_[key].offset);
    }
    std::sort(keys_.begin(), keys_.end());
    for (std::size_t i = 1; i < keys_.size(); ++i) {
      if (keys_[i].first != keys_[i - 1].first) continue;
      fail(keys_[i].second, cat({"duplicate key ", quote(keys_[i].first), ", first given on line ",
                                 document_.line_of(keys_[i - 1].second)}));
    }
  }

  Document& document_;
  std::vector<Document::Node>& nodes_;
  std::string_view text_;
  const char* reached_;
  std::size_t token_end_;
  std::optional<std::size_t> comma_;  ///< The one that `next_token` last passed.
  std::vector<std::uint32_t> open_;
  std::vector<std::pair<std::string_view, std::uint32_t>> keys_;
};

Document::Document(std::string_view text, std::string_view source, ErrorCode code)
    : text_(text), source_(source), code_(code) {
  line_starts_.push_back(text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
  if (text.size() > std::numeric_limits<std::int32_t>::max()) {
    fail(ErrorCode::limit, line_starts_[0], "the JSON text is longer than the limit of 2 GiB");
  }
  for (std::size_t at = text.find('\n'); at != std::string_view::npos; at = text.find('\n', at + 1)) {
    line_starts_.push_back(static_cast<std::uint32_t>(at + 1));
  }
  Parser(*this).run();
}

}  // namespace shapevm::json
