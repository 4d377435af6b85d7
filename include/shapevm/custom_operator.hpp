// Operators that the host supplies: a shape rule in the dimension language, and a kernel callback.
//
//   CustomOperator("repeat_rows")
//       .input("x", DType::float32, {"rows", "columns"})
//       .attribute("times", 2)
//       .require("times >= 0")
//       .output(DType::float32, {"rows * times", "columns"})
//       .kernel([](const KernelContext& call) { ... });
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "shapevm/dtype.hpp"

namespace shapevm {

using AttributeValue =
    std::variant<bool, std::int64_t, double, std::string, std::vector<std::int64_t>, std::vector<double>>;

/// A dense, row-major operand. Its shape and data are valid until the kernel returns.
struct KernelOperand {
  DType dtype = DType::float32;
  std::span<const std::int64_t> shape;
  std::int64_t size = 0;  ///< The number of elements.
  void* data = nullptr;   ///< Never write to an input.

  /// Throws ErrorCode::invalid_argument unless `is_element_type<T>(dtype)`.
  template <typename T>
  std::span<T> values() const {
    if (!is_element_type<T>(dtype)) refuse_element_type();
    return {static_cast<T*>(data), static_cast<std::size_t>(size) * size_of(dtype) / sizeof(T)};
  }

 private:
  [[noreturn]] SHAPEVM_API void refuse_element_type() const;
};

/// One call of a host's kernel.
class SHAPEVM_API KernelContext {
 public:
  struct SHAPEVM_HIDDEN State;
  explicit KernelContext(const State& state) noexcept : state_(state) {}

  /// They have passed the rule's checks.
  std::span<const KernelOperand> inputs() const noexcept;
  /// They have the rule's shapes, and start as zeros.
  std::span<const KernelOperand> outputs() const noexcept;
  /// The instruction's value, or else the declared one.
  const AttributeValue& attribute(std::string_view name) const;

 private:
  const State& state_;
};

/// A description, which loading copies and checks.
class SHAPEVM_API CustomOperator {
 public:
  /// `name` is the `op` of a JSON instruction. For a node of an ONNX custom domain it is "domain.OpType".
  explicit CustomOperator(std::string name);
  CustomOperator(const CustomOperator& other);
  CustomOperator& operator=(const CustomOperator& other);
  ~CustomOperator();

  /// Each entry of `shape` is an expression. A name is bound where it first stands alone, and checked elsewhere.
  /// One entry may be "...", which stands for any number of axes, the same ones wherever it is written.
  CustomOperator& input(std::string name, DType dtype, std::vector<std::string> shape);
  /// An int64 vector whose elements are matched against `elements` as the axes of an input are.
  CustomOperator& sizes_input(std::string name, std::vector<std::string> elements);
  /// `fallback` gives the type too. Expressions may use the name of an integer or boolean attribute.
  CustomOperator& attribute(std::string name, AttributeValue fallback);
  /// A check, such as "columns % 2 == 0".
  CustomOperator& require(std::string condition);
  CustomOperator& output(DType dtype, std::vector<std::string> shape);
  /// Runs on the thread that called VM::run, so on several at once if several VMs run. Its results should depend on its
  /// operands alone. An exception ends the run with ErrorCode::custom_operator and the exception's text.
  CustomOperator& kernel(std::function<void(const KernelContext&)> function);

  struct SHAPEVM_HIDDEN State;
  const State& state() const noexcept { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

}  // namespace shapevm
