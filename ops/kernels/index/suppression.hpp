// Non-maximum suppression of boxes. An output whose size was measured beforehand is filled to exactly that size,
// whatever the data holds now.
#pragma once

#include "ops/kernels/kernel.hpp"

namespace shapevm::ops {

struct Suppression {
  bool has_centered_boxes = false;
  bool has_score_threshold = false;
};

/// The inputs are the five operands of non_max_suppression. A scalar output takes the count of the selected boxes.
KernelPlan plan_suppression(const KernelRequest& request, Suppression how);

}  // namespace shapevm::ops
