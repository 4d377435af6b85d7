// Python's grammar and precedence, and the forms that a listing prints: `call f(x)` and `softmax(x) {axis = 0}`.
#include <algorithm>
#include <limits>
#include <numbers>
#include <span>

#include "api/expression/scanner.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace shapevm::expression {
namespace {

using Kind = Node::Kind;
using bytecode::Number;

constexpr std::size_t npos = std::string_view::npos;

struct Infix {
  std::string_view sign;
  int level;
};

constexpr int negation_level = 2;
constexpr int comparison_level = 3;
constexpr int factor_level = 10;
// A sign comes before those that it starts with.
constexpr Infix infixes[] = {{"or", 0}, {"and", 1}, {"<<", 7}, {">>", 7}, {"==", 3}, {"!=", 3}, {"<=", 3},
                             {">=", 3}, {"<", 3},   {">", 3},  {"|", 4},  {"^", 5},  {"&", 6},  {"+", 8},
                             {"-", 8},  {"**", 11}, {"*", 9},  {"//", 9}, {"/", 9},  {"%", 9},  {"@", 9}};

std::optional<Number> named_number(std::string_view word) {
  if (word == "true" || word == "True") return Number{Number::Kind::boolean, 1};
  if (word == "false" || word == "False") return Number{Number::Kind::boolean, 0};
  if (word == "nan") return Number{Number::Kind::real, 0, std::numeric_limits<double>::quiet_NaN()};
  if (word == "inf") return Number{Number::Kind::real, 0, std::numeric_limits<double>::infinity()};
  if (word == "-inf") return Number{Number::Kind::real, 0, -std::numeric_limits<double>::infinity()};
  if (word == "pi") return Number{Number::Kind::real, 0, std::numbers::pi};
  return std::nullopt;
}

std::string_view trimmed(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  return first == npos ? "" : text.substr(first, text.find_last_not_of(" \t\r\n") + 1 - first);
}

Node name_node(std::string_view name) {
  return {.kind = Kind::name, .word = std::string(name), .text = std::string(name)};
}

/// The first character outside all brackets and quotes for which `is_wanted(position)` holds.
template <typename Test>
std::size_t find_outer(std::string_view text, Test is_wanted) {
  int depth = 0;
  char open_quote = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (open_quote != 0) {
      if (letter == '\\') ++i;
      if (letter == open_quote) open_quote = 0;
      continue;
    }
    if (depth == 0 && is_wanted(i)) return i;
    if (letter == '"' || letter == '\'') open_quote = letter;
    if (letter == '(' || letter == '[' || letter == '{') ++depth;
    if (letter == ')' || letter == ']' || letter == '}') --depth;
  }
  return npos;
}

class Parser {
 public:
  Parser(std::string_view text, const KnownNames& known) : in_(text), known_(known) {}

  std::vector<Node> parse_all() {
    std::vector<Node> nodes;
    do {
      nodes.push_back(expression());
      in_.accept(",");
    } while (!in_.at_end());
    return nodes;
  }

 private:
  template <typename... Children>
  Node make(Kind kind, std::string_view word, std::size_t start, Children&&... children) {
    Node node{kind, std::string(word)};
    (node.children.push_back(std::forward<Children>(children)), ...);
    return finished(std::move(node), start);
  }

  Node finished(Node node, std::size_t start) {
    for (const Node& child : node.children) node.height = std::max(node.height, child.height + 1);
    if (node.height > limits::expression_size) {
      in_.fail(cat({"more than the limit of ", limits::expression_size, " operators in a row"}), ErrorCode::limit);
    }
    node.text = in_.since(start);
    return node;
  }

  Node expression(int level = 0) {
    if (++depth_ > limits::nesting) {
      in_.fail(cat({"more than the limit of ", limits::nesting, " levels of nesting"}), ErrorCode::limit);
    }
    const std::size_t start = in_.position();
    Node left = prefixed(level);
    while (const Infix* infix = accept_infix(level)) {
      if (infix->level == comparison_level) {
        left = comparisons(std::move(left), infix, start);
      } else {
        Node right = expression(infix->sign == "**" ? factor_level : infix->level + 1);
        left = make(Kind::binary, infix->sign, start, std::move(left), std::move(right));
      }
    }
    --depth_;
    return left;
  }

  const Infix* accept_infix(int lowest) {
    const auto found = std::ranges::find_if(infixes, [&](const Infix& infix) { return in_.sees(infix.sign); });
    if (found == std::end(infixes) || found->level < lowest) return nullptr;
    // In `print /a/x /a/y`, the second name is no quotient.
    if (Scanner ahead = in_; found->sign == "/" && !in_.touches('/') && !ahead.known_name(known_).empty())
      return nullptr;
    in_.accept(found->sign);
    return found;
  }

