// A loaded program: the executable, its compiled regions, and the compiler that adds to them at run time.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "shapevm/isa.hpp"
#include "vm/carry/carry.hpp"
#include "vm/executable.hpp"

namespace shapevm::compiler {

class Inference;

struct Options {
  /// Without it, every operator is a region of its own.
  bool optimize = true;
  /// Registers keep their values after their last use, for a debugger. Fused intermediates are still never stored.
  bool keep_registers = false;
  bool keep_listings = false;
  bool perf_map = false;
  bool allows_bfloat16 = false;  ///< Products may round their factors.
  /// The function that is compiled at load. Others are compiled on first use.
  std::string entry = "main";
  Isa isa = Isa::portable;
  int threads = 1;
  std::optional<std::uint64_t> seed;  ///< For the machines that run it.
  std::vector<std::shared_ptr<const ops::Operator>> custom_operators;
};

/// Thread-safe.
class Module final : public vm::SiteCompiler {
 public:
  /// Verifies the program, infers its shapes, and compiles every region whose ranks are known.
  Module(bytecode::Program program, Options options);
  ~Module();

  const Options& options() const;
  const vm::Executable& executable() const;
  const Inference& inference() const;
  /// Functions generated so far, at load and since.
  std::size_t compilations() const;
  /// These pairs of an input and an output, with what inference can tell of them. A server asks for each request, so
  /// the last answer is kept.
  std::shared_ptr<const std::vector<vm::Carry>> carries(std::uint32_t function, std::vector<vm::Carry> pairs);

  Compiled compile(const vm::RunState& state) override;
  Error explain(const vm::RunState& state, const vm::Step& step, const ops::Fault& fault) override;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shapevm::compiler
