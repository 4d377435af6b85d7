// Runs single instructions on given tensors, each as a small program of its own on the production compiler and VM.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "compiler/module.hpp"
#include "shapevm/named_tensor.hpp"

namespace shapevm::expression {

/// Keeps what it compiled, so that a breakpoint's condition costs microseconds after its first use.
class Runner {
 public:
  /// `program` gives the options, the host's operators and the functions to call. A run ends once `poll` says so.
  Runner(std::shared_ptr<const compiler::Module> program, std::function<bool()> poll);
  ~Runner();

  /// Null if there is none.
  const ops::Operator* find_operator(std::string_view name) const;
  const bytecode::Function* find_function(std::string_view name) const;
  /// Of the host's operators and the program's functions.
  std::vector<std::string> callable_names() const;

  /// `inputs` has each name that the instruction reads once. The results have storage of their own.
  std::vector<Tensor> run(const bytecode::Instruction& instruction, std::span<const NamedTensor> inputs);

 private:
  struct Compiled;
  std::unique_ptr<Compiled> compile(const bytecode::Instruction& instruction,
                                    std::span<const NamedTensor> inputs) const;

  std::shared_ptr<const compiler::Module> program_;
  std::function<bool()> poll_;
  std::unordered_map<std::string, std::unique_ptr<Compiled>> compiled_;
};

}  // namespace shapevm::expression
