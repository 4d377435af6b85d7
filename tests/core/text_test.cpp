#include "core/text.hpp"

#include <vector>

#include "tests/catch.hpp"

using namespace shapevm;

TEST_CASE("control characters and broken UTF-8 are escaped, and other scripts are kept") {
  CHECK(printable("a\x1b[0m\n") == "a\\x1b[0m\\x0a");
  CHECK(printable("\xff\xc2\x9b") == "\\xff\\xc2\\x9b");
  CHECK(printable("größe 長さ") == "größe 長さ");
}

TEST_CASE("a near name is suggested and a far one is not") {
  const std::vector<std::string> names = {"softmax", "matmul"};
  CHECK(suggestion("sofmax", names) == " (did you mean 'softmax'?)");
  CHECK(suggestion("convolve", names).empty());
}
