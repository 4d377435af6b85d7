#include "ops/kernels/loop/joined_rows.hpp"

#include <algorithm>

#include "ops/kernels/loop/copy.hpp"
#include "ops/kernels/loop/planes.hpp"

namespace shapevm::ops {
namespace {

using std::int64_t;

/// A multiple of every vector's lanes, so that a joined row has no tail.
constexpr int64_t rows_joined = 32;
constexpr int64_t tile_bytes = rows_joined * longest_joined_row * 8;
static_assert(tile_bytes % 64 == 0);

class JoinedRows final : public FormulaLoop {
 public:
  JoinedRows(std::shared_ptr<const FormulaLoop> loop, const Formula& formula, int operands, int rank)
      : loop_(std::move(loop)), rank_(rank), element_sizes_(element_sizes(formula, operands)) {}

  void run(void* const* data, const int64_t* sizes, const int64_t* strides,
           std::byte* scratch) const noexcept override {
    if (sizes[rank_ - 1] > longest_joined_row || sizes[rank_ - 2] < 2 * rows_joined) {
      return loop_->run(data, sizes, strides, scratch);
    }
    for_each_plane(rank_, element_sizes_, data, sizes, strides, [&](const Plane& plane) { run_plane(plane, scratch); });
  }

  Dim scratch_bytes(Dim) const override { return tile_bytes * (std::ssize(element_sizes_) - 1); }
  std::vector<const jit::Code*> code() const override { return loop_->code(); }

 private:
  [[gnu::noinline]] void run_plane(const Plane& plane, std::byte* scratch) const {
    const int64_t operands = std::ssize(element_sizes_);
    void* data[max_loop_operands];
    int64_t sizes[max_loop_rank];
    int64_t strides[max_loop_rank * max_loop_operands];
    std::fill_n(sizes, rank_, 1);
    std::fill_n(strides, rank_ * operands, 0);
    int64_t* row_strides = strides + (rank_ - 2) * operands;
    for (int i = 0; i < operands; ++i) {
      data[i] = plane.data[i];
      row_strides[i] = plane.row_strides[i] * rows_joined;
      row_strides[operands + i] = plane.column_strides[i];
      const int64_t row_bytes = plane.columns * element_sizes_[i];
      if (row_strides[i] != 0 || plane.column_strides[i] == 0 || row_bytes == 0) continue;
      CopyAxis repeats{rows_joined, row_bytes, 0};
      copy_box(data[i] = scratch + i * tile_bytes, plane.data[i], &repeats, 1, row_bytes);
    }
    const int64_t whole = plane.rows / rows_joined;
    sizes[rank_ - 2] = whole;
    sizes[rank_ - 1] = plane.columns * rows_joined;
    loop_->run(data, sizes, strides, nullptr);

    for (int i = 0; i < operands; ++i)
      data[i] = static_cast<std::byte*>(data[i]) + whole * row_strides[i] * element_sizes_[i];
    sizes[rank_ - 2] = 1;
    sizes[rank_ - 1] = plane.columns * (plane.rows % rows_joined);
    loop_->run(data, sizes, strides, nullptr);
  }

  std::shared_ptr<const FormulaLoop> loop_;
  int rank_;
  std::vector<int64_t> element_sizes_;
};

}  // namespace

std::shared_ptr<const FormulaLoop> with_joined_rows(std::shared_ptr<const FormulaLoop> loop, const Formula& formula,
                                                    int operands, int rank) {
  return std::make_shared<JoinedRows>(std::move(loop), formula, operands, rank);
}

}  // namespace shapevm::ops