  /// As in Python, `1 <= n <= 8` means `1 <= n and n <= 8`.
  Node comparisons(Node first, const Infix* infix, std::size_t start) {
    Node chain{Kind::chain};
    chain.children.push_back(std::move(first));
    for (; infix != nullptr; infix = accept_infix(comparison_level)) {
      const std::size_t side = in_.position();
      chain.children.push_back(make(Kind::unary, infix->sign, side, expression(comparison_level + 1)));
    }
    return finished(std::move(chain), start);
  }

  Node prefixed(int level) {
    const std::size_t start = in_.position();
    // `not(x)` calls the operator of that name, which works on whole tensors.
    if (level <= negation_level && !in_.sees("not(") && in_.accept("not")) {
      return make(Kind::unary, "not", start, expression(negation_level));
    }
    for (const std::string_view sign : {"-", "+", "~"}) {
      if (!in_.accept(sign)) continue;
      Node operand = expression(factor_level);
      if (sign != "-" || operand.kind != Kind::number || !negate(operand.number)) {
        return make(Kind::unary, sign, start, std::move(operand));
      }
      return finished(std::move(operand), start);
    }
    return with_suffixes(primary(), start);
  }

  /// False if the result would be no int64 or double.
  static bool negate(Number& number) {
    if (number.kind == Number::Kind::large_unsigned && number.integer != INT64_MIN) return false;
    if (number.kind == Number::Kind::integer && number.integer == INT64_MIN) return false;
    number.real = -number.real;
    if (number.integer != INT64_MIN) number.integer = -number.integer;
    if (number.kind != Number::Kind::real) number.kind = Number::Kind::integer;
    return true;
  }

  Node with_suffixes(Node node, std::size_t start) {
    for (;;) {
      Node outer;
      if (in_.accept("[")) {
        outer.kind = Kind::subscript;
        outer.children.push_back(std::move(node));
        items(outer, "]", &Parser::index);
      } else if (in_.touches('.') && in_.accept(".")) {
        outer = {Kind::member, std::string(in_.word())};
        if (outer.word.empty()) in_.unexpected("a name such as 'shape'");
        outer.children.push_back(std::move(node));
        if (in_.touches('(')) {
          outer.kind = Kind::function;
          arguments(outer);
        }
      } else {
        return node;
      }
      node = finished(std::move(outer), start);
    }
  }

  /// Up to and with `closing`. Gives whether there was a comma.
  bool items(Node& node, std::string_view closing, Node (Parser::*item)()) {
    bool has_comma = false;
    while (!in_.accept(closing)) {
      node.children.push_back((this->*item)());
      if (in_.accept(",")) {
        has_comma = true;
      } else if (!in_.sees(closing)) {
        in_.unexpected(cat({"',' or ", quote(closing)}));
      }
    }
    return has_comma;
  }

  Node element() { return expression(); }

  Node argument() {
    const std::size_t start = in_.position();
    const std::string_view keyword = in_.keyword();
    return keyword.empty() ? expression() : make(Kind::keyword, keyword, start, expression());
  }

  void arguments(Node& call) {
    in_.expect("(");
    items(call, ")", &Parser::argument);
    if (in_.accept("{")) items(call, "}", &Parser::attribute);
  }

  Node attribute() {
    if (Scanner ahead = in_; ahead.keyword().empty()) in_.unexpected("an attribute such as axis = 0");
    return argument();
  }

  Node index() {
    const std::size_t start = in_.position();
    if (in_.accept("...")) return {Kind::ellipsis};
    const auto part = [&] { return in_.sees(":") || in_.sees(",") || in_.sees("]") ? Node() : expression(); };
    Node first = in_.sees(":") ? Node() : expression();
    if (!in_.accept(":")) return first;
    Node last = part();
    return make(Kind::slice, "", start, std::move(first), std::move(last), in_.accept(":") ? part() : Node());
  }

  Node primary() {
    const std::size_t start = in_.position();
    if (const std::string_view name = in_.known_name(known_); !name.empty()) return name_or_call(name, start);
    if (const std::optional<Number> number = in_.number())
      return finished({.kind = Kind::number, .number = *number}, start);
    if (const std::optional<std::string> text = in_.quoted()) {
      if (known_.contains(*text)) return name_node(*text);
      const std::optional<Number> number = named_number(*text);
      return finished(number ? Node{.kind = Kind::number, .number = *number} : Node{Kind::text, *text}, start);
    }
    if (in_.accept("[")) {
      Node list{Kind::list};
      items(list, "]", &Parser::element);
      return finished(std::move(list), start);
    }
    if (in_.accept("(")) {
      Node tuple{Kind::tuple};
      const bool has_comma = items(tuple, ")", &Parser::element);
      if (!has_comma && tuple.children.size() == 1) return std::move(tuple.children[0]);
      return finished(std::move(tuple), start);
    }
    return word_form(start);
  }

