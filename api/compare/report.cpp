// A comparison as text: the first difference, and how the error grows along the program.
#include <algorithm>
#include <charconv>
#include <set>

#include "api/compare/difference.hpp"
#include "core/text.hpp"

namespace shapevm::api {
namespace {

constexpr std::size_t rows_before = 3;
constexpr std::size_t rows_after = 3;
constexpr std::size_t sampled_rows = 6;
constexpr std::size_t most_names = 5;

std::string digits(double value, int count) {
  char text[32];
  return {text, std::to_chars(text, std::end(text), value, std::chars_format::general, count).ptr};
}

std::string padded(std::string text, std::size_t width) {
  return text.append(width - std::min(width, text.size()), ' ');
}

std::string place_of(const Location& location) {
  return location.position < 0 ? "input" : cat({printable(location.function), ":", location.position});
}

std::string first_text(const RegisterComparison& first, const Location& location) {
  std::string text = cat({"first difference: ", printable(first.name), "\n  "});
  text += location.position < 0 ? "an input" : cat({"at ", place_of(location), "  ", printable(location.text)});
  if (!location.name.empty()) text += cat({"  (", printable(location.name), ")"});
  if (!first.mismatch.empty()) return cat({text, "\n  ", first.mismatch, "\n"});
  return cat({text, "\n  ", first.differing, " of ", first.size,
              first.differing == 1 ? " elements differs" : " elements differ", "\n  the worst, at ", first.worst,
              ", is ", digits(first.actual, 7), " where ", digits(first.expected, 7), " is expected\n"});
}

/// The neighbours of the first difference, where any error begins, the largest error, and a sample of the rest.
std::set<std::size_t> chosen_rows(const std::vector<RegisterComparison>& all, std::size_t first) {
  std::set<std::size_t> rows;
  for (std::size_t i = first - std::min(first, rows_before); i < std::min(all.size(), first + rows_after + 1); ++i)
    rows.insert(i);
  const auto is_inexact = [](const RegisterComparison& one) { return one.absolute_error > 0 || !one.agrees(); };
  rows.insert(std::ranges::find_if(all, is_inexact) - all.begin());
  rows.insert(std::ranges::max_element(all, {}, &RegisterComparison::relative_error) - all.begin());
  std::vector<std::size_t> later;
  for (std::size_t i = first; i < all.size(); ++i) {
    if (is_inexact(all[i])) later.push_back(i);
  }
  for (std::size_t i = 1; i <= sampled_rows; ++i) rows.insert(later[(later.size() - 1) * i / sampled_rows]);
  return rows;
}

std::string growth_text(const Comparison& comparison, const bytecode::ShortNames& names) {
  const std::vector<RegisterComparison>& all = comparison.registers;
  const std::size_t width = place_of(all.back().location).size() + 3;
  std::string text = cat({"\n   ", padded("at", width), "largest error  relative  register\n"});
  std::size_t next = 0;
  for (const std::size_t row : chosen_rows(all, *comparison.first)) {
    const RegisterComparison& one = all[row];
    const std::string errors = one.mismatch.empty()
                                   ? padded(digits(one.absolute_error, 2), 15) + digits(one.relative_error, 2)
                               : one.differing > 0 ? "other text"
                                                   : "another shape";
    text +=
        cat({row > next ? "   ...\n" : "",
             row == *comparison.first ? "=> "
             : one.agrees()           ? "   "
                                      : " * ",
             padded(place_of(one.location), width), padded(errors, 25), printable(names.shortened(one.name)), "\n"});
    next = row + 1;
  }
  return text;
}

}  // namespace

std::string comparison_report(const Comparison& comparison, const bytecode::Program& program,
                              std::string_view reference) {
  const bytecode::ShortNames names(program);
  const std::vector<RegisterComparison>& all = comparison.registers;
  std::string text;
  if (comparison.first) {
    const RegisterComparison& first = all[*comparison.first];
    const auto count = std::ranges::count_if(all, std::not_fn(&RegisterComparison::agrees));
    text =
        cat({first_text(first, names.shortened(program, first.location)), growth_text(comparison, names), "\n", count,
             " of ", all.size(), count == 1 ? " registers differs from " : " registers differ from ", reference, "\n"});
  } else {
    text = cat({all.size() == 1 ? "the 1 register agrees" : cat({"all ", all.size(), " registers agree"}), " with ",
                reference});
    const auto worst = std::ranges::max_element(all, {}, &RegisterComparison::relative_error);
    const bool is_exact = worst == all.end() || worst->relative_error == 0;
    text += is_exact ? ", exactly\n"
                     : cat({"\n  the largest relative error is ", digits(worst->relative_error, 2), ", in ",
                            printable(names.shortened(worst->name)), "\n"});
  }
  if (comparison.unmatched.empty()) return text;
  std::vector<std::string> shown;
  for (const std::string& name : comparison.unmatched) {
    if (shown.size() < most_names) shown.push_back(quote(name));
  }
  const std::size_t more = comparison.unmatched.size() - shown.size();
  return cat({text, "not compared, since the run sets no such register: ", join(shown),
              more > 0 ? cat({" and ", more, " more"}) : "", "\n"});
}

}  // namespace shapevm::api
