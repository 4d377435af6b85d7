// From a file or bytes, of any of the three kinds, to a compiled Program.
#include <algorithm>
#include <set>

#include "api/bundle.hpp"
#include "api/program_state.hpp"
#include "bytecode/json.hpp"
#include "compiler/verify/verify.hpp"
#include "core/files/mapped_file.hpp"
#include "core/files/weight_memory.hpp"
#include "core/text.hpp"
#include "onnx/import.hpp"
#include "vm/float_mode.hpp"

namespace shapevm {
namespace {

void report(const LoadOptions& options, std::string_view stage, double done) {
  if (options.state().progress) options.state().progress(stage, done);
}

/// An ONNX model starts with a field's tag, and none of those that it has is a bracket, a slash or a byte-order mark.
bool is_json(std::string_view bytes) {
  if (bytes.starts_with("\xef\xbb\xbf") || bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) return true;
  const std::size_t first = bytes.find_first_not_of(" \t\r\n");
  return first != std::string_view::npos && std::string_view("{[/").find(bytes[first]) != std::string_view::npos;
}

void add_outputs(bytecode::Program& program, const LoadOptions::State& options) {
  if (options.extra_outputs.empty()) return;
  bytecode::Function& function = program.functions[api::function_index(program, options.function)];
  std::vector<std::string> names;
  for (const bytecode::Input& input : function.inputs) names.push_back(input.name);
  for (const bytecode::Instruction& instruction : function.code) {
    names.insert(names.end(), instruction.outs.begin(), instruction.outs.end());
  }
  for (const bytecode::Constant& constant : program.constants) names.push_back(constant.name);

  // Calls of the entry function, recursive ones too, must take the added results.
  std::size_t added = 0;
  for (const std::string& name : options.extra_outputs) {
    if (std::ranges::count(names, name) == 0) {
      throw Error(ErrorCode::invalid_argument,
                  cat({"function ", quote(function.name), " has no register ", quote(name), suggestion(name, names)}));
    }
    if (std::ranges::count(function.outputs, name) > 0) continue;
    function.outputs.push_back(name);
    ++added;
  }
  for (bytecode::Function& caller : program.functions) {
    for (bytecode::Instruction& instruction : caller.code) {
      if (instruction.op != "call" || instruction.target != function.name) continue;
      for (std::size_t i = 0; i < added; ++i) instruction.outs.push_back(cat({"(unused output ", i, ")"}));
    }
  }
}

/// Other files are looked for beside `path`, or nowhere if it is empty. `source` names the bytes in errors.
bytecode::Program read(const Tensor& bytes, const std::string& path, std::string_view source,
                       const LoadOptions& options) {
  const vm::DefaultFloatMode mode;
  const std::string_view text(static_cast<const char*>(bytes.data()), bytes.bytes());
  bytecode::Program program;
  if (api::is_bundle(text)) {
    report(options, "reading", 0);
    program = api::read_bundle(bytes, source);
  } else if (is_json(text) || path.ends_with(".json")) {
    report(options, "reading", 0);
    bytecode::WeightsLoader weights;
    if (!path.empty()) weights = [&](const std::string& name) { return map_file(path_beside(path, name)); };
    program = bytecode::parse_program(text, source, weights);
  } else {
    report(options, "importing", 0);
    program = onnx::import_model(bytes, path, options.state().operators);
  }
  add_outputs(program, options.state());
  return program;
}

std::vector<Tensor> weights_of(const bytecode::Program& program) {
  std::vector<Tensor> weights;
  weights.reserve(program.constants.size());
  for (const bytecode::Constant& constant : program.constants) weights.push_back(constant.value);
  return weights;
}

/// The resolved paths of `source`, unless that is empty, and of the files that hold the weights.
std::vector<std::string> files_of(const std::string& source, std::span<const Tensor> weights) {
  std::set<std::string> paths = {source};
  for (const Tensor& weight : weights) paths.insert(file_behind(weight));
  std::vector<std::string> files;
  files.reserve(paths.size());
  for (const std::string& path : paths) files.push_back(resolved_path(path));
  return files;
}

/// `source` is the file that a save must not replace, if any.
std::shared_ptr<const Program::State> build(bytecode::Program program, const std::string& source,
                                            const LoadOptions& options) {
  report(options, "compiling", 0.25);
  const std::vector<Tensor> weights = weights_of(program);
  track_weights(weights);
  auto module = api::compile(std::move(program), options.state().for_compiler());
  own_weights(weights);
  auto state = std::make_shared<const Program::State>(std::move(module), options, options.state().function,
                                                      files_of(source, weights));
  report(options, "done", 1);
  return state;
}

/// The compiler keeps the constants that its regions read. These are the ones that the VM or the host reads directly.
void keep_plain_constants(const vm::Executable& executable) {
  for (const vm::Function& function : executable.functions) {
    for (const vm::Instruction& instruction : function.code) {
      for (const vm::Operand operand : instruction.args) {
        if (operand.kind != vm::Operand::Kind::constant || vm::starts_region(instruction.opcode)) continue;
        keep_weight(executable.constants[operand.index]);
      }
    }
  }
}

}  // namespace

std::shared_ptr<compiler::Module> api::compile(bytecode::Program program, compiler::Options options) {
  const vm::DefaultFloatMode mode;
  auto module = std::make_shared<compiler::Module>(std::move(program), std::move(options));
  keep_plain_constants(module->executable());
  return module;
}

void api::refuse_to_replace(std::span<const std::string> sources, const std::string& destination) {
  const std::string resolved = resolved_path(destination);
  if (resolved.empty() || std::ranges::count(sources, resolved) == 0) return;
  throw Error(ErrorCode::invalid_argument,
              cat({"cannot write ", quote(destination), ": the program was read from that file; choose another name"}));
}

Program Program::load(const std::string& path, const LoadOptions& options) {
  Tensor file = map_file(path);
  // Only a JSON program loses nothing by being saved over its own file.
  const bool is_rewritable = is_json({static_cast<const char*>(file.data()), file.bytes()});
  bytecode::Program program = read(std::exchange(file, {}), path, path, options);
  return Program(build(std::move(program), is_rewritable ? "" : path, options));
}

Program Program::from_memory(std::string_view bytes, const LoadOptions& options) {
  const std::optional<std::string>& directory = options.state().directory;
  const std::string path = directory ? (directory->empty() ? "." : *directory) + "/" : "";
  return Program(build(read(map_copy(bytes), path, {}, options), {}, options));
}

void convert(const std::string& source, const std::string& destination, const LoadOptions& options) {
  const vm::DefaultFloatMode mode;
  bytecode::Program program = read(map_file(source), source, source, options);
  api::refuse_to_replace(files_of(source, weights_of(program)), destination);
  report(options, "verifying", 0.25);
  const vm::Executable executable = compiler::verify(std::move(program), options.state().operators);
  report(options, "writing", 0.5);
  bytecode::write_program(executable.source, destination);
  report(options, "done", 1);
}

}  // namespace shapevm
