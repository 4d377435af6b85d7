// Loading a program, and what can be asked of it without running it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "shapevm/isa.hpp"
#include "shapevm/tensor.hpp"

namespace shapevm {

class CustomOperator;

/// The numbers are part of the ABI.
enum class Precision : std::uint8_t {
  float32 = 0,   ///< Every operator computes as its dtypes say.
  bfloat16 = 1,  ///< float32 products may round their factors to bfloat16. Their sums stay float32.
};

/// `LoadOptions().threads(1).isa(Isa::avx2)`
class SHAPEVM_API LoadOptions {
 public:
  LoadOptions();
  LoadOptions(const LoadOptions& other);
  LoadOptions& operator=(const LoadOptions& other);
  ~LoadOptions();

  /// On by default. Without it, every operator runs by itself, as written.
  LoadOptions& optimize(bool on);
  /// The default is the best that the CPU has.
  LoadOptions& isa(Isa isa);
  /// The default is Precision::float32.
  LoadOptions& precision(Precision precision);
  /// The most threads that work on one run, the caller's included. 0, the default, means `default_threads()`.
  LoadOptions& threads(int count);
  /// The entry function. The default is "main".
  LoadOptions& function(std::string name);
  LoadOptions& add_operator(const CustomOperator& custom);
  /// Returns a register of the entry function too, after the declared outputs.
  LoadOptions& add_output(std::string name);
  /// Keeps the text of generated code, so that `Program::assembly` shows the variants compiled by runs too.
  LoadOptions& keep_listings(bool on);
  /// Names generated code in /tmp/perf-PID.map, for Linux perf.
  LoadOptions& perf_map(bool on);
  /// Called on the loading thread with a stage, such as "compiling", and the part of the load that is done, 0 to 1.
  LoadOptions& on_progress(std::function<void(std::string_view stage, double done)> callback);
  /// Where a program loaded from memory has its weight files. Without it, such a program may name no file.
  LoadOptions& directory(std::string path);
  /// Each VM then draws the same random numbers in every process. Without it, each VM draws its own.
  LoadOptions& seed(std::uint64_t value);

  struct SHAPEVM_HIDDEN State;
  const State& state() const noexcept { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

struct Dimension {
  std::optional<std::int64_t> size;  ///< If it is the same in every run.
  std::string symbol;                ///< Otherwise a name or an expression, such as "past + seq". Empty if free.
};

/// An input or an output.
struct SHAPEVM_API ValueInfo {
  std::string name;
  DType dtype = DType::float32;
  bool is_sequence = false;  ///< Whether `kind` is ValueKind::sequence.
  ValueKind kind = ValueKind::tensor;
  std::optional<std::vector<Dimension>> shape;  ///< Nothing if the rank is not known.
  Tensor default_value;                         ///< Set for an input that may be left out.

  /// Such as "float32[batch, 12, ?]".
  std::string type_text() const;
};

/// Keys and their values, in the file's order. No key is there twice.
using Metadata = std::vector<std::pair<std::string, std::string>>;

/// What is known of an input before a run.
struct InputShape {
  std::string name;
  std::vector<std::int64_t> shape;
  Tensor value;  ///< Optional: for an input whose elements are sizes, such as the `reps` of a `tile`.
};

/// A shared handle to a verified, compiled program. Any number of threads may use it at once.
class SHAPEVM_API Program {
 public:
  /// JSON, ONNX or the result of `serialize`, told apart by content. The program owns its weights: once this has
  /// returned, its files may change or go.
  static Program load(const std::string& path, const LoadOptions& options = {});
  /// The same from bytes, which need not outlive the call.
  static Program from_memory(std::string_view bytes, const LoadOptions& options = {});

  /// The same compiled program with another entry function.
  Program with_function(std::string_view name) const;

  /// Of the entry function, in the order that VM::run takes and gives them.
  std::span<const ValueInfo> inputs() const noexcept;
  std::span<const ValueInfo> outputs() const;
  /// Throws ErrorCode::invalid_input, with the nearest name, if there is no such input.
  std::size_t input_index(std::string_view name) const;
  /// The same for an output, with ErrorCode::invalid_argument.
  std::size_t output_index(std::string_view name) const;
  /// The names in `outputs`, which need no shape inference.
  std::span<const std::string> output_names() const noexcept;
  /// The shape that the model's author wrote for an output, if any. Nothing checks it: `outputs` has what is proved.
  std::optional<std::vector<Dimension>> declared_shape(std::string_view output) const;
  /// The outputs for inputs of these shapes, without running. Throws the Error that a shape check of the run would.
  /// A size that depends on data, or on an input that is not given, stays symbolic.
  std::vector<ValueInfo> output_shapes(std::span<const InputShape> inputs) const;

  /// The model's own keys and values, such as an ONNX file's `metadata_props`.
  const Metadata& metadata() const noexcept;
  /// What an ONNX file says of its making, under those of these keys that it fills: producer_name, producer_version,
  /// domain, version, description, graph_name and graph_description.
  const Metadata& provenance() const noexcept;

  const LoadOptions& options() const noexcept;
  Isa isa() const noexcept;
  int threads() const noexcept;
  bool is_optimized() const noexcept;
  const std::string& entry_function() const noexcept;
  std::vector<std::string> functions() const;
  /// The functions generated so far, at load and by runs.
  std::size_t compilations() const;

  /// The program as written.
  std::string disassembly() const;
  /// Its regions, fused kernels and memory plan.
  std::string lowered() const;
  /// The generated shape functions and kernels.
  std::string assembly() const;
  /// Every register's shape, symbolic where `inputs` leaves it open, and the peak memory where that is known.
  std::string shape_report(std::span<const InputShape> inputs = {}) const;
  /// A Graphviz drawing with symbolic shapes and fused groups.
  std::string dot() const;

  /// Writes the program as JSON, with its large constants in a safetensors file beside it. That file gets a name which
  /// replaces nothing but the weights of an earlier `save` to `path`.
  void save(const std::string& path) const;
  /// The program and its weights, for `from_memory`. Options and custom operators are not part of it.
  std::string serialize() const;

  struct SHAPEVM_HIDDEN State;
  const State& state() const noexcept { return *state_; }

 private:
  explicit Program(std::shared_ptr<const State> state) noexcept : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

/// Does what `Program::load(source, options).save(destination)` does, but only verifies and compiles nothing.
/// It refuses to replace `source`.
SHAPEVM_API void convert(const std::string& source, const std::string& destination, const LoadOptions& options = {});

}  // namespace shapevm
