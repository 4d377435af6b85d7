// The debugger's expressions, as NumPy writes them, parsed into trees.
#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "bytecode/program.hpp"

namespace shapevm::expression {

struct Node {
  enum class Kind : std::uint8_t {
    number,     // number
    name,       // word: a register, a constant, a dimension, a dtype or an attribute's text
    text,       // word: in quotes, and no known name
    none,       // None, or a part of a slice that is left out
    ellipsis,   // ...
    list,       // [children]
    tuple,      // (children)
    slice,      // children[0]:children[1]:children[2]
    keyword,    // word=children[0]
    call,       // word(children), or with `target`: call target(children)
    function,   // np.word(children), or children[0].word(the other children)
    member,     // children[0].word
    subscript,  // children[0][the other children]
    unary,      // word children[0]
    binary,     // children[0] word children[1]
    chain,      // children[0], then each further child, which is a `unary` that holds a comparison and its right side
  };

  Kind kind = Kind::none;
  std::string word;
  std::vector<Node> children;
  bytecode::Number number;
  std::string target;
  std::string text;  ///< As written, cut short if it is long.
  std::size_t height = 1;
};

/// Names that are read whole, whatever characters they hold: "a/b" is a register if there is one, and else a quotient.
using KnownNames = std::set<std::string, std::less<>>;

/// One or more expressions, separated by commas or spaces. Throws ErrorCode::invalid_argument with the column, and
/// ErrorCode::limit past limits::nesting brackets or limits::expression_size operators in a row.
std::vector<Node> parse(std::string_view text, const KnownNames& known);

/// `a, b[0] += value`
struct Statement {
  std::vector<Node> targets;  ///< Names, and subscripts of names. Empty if nothing is assigned.
  std::vector<Node> values;   ///< One if there are targets. That of `a += 1` is `a + 1`.
};

Statement parse_statement(std::string_view text, const KnownNames& known);

/// The position of the `=` that makes `text` an assignment, or npos.
std::size_t assignment_sign(std::string_view text);

}  // namespace shapevm::expression
