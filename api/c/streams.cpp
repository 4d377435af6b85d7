#include "api/streams.hpp"

#include "api/c/handles.hpp"
#include "shapevm/stream.h"

using namespace shapevm;
using namespace shapevm::api;
using Access = Stream::Access;

struct shapevm_stream {
  shapevm_vm vm;
};

namespace {

shapevm_stream* handle_for(VM stream) {
  const std::size_t inputs = stream.program().inputs().size();
  const std::size_t outputs = stream.program().output_names().size();
  return new shapevm_stream{{std::move(stream), std::vector<Tensor>(inputs), std::vector<Tensor>(outputs),
                             std::vector<OutputBuffer>(outputs)}};
}

auto& value_of(auto* stream) { return required(stream, "stream")->vm.value; }

}  // namespace

shapevm_status shapevm_stream_create(const shapevm_program* program, size_t carry_count, const shapevm_carry* carry,
                                     shapevm_stream** stream, shapevm_error** error) {
  return guarded(error, [&] {
    required(stream, "stream");
    const Program& loaded = required(program, "program")->value;
    std::vector<Carry> names;
    for (const auto [input, output] : array_of(carry, carry_count, "carry")) {
      names.push_back({required(input, "a carried input"), required(output, "a carried output")});
    }
    *stream = handle_for(carry == nullptr ? Stream(loaded) : Stream(loaded, names));
  });
}

void shapevm_stream_free(shapevm_stream* stream) { delete stream; }

shapevm_vm* shapevm_stream_vm(shapevm_stream* stream) { return stream != nullptr ? &stream->vm : nullptr; }

shapevm_status shapevm_stream_run(shapevm_stream* stream, size_t input_count, shapevm_tensor* const* inputs,
                                  size_t output_count, shapevm_tensor** outputs, shapevm_error** error) {
  if (stream == nullptr) return guarded(error, [] { refuse_null("stream"); });
  return shapevm_vm_run(&stream->vm, input_count, inputs, output_count, outputs, error);
}

shapevm_status shapevm_stream_state(const shapevm_stream* stream, const char* input, shapevm_tensor** value,
                                    shapevm_error** error) {
  return guarded(error, [&] {
    required(value, "value");
    *value = handle_of(Access::state(value_of(stream), required(input, "input")));
  });
}

shapevm_status shapevm_stream_length(const shapevm_stream* stream, int64_t* length, shapevm_error** error) {
  return guarded(error, [&] { *required(length, "length") = Access::length(value_of(stream)); });
}

shapevm_status shapevm_stream_fork(const shapevm_stream* stream, shapevm_stream** other, shapevm_error** error) {
  return guarded(error, [&] {
    required(other, "other");
    *other = handle_for(Access::fork(value_of(stream)));
  });
}

shapevm_status shapevm_stream_truncate(shapevm_stream* stream, int64_t length, shapevm_error** error) {
  return guarded(error, [&] { Access::truncate(value_of(stream), length); });
}

shapevm_status shapevm_stream_select(shapevm_stream* stream, size_t row_count, const int64_t* rows,
                                     shapevm_error** error) {
  return guarded(error, [&] { Access::select(value_of(stream), array_of(rows, row_count, "rows")); });
}

shapevm_status shapevm_stream_reset(shapevm_stream* stream, shapevm_error** error) {
  return guarded(error, [&] { Access::reset(value_of(stream)); });
}
