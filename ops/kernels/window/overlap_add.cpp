// Sums the products of a transposed convolution into its output.
#include "ops/kernels/window/segments.hpp"

namespace shapevm::ops {
namespace {

enum Slot { channels_slot, window_slot };

/// A unit of work is one channel of one image.
template <typename T>
class OverlapAddKernel final : public Kernel {
 public:
  explicit OverlapAddKernel(bool has_bias) : has_bias_(has_bias) {}

  bool run(const KernelArgs& args) const noexcept override {
    const Window window(args.slots + window_slot);
    for (std::int64_t unit = args.begin; unit < args.end; ++unit) {
      T bias = 0;
      if (has_bias_) {
        bias = load_at<T>(static_cast<const std::byte*>(args.data[1]) + unit % args.slots[channels_slot] * sizeof(T));
      }
      T* image = static_cast<T*>(args.data[has_bias_ ? 2 : 1]) + unit * window.size;
      std::fill_n(image, window.size, bias);
      add(window, static_cast<const T*>(args.data[0]) + unit * window.taps * window.positions, image);
    }
    return true;
  }

  std::string describe() const override { return "overlap and add"; }

 private:
  static void add(const Window& window, const T* products, T* image) {
    constexpr std::int64_t block = 512;
    Segment segments[block];
    const std::int64_t stride = window.lane_stride();
    for (std::int64_t first = 0; first < window.positions; first += block) {
      for (std::int64_t tap = 0; tap < window.taps; ++tap) {
        const T* row = products + tap * window.positions + first;
        const int count = window.segments(tap, first, std::min(block, window.positions - first), segments);
        for (const Segment& segment : std::span(segments, count)) {
          for (std::int64_t lane = segment.low; lane < segment.high; ++lane) {
            image[segment.offset + lane * stride] += row[segment.position + lane];
          }
        }
      }
    }
  }

  bool has_bias_;
};

}  // namespace

KernelPlan plan_overlap_add(const KernelRequest& request, const WindowAxes& axes) {
  const Strided& output = request.outputs[0];
  const bool has_bias = request.inputs.size() > 1;
  KernelPlan plan;
  if (output.dtype == DType::float32) {
    plan.kernel = std::make_shared<OverlapAddKernel<float>>(has_bias);
  } else {
    plan.kernel = std::make_shared<OverlapAddKernel<double>>(has_bias);
  }
  plan.slots = {output.shape[1]};
  Window::append_slots(axes, plan.slots);
  const Dim size = product(std::span(output.shape).subspan(2));
  plan.work = output.shape[0] * output.shape[1] * min(size, 1);
  plan.unit_flops = 1;
  for (const WindowAxis& axis : axes) plan.unit_flops = plan.unit_flops * axis.taps * axis.positions;
  plan.unit_cost = 2 * plan.unit_flops + size;
  return plan;
}

}  // namespace shapevm::ops