  Node word_form(std::size_t start) {
    const bool is_numpy = in_.accept("np.") || in_.accept("numpy.");
    if (is_numpy) in_.accept("linalg.");
    Scanner ahead = in_;
    const std::string_view word = ahead.word();
    if (const std::optional<Number> number = named_number(word)) {
      in_ = ahead;
      return finished({.kind = Kind::number, .number = *number}, start);
    }
    if (word == "None" || word == "null" || word == "newaxis") {
      in_ = ahead;
      return finished({}, start);
    }
    if ((word == "call" || word == "shape_func" || word == "kernel") && ahead.touches(' ')) {
      in_ = ahead;
      Node call{.kind = Kind::call, .word = std::string(word), .target = in_.quoted().value_or("")};
      if (call.target.empty()) call.target = in_.known_name(known_);
      if (call.target.empty()) call.target = in_.word();
      arguments(call);
      return finished(std::move(call), start);
    }
    const std::string_view name = in_.unknown_name();
    if (name.empty()) in_.unexpected("a value");
    Node node = name_or_call(name, start);
    if (is_numpy && node.kind == Kind::call) node.kind = Kind::function;
    return node;
  }

  Node name_or_call(std::string_view name, std::size_t start) {
    if (!in_.touches('(')) return name_node(name);
    Node call{Kind::call, std::string(name)};
    arguments(call);
    return finished(std::move(call), start);
  }

  Scanner in_;
  const KnownNames& known_;
  int depth_ = 0;
};

Node parse_target(std::string_view text, const KnownNames& known) {
  if (text.empty()) throw Error(ErrorCode::invalid_argument, "expected NAME = VALUE");
  // A new name may be any word, such as "a/b".
  if (text.find_first_of("\"'[( ") == npos) return name_node(text);
  std::vector<Node> nodes = parse(text, known);
  if (nodes[0].kind == Kind::text) nodes[0] = name_node(std::string(nodes[0].word));
  const bool is_part = nodes[0].kind == Kind::subscript && nodes[0].children[0].kind == Kind::name;
  if (nodes.size() > 1 || (nodes[0].kind != Kind::name && !is_part)) {
    throw Error(ErrorCode::invalid_argument, cat({quote(text), " cannot be set: it is no name, or part of one"}));
  }
  return std::move(nodes[0]);
}

}  // namespace

std::vector<Node> parse(std::string_view text, const KnownNames& known) {
  text = trimmed(text);
  return known.contains(text) ? std::vector{name_node(text)} : Parser(text, known).parse_all();
}

std::size_t assignment_sign(std::string_view text) {
  return find_outer(text, [&](std::size_t at) {
    const std::string_view before = text.substr(0, at);
    const bool ends_shift = before.ends_with("<<") || before.ends_with(">>");
    const bool ends_comparison = !before.empty() && std::string_view("=!<>").find(before.back()) != npos && !ends_shift;
    return text[at] == '=' && !text.substr(at).starts_with("==") && !ends_comparison;
  });
}

Statement parse_statement(std::string_view text, const KnownNames& known) {
  const std::size_t sign = known.contains(trimmed(text)) ? npos : assignment_sign(text);
  if (sign == npos) return {{}, parse(text, known)};
  std::string_view left = text.substr(0, sign);
  const auto is_applied = [&](const Infix& infix) {
    return infix.level > comparison_level && left.ends_with(infix.sign);
  };
  const auto applied = std::ranges::find_if(infixes, is_applied);
  if (applied != std::end(infixes)) left.remove_suffix(applied->sign.size());

  Statement statement{{}, parse(text.substr(sign + 1), known)};
  if (statement.values.size() > 1) {
    throw Error(ErrorCode::invalid_argument, cat({"expected an operator before ", quote(statement.values[1].text)}));
  }
  for (std::size_t comma = 0; comma != npos; left.remove_prefix(comma + 1)) {
    comma = known.contains(trimmed(left)) ? npos : find_outer(left, [&](std::size_t at) { return left[at] == ','; });
    statement.targets.push_back(parse_target(trimmed(left.substr(0, comma)), known));
  }
  if (applied != std::end(infixes)) {
    Node combined{Kind::binary, std::string(applied->sign), {statement.targets[0], std::move(statement.values[0])}};
    combined.text = statement.targets[0].text;
    statement.values[0] = std::move(combined);
  }
  return statement;
}

}  // namespace shapevm::expression
