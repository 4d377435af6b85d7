#include "jit/code_cache.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <new>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/bytes.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "jit/emitter.hpp"
#include "shapevm/error.hpp"

namespace shapevm::jit {
namespace {

constexpr std::size_t function_alignment = 64;
constexpr std::size_t page_bytes = 4096;
constexpr std::uint8_t breakpoint = 0xcc;

// Private pages, so that a forked child and its parent cannot change each other's code.
struct Unmap {
  std::size_t bytes;
  void operator()(std::uint8_t* start) const noexcept { munmap(start, bytes); }
};
using Pages = std::unique_ptr<std::uint8_t, Unmap>;

Pages executable_copy(const std::vector<std::uint8_t>& code) {
  const std::size_t bytes = round_up(code.size(), page_bytes);
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  Pages pages(static_cast<std::uint8_t*>(start), Unmap{bytes});
  std::memcpy(start, code.data(), code.size());
  if (mprotect(start, bytes, PROT_READ | PROT_EXEC) != 0) {
    if (errno == ENOMEM) throw std::bad_alloc();
    throw Error(ErrorCode::unsupported, cat({"this system does not allow generated code (", std::strerror(errno),
                                             "): use the portable instruction set"}));
  }
  return pages;
}

class ThrowingHandler final : public asmjit::ErrorHandler {
 public:
  explicit ThrowingHandler(const std::string& name) : name_(name) {}

  void handleError(asmjit::Error error, const char* message, asmjit::BaseEmitter*) override {
    if (error == asmjit::kErrorOutOfMemory) throw std::bad_alloc();
    throw Error(ErrorCode::unsupported, cat({"cannot generate ", name_, ": ", message}));
  }
  void check(asmjit::Error error) {
    if (error != asmjit::kErrorOk) handleError(error, asmjit::DebugUtils::errorAsString(error), nullptr);
  }

 private:
  const std::string& name_;
};

std::vector<std::uint8_t> assemble(Code& code, const CodeCache::Options& options,
                                   const std::function<void(Emitter&)>& generate) {
  ThrowingHandler handler(code.name);
  asmjit::StringLogger logger;
  asmjit::CodeHolder holder;
  handler.check(holder.init(asmjit::Environment::host()));
  holder.setErrorHandler(&handler);
  if (options.keep_listings) {
    logger.setIndentation(asmjit::FormatIndentationGroup::kCode, 2);
    holder.setLogger(&logger);
  }
  Emitter emitter(&holder, options.isa);
  emitter.addDiagnosticOptions(asmjit::DiagnosticOptions::kValidateAssembler);
  generate(emitter);

  handler.check(holder.flatten());
  handler.check(holder.resolveUnresolvedLinks());
  if (holder.hasUnresolvedLinks()) handler.check(asmjit::kErrorInvalidLabel);
  if (holder.hasRelocEntries()) handler.check(asmjit::kErrorInvalidRelocEntry);
  std::vector<std::uint8_t> bytes(holder.codeSize());
  handler.check(holder.copyFlattenedData(bytes.data(), bytes.size()));
  code.listing.assign(logger.data(), logger.dataSize());
  return bytes;
}

// The map only labels a profile, so a failure to write it is no reason to refuse a program.
void append_to_perf_map(const std::string& lines) {
  const std::string path = cat({"/tmp/perf-", getpid(), ".map"});
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600);
  if (file < 0) return;
  [[maybe_unused]] const ssize_t written = write(file, lines.data(), lines.size());
  close(file);
}

}  // namespace

struct CodeCache::State {
  struct Unpublished {
    Code* code;
    std::size_t offset;
    std::size_t bytes;
  };

  Options options;
  std::unordered_map<std::string, Code> functions;
  std::vector<std::uint8_t> batch;
  std::vector<Unpublished> unpublished;
  std::vector<Pages> pages;
  std::size_t published_bytes = 0;
  bool is_full = false;
};

CodeCache::CodeCache(Options options) : state_(new State{options}) {}

CodeCache::~CodeCache() = default;

Isa CodeCache::isa() const { return state_->options.isa; }

std::size_t CodeCache::compilations() const { return state_->functions.size(); }

const Code* CodeCache::get(const std::string& key, const std::string& name,
                           const std::function<void(Emitter&)>& generate) {
  State& state = *state_;
  if (state.options.isa == Isa::portable) return nullptr;
  if (const auto found = state.functions.find(key); found != state.functions.end()) return &found->second;
  if (state.is_full) return nullptr;

  Code code{nullptr, name};
  const std::vector<std::uint8_t> bytes = assemble(code, state.options, generate);
  const std::size_t offset = round_up(state.batch.size(), function_alignment);
  if (state.published_bytes + static_cast<std::size_t>(round_up(offset + bytes.size(), page_bytes)) >
      limits::code_bytes) {
    state.is_full = true;
    return nullptr;
  }

  // The function enters the table only once nothing else can throw.
  state.batch.resize(offset, breakpoint);
  state.batch.insert(state.batch.end(), bytes.begin(), bytes.end());
  state.unpublished.push_back({nullptr, offset, bytes.size()});
  return state.unpublished.back().code = &state.functions.emplace(key, std::move(code)).first->second;
}

void CodeCache::publish() {
  State& state = *state_;
  if (state.batch.empty()) return;
  state.pages.push_back(executable_copy(state.batch));
  state.published_bytes += state.pages.back().get_deleter().bytes;

  std::vector<State::Unpublished> added = std::exchange(state.unpublished, {});
  state.batch = {};
  std::erase_if(added, [](const State::Unpublished& function) { return function.code == nullptr; });
  for (const auto& function : added) function.code->entry = state.pages.back().get() + function.offset;

  if (!state.options.perf_map) return;
  std::string lines;
  for (const auto& function : added) {
    char range[40];
    std::snprintf(range, sizeof range, "%zx %zx", reinterpret_cast<std::size_t>(function.code->entry), function.bytes);
    lines += cat({range, " shapevm ", printable(function.code->name), "\n"});
  }
  append_to_perf_map(lines);
}

}  // namespace shapevm::jit
