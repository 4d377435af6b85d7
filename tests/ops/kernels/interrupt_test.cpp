// Every operator asks, in the middle of a long piece of work, whether the run goes on.
#include "bench/long_operations.hpp"
#include "tests/catch.hpp"

namespace shapevm::bench {
namespace {

constexpr std::int64_t elements = std::int64_t{1} << 24;
/// The VM polls once by itself before a large kernel and once after it, so this takes some from inside.
constexpr int last_poll = 4;

void check_stops(const LongOperation& operation, const LoadOptions& options) {
  INFO(operation.op << " " << operation.operands << operation.attrs << ": its case is in bench/long_operations.hpp");
  LongRun run(operation, elements, options);
  int polls = 0;
  run.vm->set_interrupt_poll([&] { return ++polls >= last_poll; });
  std::optional<ErrorCode> outcome;
  try {
    run.run();
  } catch (const Error& error) {
    UNSCOPED_INFO(error.what());
    outcome = error.code();
  }
  CHECK(outcome == ErrorCode::cancelled);
  CHECK(polls == last_poll);
}

TEST_CASE("every operator of the registry polls during long work, and stops when told to", "[interrupt]") {
  for (const LongOperation& operation : long_operations()) check_stops(operation, LoadOptions().threads(1));
}

TEST_CASE("interpreted rows poll too", "[interrupt]") {
  for (const char* op : {"reduce_sum", "softmax", "exp"}) {
    check_stops({op, "float32:N"}, LoadOptions().threads(1).isa(Isa::portable));
  }
}

TEST_CASE("a thread in the middle of a long row stops when the caller is told to", "[interrupt]") {
  check_stops({"softmax", "float32:2,N/2"}, LoadOptions().threads(2));
}

}  // namespace
}  // namespace shapevm::bench
