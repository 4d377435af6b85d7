#include "api/c/handles.hpp"

using namespace shapevm;
using namespace shapevm::api;

struct shapevm_profile {
  Profile value;
};

namespace {

int get_row(const std::vector<ProfileRow>& rows, std::size_t index, shapevm_profile_row* row) {
  if (index >= rows.size()) return 0;
  const ProfileRow& found = rows[index];
  *row = {found.op.c_str(),     found.calls, found.shape_seconds, found.allocation_seconds,
          found.kernel_seconds, found.flops, found.bytes};
  return 1;
}

}  // namespace

shapevm_status shapevm_vm_start_profiling(shapevm_vm* vm, int with_trace, shapevm_error** error) {
  return guarded(error, [&] { required(vm, "vm")->value.start_profiling(with_trace != 0); });
}

void shapevm_vm_stop_profiling(shapevm_vm* vm) { vm->value.stop_profiling(); }

shapevm_status shapevm_vm_profile(const shapevm_vm* vm, shapevm_profile** profile, shapevm_error** error) {
  return guarded(error, [&] {
    required(profile, "profile");
    *profile = new shapevm_profile{required(vm, "vm")->value.profile()};
  });
}

shapevm_status shapevm_vm_trace(const shapevm_vm* vm, char** text, shapevm_error** error) {
  return guarded(error, [&] {
    required(text, "text");
    *text = new_text(required(vm, "vm")->value.trace());
  });
}

void shapevm_profile_free(shapevm_profile* profile) { delete profile; }
uint64_t shapevm_profile_runs(const shapevm_profile* profile) { return profile->value.runs; }

int shapevm_profile_instruction(const shapevm_profile* profile, size_t index, shapevm_profile_row* row) {
  return get_row(profile->value.instructions, index, row);
}

int shapevm_profile_operator(const shapevm_profile* profile, size_t index, shapevm_profile_row* row) {
  return get_row(profile->value.operators, index, row);
}

int shapevm_profile_location(const shapevm_profile* profile, size_t instruction, size_t index,
                             shapevm_location* location) {
  const std::vector<ProfileRow>& rows = profile->value.instructions;
  if (instruction >= rows.size() || index >= rows[instruction].locations.size()) return 0;
  const Location& found = rows[instruction].locations[index];
  *location = {found.function.c_str(), found.position, found.name.c_str(), found.text.c_str()};
  return 1;
}
