// Shows what the compiler made of a program. The module must have been loaded with Options::keep_listings.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "compiler/module.hpp"

namespace shapevm::compiler {

/// The regions compiled so far, with their checks, fused groups and memory plan, between the VM's own instructions.
std::string lowered_listing(const Module& module);

/// The shape function and generated kernels of each region compiled so far.
std::string asm_listing(const Module& module);
/// The same for the variants at one site.
std::string asm_listing(const Module& module, vm::Site site);

}  // namespace shapevm::compiler
