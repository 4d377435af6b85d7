// What the public handles to a program and its options hold.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/module.hpp"
#include "shapevm/named_tensor.hpp"
#include "shapevm/program.hpp"

namespace shapevm {

struct LoadOptions::State {
  bool optimize = true;
  std::optional<Isa> isa;
  Precision precision = Precision::float32;
  int threads = 0;
  std::string function = "main";
  std::vector<std::shared_ptr<const ops::Operator>> operators;
  std::vector<std::string> extra_outputs;
  bool keep_listings = false;
  bool perf_map = false;
  std::function<void(std::string_view, double)> progress;
  std::optional<std::string> directory;
  std::optional<std::uint64_t> seed;

  /// With the defaults filled in. Throws if this CPU lacks the instruction set.
  compiler::Options for_compiler() const;
};

struct Program::State {
  State(std::shared_ptr<compiler::Module> compiled, const LoadOptions& given, std::string_view entry_name,
        std::vector<std::string> files);

  const bytecode::Program& source() const { return module->executable().source; }
  const bytecode::Function& entry() const { return source().functions[function]; }

  std::size_t input_index(std::string_view name) const;
  /// One handle per input, empty for those not given.
  std::vector<Tensor> by_position(std::span<const NamedTensor> named) const;
  /// `given` or, if that is empty, the default. Throws unless it has the declared dtype.
  const Tensor& checked_input(std::size_t index, const Tensor& given) const;

  std::shared_ptr<compiler::Module> module;
  LoadOptions options;
  std::uint32_t function = 0;
  std::vector<ValueInfo> inputs;
  std::vector<std::string> source_files;  ///< Resolved paths that `save` must not replace.
  /// Inferred when first asked for.
  mutable std::mutex outputs_mutex;
  mutable std::optional<std::vector<ValueInfo>> outputs;
};

namespace api {

/// Throws ErrorCode::invalid_argument, with the nearest name, if there is no such function.
std::uint32_t function_index(const bytecode::Program& program, std::string_view name);

/// Compiles under the default floating-point mode, since constants are folded.
std::shared_ptr<compiler::Module> compile(bytecode::Program program, compiler::Options options);

/// Throws ErrorCode::invalid_argument if `destination` is one of the resolved paths `sources`.
void refuse_to_replace(std::span<const std::string> sources, const std::string& destination);

/// The operator that a host has described. Throws ErrorCode::invalid_argument.
std::shared_ptr<const ops::Operator> make_operator(const CustomOperator& custom);

/// A tensor's name, dtype and sizes.
ValueInfo describe(std::string name, DType dtype, Tensor::Shape shape);

}  // namespace api
}  // namespace shapevm
