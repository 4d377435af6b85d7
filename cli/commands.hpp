// What each word after `shapevm` does. A failure is thrown, and main reports it.
#pragma once

#include <exception>

#include "cli/arguments.hpp"
#include "shapevm/vm.hpp"

namespace shapevm::cli {

/// Reports a failed run itself, because the statistics follow the error.
ExitStatus run(const Arguments& arguments);
void repl(const Arguments& arguments);
void check(const Arguments& arguments);
void dump(const Arguments& arguments);
void shapes(const Arguments& arguments);
void bench(const Arguments& arguments);
void import_model(const Arguments& arguments);

LoadOptions load_options(const Arguments& arguments);
/// Shows its progress on a terminal.
Program load_program(const std::string& path, LoadOptions options);
/// With the limits that the arguments ask for.
VM make_vm(const Program& program, const Arguments& arguments);
/// Writes "error: ..." to stderr.
void report(const std::exception& error);

}  // namespace shapevm::cli
