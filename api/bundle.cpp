#include "api/bundle.hpp"

#include <cstring>

#include "bytecode/json.hpp"
#include "core/files/safetensors.hpp"
#include "core/object.hpp"
#include "core/text.hpp"
#include "shapevm/error.hpp"

namespace shapevm::api {
namespace {

/// Its first byte starts neither JSON nor an ONNX model.
constexpr std::string_view signature = "\x8fShapeVM";
constexpr std::size_t text_start = signature.size() + sizeof(std::uint64_t);
/// Before each constant's name, because safetensors reserves one name.
constexpr char name_prefix = '.';

}  // namespace

bool is_bundle(std::string_view bytes) { return bytes.starts_with(signature); }

std::string write_bundle(const bytecode::Program& program) {
  std::vector<bytecode::Constant> in_text;
  std::vector<NamedTensor> weights;
  for (const auto& [name, value] : program.constants) {
    if (safetensors::can_hold(value)) {
      weights.push_back({name_prefix + name, value});
    } else {
      in_text.push_back({name, value});
    }
  }
  std::string text =
      bytecode::to_json({in_text, program.functions, program.comment, program.metadata, program.provenance});
  text.append(-(text_start + text.size()) % 64, ' ');  // The weights then lie aligned.
  const std::uint64_t length = text.size();
  std::string bytes = cat({signature, std::string_view(reinterpret_cast<const char*>(&length), sizeof length), text});
  safetensors::append(bytes, weights);
  return bytes;
}

bytecode::Program read_bundle(const Tensor& bytes, std::string_view source) {
  const std::string_view all(static_cast<const char*>(bytes.data()), bytes.bytes());
  std::uint64_t length = 0;
  if (all.size() >= text_start) std::memcpy(&length, all.data() + signature.size(), sizeof length);
  if (all.size() < text_start || length > all.size() - text_start) {
    throw Error(ErrorCode::invalid_file,
                cat({printable(source), source.empty() ? "" : ": ", "the serialized program is truncated"}));
  }
  bytecode::Program program = bytecode::parse_program(all.substr(text_start, length), source);

  const std::string_view rest = all.substr(text_start + length);
  const std::int64_t shape[] = {static_cast<std::int64_t>(rest.size())};
  for (auto& [name, value] : safetensors::parse(make_view(bytes, DType::uint8, shape, rest.data()), source)) {
    program.constants.push_back({name.erase(0, 1), std::move(value)});
  }
  return program;
}

}  // namespace shapevm::api
