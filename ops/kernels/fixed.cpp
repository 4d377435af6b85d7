#include "ops/kernels/fixed.hpp"

namespace shapevm::ops {
namespace {

class FixedKernel final : public Kernel {
 public:
  FixedKernel(std::string description, std::function<bool(const KernelArgs&)> run)
      : description_(std::move(description)), run_(std::move(run)) {}

  bool run(const KernelArgs& args) const noexcept override { return run_(args); }
  std::string describe() const override { return description_; }

 private:
  std::string description_;
  std::function<bool(const KernelArgs&)> run_;
};

}  // namespace

std::shared_ptr<const Kernel> fixed_kernel(std::string description, std::function<bool(const KernelArgs&)> run) {
  return std::make_shared<FixedKernel>(std::move(description), std::move(run));
}

ThreeAxes::ThreeAxes(const Dims& shape, int first, int last)
    : outer(product(std::span(shape).first(first))),
      along(product(std::span(shape).subspan(first, last - first))),
      inner(product(std::span(shape).subspan(last))) {}

Dim unless_empty(const Dims& shape, Dim work) { return select(equal(product(shape), 0), 0, work); }

}  // namespace shapevm::ops
