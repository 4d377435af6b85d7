// Runs the attention example at three lengths from C++, and shows what a wrong shape looks like.
//
//   cmake -B build && cmake --build build && build/host_cpp ../attention.json
#include <cstdio>
#include <shapevm/shapevm.hpp>
#include <vector>

using shapevm::DType;
using shapevm::Tensor;

namespace {

constexpr std::int64_t heads = 12;
constexpr std::int64_t width = 4;

float mean_position(shapevm::VM& vm, std::int64_t length, std::int64_t mask_length) {
  // Equal keys weigh all positions alike, and each value is its own position.
  std::vector<float> values(heads * length * width);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i / width % length);
  std::vector<unsigned char> causal(mask_length * mask_length);
  for (std::size_t i = 0; i < causal.size(); ++i) causal[i] = i % mask_length <= i / mask_length;

  const std::int64_t shape[] = {1, heads, length, width};
  const std::int64_t mask_shape[] = {1, 1, mask_length, mask_length};
  const Tensor keys = Tensor::zeros(DType::float32, shape);
  const auto outputs = vm.run({{"q", keys},
                               {"k", keys},
                               {"v", Tensor::borrow(DType::float32, shape, values.data())},
                               {"mask", Tensor::borrow(DType::boolean, mask_shape, causal.data())}});
  return outputs[0].value.values<float>().back();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::fprintf(stderr, "usage: %s attention.json\n", argv[0]);
    return 2;
  }
  shapevm::VM vm(shapevm::Program::load(argv[1]));
  vm.set_memory_limit(64 << 20);
  for (const shapevm::ValueInfo& output : vm.program().outputs()) {
    std::printf("%s: %s\n", output.name.c_str(), output.type_text().c_str());
  }
  try {
    mean_position(vm, 4, 3);
  } catch (const shapevm::Error& error) {
    std::printf("refused: %s\n", error.what());
  }
  for (const int length : {4, 8, 16}) {
    std::printf("length %d: the mean position is %.2f\n", length, mean_position(vm, length, length));
  }
} catch (const shapevm::Error& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
