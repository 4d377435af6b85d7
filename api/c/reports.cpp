// What a program says about itself, and the forms that it can be written in.
#include "api/c/handles.hpp"
#include "api/program_state.hpp"

using namespace shapevm;
using namespace shapevm::api;

namespace {

int get_entry(const Metadata& entries, std::size_t index, const char** key, const char** value) {
  if (index >= entries.size()) return 0;
  *key = entries[index].first.c_str();
  *value = entries[index].second.c_str();
  return 1;
}

std::string dump(const Program& program, shapevm_dump form) {
  switch (form) {
    case SHAPEVM_DUMP_PLAIN:
      return program.disassembly();
    case SHAPEVM_DUMP_LOWERED:
      return program.lowered();
    case SHAPEVM_DUMP_ASM:
      return program.assembly();
    case SHAPEVM_DUMP_DOT:
      return program.dot();
    case SHAPEVM_DUMP_SHAPES:
      return program.shape_report();
    default:
      throw Error(ErrorCode::invalid_argument, "there is no such form of dump");
  }
}

}  // namespace

char* api::new_text(std::string_view text) {
  char* copy = new char[text.size() + 1];
  copy[text.copy(copy, text.size())] = '\0';
  return copy;
}

void shapevm_text_free(char* text) { delete[] text; }

const char* shapevm_program_function(const shapevm_program* program, size_t index) {
  const std::vector<bytecode::Function>& functions = program->value.state().source().functions;
  return index < functions.size() ? functions[index].name.c_str() : nullptr;
}

int shapevm_program_metadata(const shapevm_program* program, size_t index, const char** key, const char** value) {
  return get_entry(program->value.metadata(), index, key, value);
}

int shapevm_program_provenance(const shapevm_program* program, size_t index, const char** key, const char** value) {
  return get_entry(program->value.provenance(), index, key, value);
}

shapevm_status shapevm_program_dump(const shapevm_program* program, shapevm_dump form, char** text,
                                    shapevm_error** error) {
  return guarded(error, [&] {
    required(text, "text");
    *text = new_text(dump(required(program, "program")->value, form));
  });
}

shapevm_status shapevm_program_save(const shapevm_program* program, const char* path, shapevm_error** error) {
  return guarded(error, [&] { required(program, "program")->value.save(required(path, "path")); });
}

shapevm_status shapevm_program_serialize(const shapevm_program* program, char** bytes, size_t* size,
                                         shapevm_error** error) {
  return guarded(error, [&] {
    required(bytes, "bytes");
    required(size, "size");
    const std::string serialized = required(program, "program")->value.serialize();
    *bytes = new_text(serialized);
    *size = serialized.size();
  });
}
