/* Streams in C: a VM that carries some outputs of each run to the inputs of the next. See stream.hpp for the rules. */
#ifndef SHAPEVM_STREAM_H
#define SHAPEVM_STREAM_H

#include "shapevm/shapevm.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct shapevm_stream shapevm_stream;

typedef struct shapevm_carry {
  const char* input;
  const char* output;
} shapevm_carry;

/* With a null `carry`, inputs and outputs are paired by their names. */
SHAPEVM_API shapevm_status shapevm_stream_create(const shapevm_program* program, size_t carry_count,
                                                 const shapevm_carry* carry, shapevm_stream** stream,
                                                 shapevm_error** error);
SHAPEVM_API void shapevm_stream_free(shapevm_stream* stream);

/* As shapevm_vm_run. A carried input that is null comes from the state, and a carried output is set to null. */
SHAPEVM_API shapevm_status shapevm_stream_run(shapevm_stream* stream, size_t input_count, shapevm_tensor* const* inputs,
                                              size_t output_count, shapevm_tensor** outputs, shapevm_error** error);
/* The stream as a VM, for limits, cancelling, statistics and runs into buffers. The stream owns it. */
SHAPEVM_API shapevm_vm* shapevm_stream_vm(shapevm_stream* stream);

/* A copy, which the caller frees. Null before the first run. */
SHAPEVM_API shapevm_status shapevm_stream_state(const shapevm_stream* stream, const char* input, shapevm_tensor** value,
                                                shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_stream_length(const shapevm_stream* stream, int64_t* length, shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_stream_fork(const shapevm_stream* stream, shapevm_stream** other,
                                               shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_stream_truncate(shapevm_stream* stream, int64_t length, shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_stream_select(shapevm_stream* stream, size_t row_count, const int64_t* rows,
                                                 shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_stream_reset(shapevm_stream* stream, shapevm_error** error);

#ifdef __cplusplus
}
#endif

#endif
