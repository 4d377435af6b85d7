// One analysis of a function for a report, with the facts of each instruction kept.
#pragma once

#include <map>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "bytecode/short_names.hpp"
#include "compiler/infer/flow.hpp"
#include "compiler/reports/reports.hpp"

namespace shapevm::compiler {

class ReportAnalysis {
 public:
  struct Entry {
    bool is_reached = false;
    bool fails = false;
    Facts results;
  };
  /// A check that every run makes, on the inputs alone.
  struct Condition {
    Dim condition;
    vm::Site site;
  };

  /// Throws the explained Error of a check that fails for all inputs like those given.
  static std::unique_ptr<ReportAnalysis> of(const vm::Executable& executable, std::uint32_t function,
                                            GivenInputs given);
  explicit ReportAnalysis(const vm::Executable& executable) : store(executable, pool), names(executable.source) {}

  /// Such as "float32[batch, past + seq]". Adds the symbols that it mentions to `mentioned`.
  std::string type_text(const Fact* fact);
  /// Such as "[batch, 12]", for a small integer tensor whose elements follow from the inputs. Otherwise empty.
  std::string values_text(const Fact* fact);
  bool depends_on_inputs_alone(Dim dim);

  DimPool pool;
  FactStore store;
  const bytecode::ShortNames names;
  /// By function and pc. A function that is called from several places has the facts of the last call.
  std::map<std::uint32_t, std::vector<Entry>> functions;
  std::vector<Condition> conditions;
  Facts inputs;
  Facts outputs;  ///< Null where nothing is known.
  std::set<std::uint32_t> mentioned;

 private:
  std::optional<Error> run(std::uint32_t function, GivenInputs given, bool trusts_hints);
  std::string text_of(Dim dim);

  std::unordered_map<const DimNode*, bool> is_of_inputs_;
  std::unordered_set<const DimNode*> printed_;
};

}  // namespace shapevm::compiler
