// The fixed limits. Passing one is an ErrorCode::limit that names it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace shapevm::limits {

inline constexpr int rank = 16;
/// Brackets in JSON, parentheses in a dimension expression, and subgraphs in ONNX.
inline constexpr int nesting = 100;
inline constexpr std::size_t instructions = 1'000'000;
inline constexpr std::size_t call_depth = 10'000;
/// Tokens in one written dimension expression.
inline constexpr std::size_t expression_size = 1'000;
/// Machine code per program. Past it, new shape rules and loops are interpreted.
inline constexpr std::size_t code_bytes = std::size_t{64} << 20;
/// Compiled variants kept per call site. Past it, a new variant serves one VM only.
inline constexpr std::size_t variants = 64;

}  // namespace shapevm::limits
