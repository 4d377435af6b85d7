// Dimension expressions. One that is simplified over symbols must keep the value that it has over numbers.
#include <map>
#include <string>

#include "shape/text.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace shapevm;

void fuzz(std::string_view bytes) {
  const auto size_named = [](std::string_view name) -> std::int64_t {
    return static_cast<unsigned char>(name.back()) % 5;
  };
  DimPool pool;
  std::map<std::string_view, Dim> symbols;
  const Dim symbolic = parse_dim(bytes, [&](std::string_view name) {
    if (!symbols.contains(name)) symbols[name] = pool.symbol(std::string(name), {.lowest = 0}, size_named(name));
    return symbols[name];
  });
  const Dim concrete = parse_dim(bytes, size_named);
  const std::optional<std::int64_t> value = pool.sample(symbolic);
  if (value && concrete.is_constant() && *value != concrete.value()) std::abort();
  to_string(symbolic);
  pool.learn(not_equal(symbolic, 0));
  pool.simplify(symbolic);
}
