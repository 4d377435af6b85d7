#include "jit/loop_code.hpp"

namespace shapevm::jit {

LoopCode compile_loop(CodeCache&, const LoopPattern&) { return {}; }

}  // namespace shapevm::jit
