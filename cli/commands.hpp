// What each word after `shapevm` does. A failure is thrown, and main reports it.
#pragma once

#include <exception>

#include "cli/arguments.hpp"
#include "shapevm/vm.hpp"

namespace shapevm::cli {

/// Reports a failed run itself, because the statistics follow the error.
ExitStatus run(const Arguments& arguments);
void repl(const Arguments& arguments);
/// Fails if a register differs.
ExitStatus compare(const Arguments& arguments);
void check(const Arguments& arguments);
void dump(const Arguments& arguments);
void shapes(const Arguments& arguments);
void bench(const Arguments& arguments);
void import_model(const Arguments& arguments);

/// The REPL, stopped before `position` of the entry function, with `expected` as a register if it is set.
void repl_at(const Arguments& arguments, const Program& program, std::span<const NamedTensor> inputs,
             std::int64_t position, const Tensor& expected);

LoadOptions load_options(const Arguments& arguments);
void add_plugin(const std::string& path, LoadOptions& options);
/// Generates the inputs that are missing, and prints what it chose.
void fill_inputs(const Program& program, std::vector<NamedTensor>& inputs, const Arguments& arguments);
/// Shows its progress on a terminal.
Program load_program(const std::string& path, LoadOptions options);
/// With the limits that the arguments ask for.
VM make_vm(const Program& program, const Arguments& arguments);
/// Writes "error: ..." to stderr.
void report(const std::exception& error);

}  // namespace shapevm::cli
