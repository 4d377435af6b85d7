#include "api/c/handles.hpp"
#include "core/text.hpp"

using namespace shapevm;
using namespace shapevm::api;

namespace {

VM& value_of(shapevm_vm* vm) { return required(vm, "vm")->value; }

std::optional<std::uint64_t> limit_of(std::uint64_t value) {
  return value == SHAPEVM_NO_LIMIT ? std::nullopt : std::optional(value);
}

std::optional<std::chrono::nanoseconds> duration_of(std::uint64_t nanoseconds) {
  if (nanoseconds > INT64_MAX) return std::nullopt;
  return std::chrono::nanoseconds(nanoseconds);
}

void run(shapevm_vm& vm, std::span<shapevm_tensor* const> inputs, const shapevm_buffer* buffers,
         std::span<shapevm_tensor*> outputs) {
  if (vm.running) throw Error(ErrorCode::invalid_argument, "the VM is in the middle of a run");
  if (inputs.size() != vm.inputs.size() || outputs.size() != vm.outputs.size()) {
    throw Error(ErrorCode::invalid_argument,
                cat({"the program has ", vm.inputs.size(), " inputs and ", vm.outputs.size(), " outputs, not ",
                     inputs.size(), " and ", outputs.size()}));
  }
  // The references stay the host's.
  struct Loan {
    shapevm_vm& vm;
    ~Loan() {
      for (Tensor& input : vm.inputs) Object::release(input);
      vm.running = false;
    }
  } const loan{vm};
  vm.running = true;
  for (std::size_t i = 0; i < inputs.size(); ++i) vm.inputs[i] = Object::adopt(object_of(inputs[i]));
  if (buffers == nullptr) {
    vm.value.run(vm.inputs, vm.outputs);
  } else {
    for (std::size_t i = 0; i < outputs.size(); ++i) vm.buffers[i] = {buffers[i].data, buffers[i].capacity};
    vm.value.run(vm.inputs, vm.outputs, vm.buffers);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = handle_of(std::move(vm.outputs[i]));
}

}  // namespace

shapevm_status shapevm_vm_create(const shapevm_program* program, shapevm_vm** vm, shapevm_error** error) {
  return guarded(error, [&] {
    required(vm, "vm");
    const std::size_t outputs = required(program, "program")->outputs.size();
    *vm = new shapevm_vm{VM(program->value), std::vector<Tensor>(program->value.inputs().size()),
                         std::vector<Tensor>(outputs), std::vector<OutputBuffer>(outputs)};
  });
}

void shapevm_vm_free(shapevm_vm* vm) { delete vm; }

shapevm_status shapevm_vm_run(shapevm_vm* vm, size_t input_count, shapevm_tensor* const* inputs, size_t output_count,
                              shapevm_tensor** outputs, shapevm_error** error) {
  return shapevm_vm_run_into(vm, input_count, inputs, output_count, nullptr, outputs, error);
}

shapevm_status shapevm_vm_run_into(shapevm_vm* vm, size_t input_count, shapevm_tensor* const* inputs,
                                   size_t output_count, const shapevm_buffer* buffers, shapevm_tensor** outputs,
                                   shapevm_error** error) {
  return guarded(error, [&] {
    run(*required(vm, "vm"), array_of(inputs, input_count, "inputs"), buffers,
        array_of(outputs, output_count, "outputs"));
  });
}

shapevm_status shapevm_vm_run_named(shapevm_vm* vm, size_t input_count, const char* const* input_names,
                                    shapevm_tensor* const* inputs, size_t output_count, const char* const* output_names,
                                    shapevm_tensor** outputs, shapevm_error** error) {
  return guarded(error, [&] {
    array_of(outputs, output_count, "outputs");
    std::vector<NamedTensor> named;
    for (const char* name : array_of(input_names, input_count, "input_names")) {
      named.push_back({required(name, "an input's name"), *HostTensor(required(inputs, "inputs")[named.size()])});
    }
    std::vector<std::string> wanted;
    for (const char* name : array_of(output_names, output_count, "output_names")) {
      wanted.emplace_back(required(name, "an output's name"));
    }
    std::vector<NamedTensor> results = value_of(vm).run(named, wanted);
    for (std::size_t i = 0; i < output_count; ++i) outputs[i] = handle_of(std::move(results[i].value));
  });
}

uint64_t shapevm_vm_stat(const shapevm_vm* vm, shapevm_stat stat) {
  const Stats& stats = vm->value.stats();
  const std::uint64_t values[] = {stats.instructions,     stats.shape_function_calls, stats.kernel_calls,
                                  stats.jit_compilations, stats.peak_bytes,           stats.copied_bytes};
  return stat >= 0 && stat <= SHAPEVM_STAT_COPIED_BYTES ? values[stat] : 0;
}

shapevm_status shapevm_vm_set_allocator(shapevm_vm* vm, void* (*allocate)(void*, size_t, size_t),
                                        void (*deallocate)(void*, void*, size_t), void* context,
                                        shapevm_error** error) {
  return guarded(error, [&] { value_of(vm).set_allocator({allocate, deallocate, context}); });
}

shapevm_status shapevm_vm_set_memory_limit(shapevm_vm* vm, uint64_t bytes, shapevm_error** error) {
  return guarded(error, [&] { value_of(vm).set_memory_limit(limit_of(bytes)); });
}

shapevm_status shapevm_vm_set_instruction_budget(shapevm_vm* vm, uint64_t instructions, shapevm_error** error) {
  return guarded(error, [&] { value_of(vm).set_instruction_budget(limit_of(instructions)); });
}

shapevm_status shapevm_vm_set_deadline(shapevm_vm* vm, uint64_t nanoseconds, shapevm_error** error) {
  return guarded(error, [&] {
    // On Linux, the steady clock is CLOCK_MONOTONIC.
    const std::optional<std::chrono::nanoseconds> time = duration_of(nanoseconds);
    value_of(vm).set_deadline(time ? std::optional(std::chrono::steady_clock::time_point(*time)) : std::nullopt);
  });
}

shapevm_status shapevm_vm_set_timeout(shapevm_vm* vm, uint64_t nanoseconds, shapevm_error** error) {
  return guarded(error, [&] { value_of(vm).set_timeout(duration_of(nanoseconds)); });
}

shapevm_status shapevm_vm_set_interrupt_poll(shapevm_vm* vm, int (*poll)(void*), void* context, shapevm_error** error) {
  return guarded(error, [&] {
    value_of(vm).set_interrupt_poll(poll == nullptr ? std::function<bool()>() : [=] { return poll(context) != 0; });
  });
}

void shapevm_vm_cancel(shapevm_vm* vm) { vm->value.cancel(); }
void shapevm_vm_clear_cancel(shapevm_vm* vm) { vm->value.clear_cancel(); }
size_t shapevm_vm_memory_held(const shapevm_vm* vm) { return vm->value.memory_held(); }
void shapevm_vm_release_memory(shapevm_vm* vm) { vm->value.release_memory(); }
