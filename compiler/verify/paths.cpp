// The verifier's third step: every path must agree with the one along which an instruction was typed.
//
// "This register is wanted as this type" is a variable that flows backward from reads like liveness. A block that
// leaves it live, and leaves the register unset or of another type, starts a faulty path.
#include <algorithm>
#include <optional>

#include "compiler/verify/control_flow.hpp"
#include "compiler/verify/steps.hpp"
#include "core/text.hpp"

namespace shapevm::compiler {
namespace {

using ops::RegisterType;

/// What one block does with one register.
struct Access {
  std::uint32_t block = 0;
  std::optional<RegisterType> wanted;  ///< By the first read, if no write comes before it.
  std::uint32_t read_pc = 0;
  bool writes = false;                  ///< The entry block counts as writing every register.
  std::optional<RegisterType> written;  ///< Nothing if the block leaves it unset.
  std::uint32_t write_pc = 0;
};

class PathChecker {
 public:
  PathChecker(const vm::Executable& executable, std::uint32_t index)
      : executable_(executable),
        source_(executable.source.functions[index]),
        function_(executable.functions[index]),
        flow_(function_.code) {}

  void check(const ReadTypes& assumed) {
    if (flow_.blocks().size() == 1) return;
    collect_accesses(assumed);
    std::vector<std::pair<std::uint32_t, RegisterType>> wants;
    std::vector<std::vector<BlockUse>> uses;
    for (std::uint32_t reg = 0; reg < accesses_.size(); ++reg) {
      std::vector<RegisterType> seen;
      for (const Access& read : accesses_[reg]) {
        if (!read.wanted || std::find(seen.begin(), seen.end(), *read.wanted) != seen.end()) continue;
        seen.push_back(*read.wanted);
        wants.emplace_back(reg, *read.wanted);
        uses.emplace_back();
        for (const Access& access : accesses_[reg]) {
          uses.back().push_back({access.block, access.wanted == read.wanted, access.writes});
        }
      }
    }
    flow_.find_live(uses);
    for (std::size_t i = 0; i < wants.size(); ++i) {
      const auto [reg, wanted] = wants[i];
      for (std::size_t j = 0; j < uses[i].size(); ++j) {
        const Access& access = accesses_[reg][j];
        if (uses[i][j].live_after && access.writes && access.written != wanted) report(reg, access, wanted);
      }
    }
  }

 private:
  void collect_accesses(const ReadTypes& assumed) {
    accesses_.assign(function_.register_names.size(), {Access{.writes = true}});
    for (std::size_t i = 0; i < source_.inputs.size(); ++i) {
      accesses_[i][0].written = {source_.inputs[i].dtype, source_.inputs[i].kind};
    }
    for (std::uint32_t pc = 0; pc < function_.code.size(); ++pc) {
      const vm::Instruction& instruction = function_.code[pc];
      const std::uint32_t block = flow_.block_of(pc);
      const std::vector<std::uint32_t> reads = registers_read(instruction);
      for (std::size_t i = 0; i < reads.size(); ++i) {
        if (accesses_[reads[i]].back().block != block) accesses_[reads[i]].push_back({block, assumed[pc][i], pc});
      }
      for (std::size_t i = 0; i < instruction.outs.size(); ++i) {
        std::vector<Access>& accesses = accesses_[instruction.outs[i]];
        if (accesses.back().block != block) accesses.push_back({block});
        accesses.back().writes = true;
        accesses.back().written = instruction.out_types[i];
        accesses.back().write_pc = pc;
      }
    }
  }

  /// A read of the register as `wanted` that the value left by block `start` reaches. Liveness showed there is one.
  std::uint32_t find_read(std::uint32_t reg, std::uint32_t start, RegisterType wanted) const {
    std::vector<Access> by_block(flow_.blocks().size());
    for (const Access& access : accesses_[reg]) by_block[access.block] = access;
    std::vector<bool> seen(by_block.size());
    std::vector<std::uint32_t> queue = {start};
    for (std::size_t i = 0;; ++i) {
      const std::uint32_t last = flow_.blocks()[queue.at(i)].end - 1;
      for (const std::uint32_t pc : Successors(function_.code[last], last)) {
        const std::uint32_t block = flow_.block_of(pc);
        if (by_block[block].wanted == wanted) return by_block[block].read_pc;
        if (!seen[block] && !by_block[block].writes) queue.push_back(block);
        seen[block] = true;
      }
    }
  }

  [[noreturn]] void report(std::uint32_t reg, const Access& write, RegisterType wanted) const {
    const std::string name = quote(function_.register_names[reg]);
    std::string message = cat({"some path reads ", name, " before it is set"});
    if (write.written) {
      const std::uint32_t position = function_.code[write.write_pc].origin.position;
      message = cat({name, " is ", type_text(wanted), " on one path to here, but ", type_text(*write.written),
                     " on another, ",
                     write.write_pc == 0 ? "as an input" : cat({"from ", printable(source_.name), ":", position})});
    }
    const vm::Origin origin = function_.code[find_read(reg, write.block, wanted)].origin;
    throw located(executable_, origin, Error(ErrorCode::invalid_program, message));
  }

  const vm::Executable& executable_;
  const bytecode::Function& source_;
  const vm::Function& function_;
  ControlFlow flow_;
  std::vector<std::vector<Access>> accesses_;  ///< Per register, in the order of the blocks.
};

}  // namespace

void check_paths(const vm::Executable& executable, std::uint32_t function, const ReadTypes& assumed) {
  PathChecker(executable, function).check(assumed);
}

}  // namespace shapevm::compiler
