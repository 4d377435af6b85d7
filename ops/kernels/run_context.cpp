#include "ops/kernels/run_context.hpp"

#include <utility>

namespace shapevm::ops {
namespace {

thread_local RunContext* current_context = nullptr;

}  // namespace

RunContext::Scope::Scope(RunContext* context) noexcept : outer_(std::exchange(current_context, context)) {}
RunContext::Scope::~Scope() { current_context = outer_; }

RunContext* RunContext::current() noexcept { return current_context; }

bool run_may_continue() noexcept { return current_context == nullptr || current_context->may_continue(); }

bool Pace::poll() noexcept {
  if (!run_may_continue()) return false;
  left_ = cycles_per_poll;
  return true;
}

}  // namespace shapevm::ops
