// Kernels whose result is their first input with some elements replaced, which the VM may run in place.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

/// The first input and the output have the same strides. If they have the same address too, `run` copies nothing.
class UpdateKernel : public Kernel {
 public:
  /// Takes the start and the length of a stretch of the output, in bytes.
  using Stretches = std::function<void(std::int64_t offset, std::int64_t bytes)>;

  /// Reports what a run in place would write over all of its work, so that a stream can take the change back.
  virtual void report_writes(const KernelArgs& args, const Stretches& report) const = 0;
};

/// An UpdateKernel from its two functions.
template <typename Run, typename Report>
std::shared_ptr<const Kernel> update_kernel(const char* description, Run run, Report report) {
  struct Made final : UpdateKernel {
    Made(const char* text, Run runner, Report reporter)
        : text_(text), run_(std::move(runner)), report_(std::move(reporter)) {}
    bool run(const KernelArgs& args) const noexcept override { return run_(args); }
    void report_writes(const KernelArgs& args, const Stretches& stretches) const override { report_(args, stretches); }
    std::string describe() const override { return text_; }

    const char* text_;
    Run run_;
    Report report_;
  };
  return std::make_shared<Made>(description, std::move(run), std::move(report));
}

}  // namespace shapevm::ops
