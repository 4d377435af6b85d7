// What a generator writes its code with. Only sources in jit/ include this.
#pragma once

#include <asmjit/x86.h>

#include "shapevm/isa.hpp"

namespace shapevm::jit {

/// An assembler that throws on an invalid instruction. The function starts at offset 0, which is 64-byte aligned.
class Emitter : public asmjit::x86::Assembler {
 public:
  Emitter(asmjit::CodeHolder* holder, Isa target) : Assembler(holder), isa(target) {}

  const Isa isa;
};

}  // namespace shapevm::jit
