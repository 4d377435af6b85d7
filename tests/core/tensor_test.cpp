// A tensor as a host's C++ sees it.
#include "shapevm/tensor.hpp"

#include "shapevm/error.hpp"
#include "tests/catch.hpp"

namespace shapevm {
namespace {

TEST_CASE("the elements of a tensor are read only as their own type") {
  std::int64_t data[] = {7, 8, 9};
  const std::int64_t n = std::ssize(data);
  const Tensor integers = Tensor::borrow(DType::int64, {1, n}, data);
  CHECK(integers.values<std::int64_t>()[2] == 9);
  CHECK_THROWS_AS(integers.values<float>(), Error);
  CHECK_THROWS_AS(integers.values<double>(), Error);
  CHECK_THROWS_AS(integers.values<std::int32_t>(), Error);
  CHECK_THROWS_AS(Tensor::zeros(DType::float32, {2}).values<std::int32_t>(), Error);
}

}  // namespace
}  // namespace shapevm
