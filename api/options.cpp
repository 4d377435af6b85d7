#include <algorithm>

#include "api/program_state.hpp"
#include "core/text.hpp"
#include "jit/cpu.hpp"
#include "shapevm/library.hpp"

namespace shapevm {

LoadOptions::LoadOptions() : state_(std::make_unique<State>()) {}
LoadOptions::LoadOptions(const LoadOptions& other) : state_(std::make_unique<State>(*other.state_)) {}
LoadOptions::~LoadOptions() = default;

LoadOptions& LoadOptions::operator=(const LoadOptions& other) {
  state_ = std::make_unique<State>(*other.state_);
  return *this;
}

LoadOptions& LoadOptions::optimize(bool on) {
  state_->optimize = on;
  return *this;
}

LoadOptions& LoadOptions::isa(Isa isa) {
  if (isa > Isa::avx512) throw Error(ErrorCode::invalid_argument, "there is no such instruction set");
  state_->isa = isa;
  return *this;
}

LoadOptions& LoadOptions::precision(Precision precision) {
  if (precision > Precision::bfloat16) throw Error(ErrorCode::invalid_argument, "there is no such precision");
  state_->precision = precision;
  return *this;
}

LoadOptions& LoadOptions::threads(int count) {
  constexpr int most = 1024;
  if (count < 0 || count > most) {
    throw Error(ErrorCode::invalid_argument, cat({"the thread count must be from 0 to ", most, ", not ", count}));
  }
  state_->threads = count;
  return *this;
}

LoadOptions& LoadOptions::function(std::string name) {
  state_->function = std::move(name);
  return *this;
}

LoadOptions& LoadOptions::add_operator(const CustomOperator& custom) {
  std::shared_ptr<const ops::Operator> op = api::make_operator(custom);
  if (std::ranges::any_of(state_->operators, [&](const auto& other) { return other->name == op->name; })) {
    throw Error(ErrorCode::invalid_argument, cat({"custom operator ", quote(op->name), " was added twice"}));
  }
  state_->operators.push_back(std::move(op));
  return *this;
}

LoadOptions& LoadOptions::add_output(std::string name) {
  state_->extra_outputs.push_back(std::move(name));
  return *this;
}

LoadOptions& LoadOptions::keep_listings(bool on) {
  state_->keep_listings = on;
  return *this;
}

LoadOptions& LoadOptions::perf_map(bool on) {
  state_->perf_map = on;
  return *this;
}

LoadOptions& LoadOptions::on_progress(std::function<void(std::string_view, double)> callback) {
  state_->progress = std::move(callback);
  return *this;
}

LoadOptions& LoadOptions::directory(std::string path) {
  state_->directory = std::move(path);
  return *this;
}

LoadOptions& LoadOptions::seed(std::uint64_t value) {
  state_->seed = value;
  return *this;
}

compiler::Options LoadOptions::State::for_compiler() const {
  const Isa best = jit::host_cpu().best_isa;
  if (isa > best) {
    throw Error(ErrorCode::unsupported, cat({"this CPU cannot run ", name_of(*isa), ": its best is ", name_of(best)}));
  }
  compiler::Options options;
  options.optimize = optimize;
  options.keep_listings = keep_listings;
  options.perf_map = perf_map;
  options.allows_bfloat16 = precision == Precision::bfloat16;
  options.entry = function;
  options.isa = isa.value_or(best);
  options.threads = threads > 0 ? threads : default_threads();
  options.seed = seed;
  options.custom_operators = operators;
  return options;
}

}  // namespace shapevm
