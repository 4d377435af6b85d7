// The machine code of one loaded program, keyed on structure.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "shapevm/isa.hpp"

namespace shapevm::jit {

/// Wraps asmjit's assembler; see jit/emitter.hpp.
class Emitter;

/// One generated function. It lives as long as its cache.
struct Code {
  /// Null until the cache's next `publish`, so keep the Code and read this at each call.
  void* entry = nullptr;
  std::string name;
  /// Assembly with comments, if the cache keeps listings.
  std::string listing;

  template <typename Function>
  Function as() const {
    return reinterpret_cast<Function>(entry);
  }
};

/// Not thread-safe: the compiler holds its program's lock. Published code may run on any thread meanwhile.
class CodeCache {
 public:
  struct Options {
    Isa isa = Isa::portable;
    bool keep_listings = false;
    bool perf_map = false;  ///< Name published code in the map file that Linux perf reads.
  };

  explicit CodeCache(Options options);
  ~CodeCache();

  Isa isa() const;

  /// The function stored under `key`, which `generate` writes the first time. The code must be position-independent.
  /// Null on the portable instruction set and past limits::code_bytes: the caller then interprets.
  const Code* get(const std::string& key, const std::string& name, const std::function<void(Emitter&)>& generate);

  /// Copies all new functions into private pages and makes those read-and-execute.
  /// Throws ErrorCode::unsupported where the system forbids that.
  void publish();

  /// How many functions have been generated.
  std::size_t compilations() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shapevm::jit
