/* The C99 interface of ShapeVM. The C++ headers beside this one say more about each function.
 *
 * A function that can fail returns a status and takes `error` last. If that is not null, a failure stores a
 * description in it, which the caller frees with shapevm_error_free. A failure changes no other argument.
 * Each `_free` takes null. Strings are UTF-8, and one that is returned as `const` lives as long as its handle.
 *
 * A program and a tensor may be used by any number of threads. Any other handle is for one thread at a time. */
#ifndef SHAPEVM_SHAPEVM_H
#define SHAPEVM_SHAPEVM_H

#include <stddef.h>
#include <stdint.h>

#include "shapevm/export.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int shapevm_status;
enum {
  SHAPEVM_OK = 0,
  SHAPEVM_INVALID_ARGUMENT = 1,
  SHAPEVM_IO = 2,
  SHAPEVM_INVALID_FILE = 3,
  SHAPEVM_INVALID_PROGRAM = 4,
  SHAPEVM_UNSUPPORTED = 5,
  SHAPEVM_INVALID_INPUT = 6,
  SHAPEVM_SHAPE = 7,
  SHAPEVM_INDEX = 8,
  SHAPEVM_ARITHMETIC = 9,
  SHAPEVM_LIMIT = 10,
  SHAPEVM_OUT_OF_MEMORY = 11,
  SHAPEVM_BUDGET = 12,
  SHAPEVM_DEADLINE = 13,
  SHAPEVM_CANCELLED = 14,
  SHAPEVM_CUSTOM_OPERATOR = 15,
  SHAPEVM_ASSERTION = 16
};

typedef int shapevm_dtype;
enum {
  SHAPEVM_BOOL = 0,
  SHAPEVM_INT8 = 1,
  SHAPEVM_INT16 = 2,
  SHAPEVM_INT32 = 3,
  SHAPEVM_INT64 = 4,
  SHAPEVM_UINT8 = 5,
  SHAPEVM_UINT16 = 6,
  SHAPEVM_UINT32 = 7,
  SHAPEVM_UINT64 = 8,
  SHAPEVM_FLOAT16 = 9,
  SHAPEVM_BFLOAT16 = 10,
  SHAPEVM_FLOAT32 = 11,
  SHAPEVM_FLOAT64 = 12,
  /* These take one byte per element, with the value in its low bits. */
  SHAPEVM_INT4 = 13,
  SHAPEVM_UINT4 = 14,
  SHAPEVM_INT2 = 15,
  SHAPEVM_UINT2 = 16,
  SHAPEVM_FLOAT8_E4M3FN = 17,
  SHAPEVM_FLOAT8_E4M3FNUZ = 18,
  SHAPEVM_FLOAT8_E5M2 = 19,
  SHAPEVM_FLOAT8_E5M2FNUZ = 20,
  SHAPEVM_FLOAT8_E8M0FNU = 21,
  SHAPEVM_FLOAT6_E2M3FN = 22,
  SHAPEVM_FLOAT6_E3M2FN = 23,
  SHAPEVM_FLOAT4_E2M1FN = 24,
  /* Elements are opaque: see shapevm_tensor_strings and shapevm_tensor_string. */
  SHAPEVM_STRING = 25
};

/* What an input or output holds. The last two are lists of maps that share their keys. */
typedef int shapevm_kind;
enum {
  SHAPEVM_KIND_TENSOR = 0,
  SHAPEVM_KIND_SEQUENCE = 1,
  SHAPEVM_KIND_OPTIONAL_TENSOR = 2,
  SHAPEVM_KIND_OPTIONAL_SEQUENCE = 3,
  SHAPEVM_KIND_INTEGER_MAP = 4,
  SHAPEVM_KIND_STRING_MAP = 5,
  SHAPEVM_KIND_INTEGER_MAPS = 6,
  SHAPEVM_KIND_STRING_MAPS = 7
};

typedef int shapevm_isa;
enum { SHAPEVM_ISA_PORTABLE = 0, SHAPEVM_ISA_AVX2 = 1, SHAPEVM_ISA_AVX512 = 2 };

/* With the second, float32 products may round their factors to bfloat16. */
typedef int shapevm_precision;
enum { SHAPEVM_PRECISION_FLOAT32 = 0, SHAPEVM_PRECISION_BFLOAT16 = 1 };

typedef struct shapevm_error shapevm_error;
typedef struct shapevm_tensor shapevm_tensor;
typedef struct shapevm_operator shapevm_operator;
typedef struct shapevm_call shapevm_call;
typedef struct shapevm_options shapevm_options;
typedef struct shapevm_program shapevm_program;
typedef struct shapevm_value_info shapevm_value_info;
typedef struct shapevm_vm shapevm_vm;
typedef struct shapevm_profile shapevm_profile;

SHAPEVM_API const char* shapevm_version(void);
SHAPEVM_API shapevm_isa shapevm_best_isa(void);
/* Null and 0 for a number that is no dtype. */
SHAPEVM_API const char* shapevm_dtype_name(shapevm_dtype dtype);
SHAPEVM_API size_t shapevm_dtype_size(shapevm_dtype dtype);
/* For what a function hands over through a `char**`. */
SHAPEVM_API void shapevm_text_free(char* text);

/* Errors. The functions that fill a struct return 0 if there is no such entry, and 1 otherwise. */

typedef struct shapevm_location {
  const char* function;
  int64_t position;
  const char* name;
  const char* text;
} shapevm_location;

typedef struct shapevm_operand_facts {
  const char* name;
  shapevm_dtype dtype;
  size_t rank;
  const int64_t* shape;
} shapevm_operand_facts;

/* A size that took part in a failed check: an operand's axis or, if `is_element`, one of its elements. */
typedef struct shapevm_clash {
  int64_t index;
  int is_element;
  int64_t value;
  const char* origin;
} shapevm_clash;

typedef struct shapevm_bad_index {
  int64_t value;
  int64_t lowest;
  int64_t highest;
  size_t rank;
  const int64_t* position;
} shapevm_bad_index;

SHAPEVM_API void shapevm_error_free(shapevm_error* error);
SHAPEVM_API shapevm_status shapevm_error_code(const shapevm_error* error);
/* The whole explanation, and its first line. */
SHAPEVM_API const char* shapevm_error_message(const shapevm_error* error);
SHAPEVM_API const char* shapevm_error_summary(const shapevm_error* error);
/* Frame 0 is the failing instruction, and its callers follow. */
SHAPEVM_API int shapevm_error_location(const shapevm_error* error, size_t frame, shapevm_location* location);
SHAPEVM_API int shapevm_error_operand(const shapevm_error* error, size_t operand, shapevm_operand_facts* facts);
SHAPEVM_API int shapevm_error_clash(const shapevm_error* error, size_t operand, size_t index, shapevm_clash* clash);
/* The program inputs that a clash comes from. Null after the last. */
SHAPEVM_API const char* shapevm_error_clash_input(const shapevm_error* error, size_t operand, size_t clash,
                                                  size_t index);
SHAPEVM_API int shapevm_error_axis(const shapevm_error* error, int64_t* axis);
SHAPEVM_API int shapevm_error_bad_index(const shapevm_error* error, shapevm_bad_index* index);

/* Tensors: dense and row-major. */

/* Copies `data`, or gives zeros if that is null. */
SHAPEVM_API shapevm_status shapevm_tensor_create(shapevm_dtype dtype, size_t rank, const int64_t* shape,
                                                 const void* data, shapevm_tensor** tensor, shapevm_error** error);
/* Wraps `data`, which is never written. Unless this fails, `release`, if given, runs when the last handle is freed. */
SHAPEVM_API shapevm_status shapevm_tensor_borrow(shapevm_dtype dtype, size_t rank, const int64_t* shape,
                                                 const void* data, void (*release)(void* context), void* context,
                                                 shapevm_tensor** tensor, shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_tensor_sequence(shapevm_dtype dtype, size_t count, shapevm_tensor* const* items,
                                                   shapevm_tensor** sequence, shapevm_error** error);
/* Copies one text per element. If `lengths` is null, each text ends at its first zero byte. */
SHAPEVM_API shapevm_status shapevm_tensor_strings(size_t rank, const int64_t* shape, const char* const* texts,
                                                  const size_t* lengths, shapevm_tensor** tensor,
                                                  shapevm_error** error);
/* `keys` is a vector of int64 or strings. `values` is a vector of that length or, for a list of maps, a matrix of such
   rows. They are the map's items 0 and 1. */
SHAPEVM_API shapevm_status shapevm_tensor_map(const shapevm_tensor* keys, const shapevm_tensor* values,
                                              shapevm_tensor** map, shapevm_error** error);
/* An optional that holds nothing. One that holds something is just that tensor or sequence. */
SHAPEVM_API shapevm_status shapevm_tensor_none(shapevm_dtype dtype, shapevm_tensor** none, shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_tensor_load_npy(const char* path, shapevm_tensor** tensor, shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_tensor_save_npy(const shapevm_tensor* tensor, const char* path,
                                                   shapevm_error** error);
/* Another handle to the same elements, to be freed too. */
SHAPEVM_API shapevm_tensor* shapevm_tensor_share(const shapevm_tensor* tensor);
SHAPEVM_API void shapevm_tensor_free(shapevm_tensor* tensor);

SHAPEVM_API shapevm_dtype shapevm_tensor_dtype(const shapevm_tensor* tensor);
SHAPEVM_API size_t shapevm_tensor_rank(const shapevm_tensor* tensor);
SHAPEVM_API const int64_t* shapevm_tensor_shape(const shapevm_tensor* tensor);
/* The number of elements. */
SHAPEVM_API int64_t shapevm_tensor_size(const shapevm_tensor* tensor);
SHAPEVM_API const void* shapevm_tensor_data(const shapevm_tensor* tensor);
/* For a tensor from shapevm_tensor_create or from a run, while no run reads it. */
SHAPEVM_API void* shapevm_tensor_mutable_data(shapevm_tensor* tensor);
/* An element, followed by a zero byte, which lives as long as the tensor. `length` may be null. Null for another dtype
   or a position out of range. */
SHAPEVM_API const char* shapevm_tensor_string(const shapevm_tensor* tensor, int64_t position, size_t* length);
/* SHAPEVM_KIND_OPTIONAL_TENSOR for an optional that holds nothing. */
SHAPEVM_API shapevm_kind shapevm_tensor_kind(const shapevm_tensor* tensor);
/* Whether it has items in place of elements, as every kind but a tensor has. */
SHAPEVM_API int shapevm_tensor_is_sequence(const shapevm_tensor* tensor);
/* Lives as long as the sequence. Null after the last. */
SHAPEVM_API const shapevm_tensor* shapevm_tensor_item(const shapevm_tensor* sequence, size_t index);

/* Custom operators: a shape rule in the dimension language, and a kernel. */

typedef struct shapevm_kernel_operand {
  shapevm_dtype dtype;
  size_t rank;
  const int64_t* shape;
  int64_t size;
  void* data;
} shapevm_kernel_operand;

/* Returns null, or a message that ends the run. The message is copied as soon as the kernel returns. */
typedef const char* (*shapevm_kernel)(void* context, const shapevm_call* call);

/* `context` must outlive every program that is loaded with the operator. */
SHAPEVM_API shapevm_status shapevm_operator_create(const char* name, shapevm_kernel kernel, void* context,
                                                   shapevm_operator** custom, shapevm_error** error);
SHAPEVM_API void shapevm_operator_free(shapevm_operator* custom);
/* `shape` has an expression per axis, such as {"rows", "2 * columns"}. One may be "...". */
SHAPEVM_API shapevm_status shapevm_operator_add_input(shapevm_operator* custom, const char* name, shapevm_dtype dtype,
                                                      size_t rank, const char* const* shape, shapevm_error** error);
/* An int64 vector whose elements the rule can use. */
SHAPEVM_API shapevm_status shapevm_operator_add_sizes_input(shapevm_operator* custom, const char* name, size_t count,
                                                            const char* const* elements, shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_operator_add_output(shapevm_operator* custom, shapevm_dtype dtype, size_t rank,
                                                       const char* const* shape, shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_operator_require(shapevm_operator* custom, const char* condition,
                                                    shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_operator_add_integer(shapevm_operator* custom, const char* name, int64_t fallback,
                                                        shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_operator_add_real(shapevm_operator* custom, const char* name, double fallback,
                                                     shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_operator_add_text(shapevm_operator* custom, const char* name, const char* fallback,
                                                     shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_operator_add_bool(shapevm_operator* custom, const char* name, int fallback,
                                                     shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_operator_add_integers(shapevm_operator* custom, const char* name, size_t count,
                                                         const int64_t* fallback, shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_operator_add_reals(shapevm_operator* custom, const char* name, size_t count,
                                                      const double* fallback, shapevm_error** error);

/* For a kernel. Each returns 0 if there is no such operand, or no such attribute of that type. Outputs start as zeros.
 */
SHAPEVM_API int shapevm_call_input(const shapevm_call* call, size_t index, shapevm_kernel_operand* operand);
SHAPEVM_API int shapevm_call_output(const shapevm_call* call, size_t index, shapevm_kernel_operand* operand);
SHAPEVM_API int shapevm_call_integer(const shapevm_call* call, const char* name, int64_t* value);
SHAPEVM_API int shapevm_call_real(const shapevm_call* call, const char* name, double* value);
SHAPEVM_API int shapevm_call_text(const shapevm_call* call, const char* name, const char** value);
SHAPEVM_API int shapevm_call_bool(const shapevm_call* call, const char* name, int* value);
SHAPEVM_API int shapevm_call_integers(const shapevm_call* call, const char* name, size_t* count,
                                      const int64_t** values);
SHAPEVM_API int shapevm_call_reals(const shapevm_call* call, const char* name, size_t* count, const double** values);

/* Loading. Null options are the defaults. */

SHAPEVM_API shapevm_status shapevm_options_create(shapevm_options** options, shapevm_error** error);
SHAPEVM_API void shapevm_options_free(shapevm_options* options);
SHAPEVM_API shapevm_status shapevm_options_set_optimize(shapevm_options* options, int on, shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_options_set_isa(shapevm_options* options, shapevm_isa isa, shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_options_set_precision(shapevm_options* options, shapevm_precision precision,
                                                         shapevm_error** error);
/* 0 is as many as the process may use. */
SHAPEVM_API shapevm_status shapevm_options_set_threads(shapevm_options* options, int count, shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_options_set_function(shapevm_options* options, const char* name,
                                                        shapevm_error** error);
/* Where a program loaded from memory has its weight files. */
SHAPEVM_API shapevm_status shapevm_options_set_directory(shapevm_options* options, const char* path,
                                                         shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_options_set_perf_map(shapevm_options* options, int on, shapevm_error** error);
/* SHAPEVM_DUMP_ASM then shows the variants that runs have compiled too. */
SHAPEVM_API shapevm_status shapevm_options_set_keep_listings(shapevm_options* options, int on, shapevm_error** error);
/* Each VM then draws the same random numbers in every process. */
SHAPEVM_API shapevm_status shapevm_options_set_seed(shapevm_options* options, uint64_t seed, shapevm_error** error);
/* Returns a register too, after the declared outputs. */
SHAPEVM_API shapevm_status shapevm_options_add_output(shapevm_options* options, const char* name,
                                                      shapevm_error** error);
/* Copies the description and checks its rule. */
SHAPEVM_API shapevm_status shapevm_options_add_operator(shapevm_options* options, const shapevm_operator* custom,
                                                        shapevm_error** error);

/* JSON or ONNX, told apart by content. */
SHAPEVM_API shapevm_status shapevm_program_load(const char* path, const shapevm_options* options,
                                                shapevm_program** program, shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_program_from_memory(const void* bytes, size_t size, const shapevm_options* options,
                                                       shapevm_program** program, shapevm_error** error);
/* The same compiled program with another entry function, to be freed too. */
SHAPEVM_API shapevm_status shapevm_program_with_function(const shapevm_program* program, const char* name,
                                                         shapevm_program** other, shapevm_error** error);
/* Its VMs and their outputs stay valid. */
SHAPEVM_API void shapevm_program_free(shapevm_program* program);

SHAPEVM_API size_t shapevm_program_input_count(const shapevm_program* program);
SHAPEVM_API size_t shapevm_program_output_count(const shapevm_program* program);
/* They live as long as the program. Null after the last. */
SHAPEVM_API const shapevm_value_info* shapevm_program_input(const shapevm_program* program, size_t index);
SHAPEVM_API const shapevm_value_info* shapevm_program_output(const shapevm_program* program, size_t index);
SHAPEVM_API shapevm_status shapevm_program_input_index(const shapevm_program* program, const char* name, size_t* index,
                                                       shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_program_output_index(const shapevm_program* program, const char* name, size_t* index,
                                                        shapevm_error** error);
/* The sizes that an output would have for these inputs, of which there is one per input of the program. No kernel runs.
 * `shape` has room for SHAPEVM_MAX_RANK sizes. A rank or size that only a run can tell is -1. */
#define SHAPEVM_MAX_RANK 16
SHAPEVM_API shapevm_status shapevm_program_output_shape(const shapevm_program* program, size_t input_count,
                                                        shapevm_tensor* const* inputs, size_t output, int* rank,
                                                        int64_t* shape, shapevm_error** error);

SHAPEVM_API const char* shapevm_value_name(const shapevm_value_info* value);
SHAPEVM_API shapevm_dtype shapevm_value_dtype(const shapevm_value_info* value);
SHAPEVM_API int shapevm_value_is_sequence(const shapevm_value_info* value);
SHAPEVM_API shapevm_kind shapevm_value_kind(const shapevm_value_info* value);
SHAPEVM_API int shapevm_value_has_default(const shapevm_value_info* value);
/* -1 if it is not known. */
SHAPEVM_API int shapevm_value_rank(const shapevm_value_info* value);
/* -1 if it may differ from run to run. The symbol is then a name or an expression, or "" for a free size. */
SHAPEVM_API int64_t shapevm_value_size(const shapevm_value_info* value, size_t axis);
SHAPEVM_API const char* shapevm_value_symbol(const shapevm_value_info* value, size_t axis);

/* The name of each function. Null after the last. */
SHAPEVM_API const char* shapevm_program_function(const shapevm_program* program, size_t index);
/* The model's own keys and values, and what an ONNX file says of its making. Each returns 0 after the last entry. */
SHAPEVM_API int shapevm_program_metadata(const shapevm_program* program, size_t index, const char** key,
                                         const char** value);
SHAPEVM_API int shapevm_program_provenance(const shapevm_program* program, size_t index, const char** key,
                                           const char** value);

typedef int shapevm_dump;
enum {
  SHAPEVM_DUMP_PLAIN = 0,
  SHAPEVM_DUMP_LOWERED = 1,
  SHAPEVM_DUMP_ASM = 2,
  SHAPEVM_DUMP_DOT = 3,
  SHAPEVM_DUMP_SHAPES = 4
};

/* What `shapevm dump` or `shapevm shapes` prints. */
SHAPEVM_API shapevm_status shapevm_program_dump(const shapevm_program* program, shapevm_dump form, char** text,
                                                shapevm_error** error);
/* As JSON, with the large constants in a safetensors file beside it. */
SHAPEVM_API shapevm_status shapevm_program_save(const shapevm_program* program, const char* path,
                                                shapevm_error** error);
/* The program and its weights, for shapevm_program_from_memory. */
SHAPEVM_API shapevm_status shapevm_program_serialize(const shapevm_program* program, char** bytes, size_t* size,
                                                     shapevm_error** error);

/* Running. */

typedef struct shapevm_buffer {
  void* data; /* Null lets the VM allocate this output. */
  size_t capacity;
} shapevm_buffer;

typedef int shapevm_stat;
enum {
  SHAPEVM_STAT_INSTRUCTIONS = 0,
  SHAPEVM_STAT_SHAPE_FUNCTION_CALLS = 1,
  SHAPEVM_STAT_KERNEL_CALLS = 2,
  SHAPEVM_STAT_JIT_COMPILATIONS = 3,
  SHAPEVM_STAT_PEAK_BYTES = 4,
  SHAPEVM_STAT_COPIED_BYTES = 5
};

#define SHAPEVM_NO_LIMIT UINT64_MAX

SHAPEVM_API shapevm_status shapevm_vm_create(const shapevm_program* program, shapevm_vm** vm, shapevm_error** error);
SHAPEVM_API void shapevm_vm_free(shapevm_vm* vm);

/* A null input takes its default. Success overwrites `outputs` with new handles, which the caller frees. */
SHAPEVM_API shapevm_status shapevm_vm_run(shapevm_vm* vm, size_t input_count, shapevm_tensor* const* inputs,
                                          size_t output_count, shapevm_tensor** outputs, shapevm_error** error);
/* The same, with the elements of `outputs[i]` lying in `buffers[i]`. A failed run may have written to them. */
SHAPEVM_API shapevm_status shapevm_vm_run_into(shapevm_vm* vm, size_t input_count, shapevm_tensor* const* inputs,
                                               size_t output_count, const shapevm_buffer* buffers,
                                               shapevm_tensor** outputs, shapevm_error** error);
/* By name, in any order. Inputs that are left out take their defaults, and only the named outputs are given. */
SHAPEVM_API shapevm_status shapevm_vm_run_named(shapevm_vm* vm, size_t input_count, const char* const* input_names,
                                                shapevm_tensor* const* inputs, size_t output_count,
                                                const char* const* output_names, shapevm_tensor** outputs,
                                                shapevm_error** error);
/* Of the last run. 0 for a number that is no statistic. */
SHAPEVM_API uint64_t shapevm_vm_stat(const shapevm_vm* vm, shapevm_stat stat);

/* `deallocate` runs on whichever thread frees an output, after the VM is gone too. Two nulls restore the default. */
SHAPEVM_API shapevm_status shapevm_vm_set_allocator(shapevm_vm* vm,
                                                    void* (*allocate)(void* context, size_t bytes, size_t alignment),
                                                    void (*deallocate)(void* context, void* memory, size_t bytes),
                                                    void* context, shapevm_error** error);
/* Each takes SHAPEVM_NO_LIMIT. A deadline is a time of CLOCK_MONOTONIC; a timeout counts from the start of each run. */
SHAPEVM_API shapevm_status shapevm_vm_set_memory_limit(shapevm_vm* vm, uint64_t bytes, shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_vm_set_instruction_budget(shapevm_vm* vm, uint64_t instructions,
                                                             shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_vm_set_deadline(shapevm_vm* vm, uint64_t nanoseconds, shapevm_error** error);
SHAPEVM_API shapevm_status shapevm_vm_set_timeout(shapevm_vm* vm, uint64_t nanoseconds, shapevm_error** error);
/* Called now and then during a long run, which it cancels by returning anything but 0. Null removes it. */
SHAPEVM_API shapevm_status shapevm_vm_set_interrupt_poll(shapevm_vm* vm, int (*poll)(void* context), void* context,
                                                         shapevm_error** error);
/* Ends the current run, or else the next. Safe on any thread and in a signal handler. */
SHAPEVM_API void shapevm_vm_cancel(shapevm_vm* vm);
SHAPEVM_API void shapevm_vm_clear_cancel(shapevm_vm* vm);
SHAPEVM_API size_t shapevm_vm_memory_held(const shapevm_vm* vm);
SHAPEVM_API void shapevm_vm_release_memory(shapevm_vm* vm);

/* Profiling. */

/* Totals over the profiled runs. */
typedef struct shapevm_profile_row {
  const char* op; /* Such as "matmul", or "matmul+add+relu" for a fused kernel. */
  uint64_t calls;
  double shape_seconds;
  double allocation_seconds;
  double kernel_seconds;
  double flops;
  double bytes;
} shapevm_profile_row;

/* Times the runs from now on, and forgets earlier ones. `with_trace` keeps the first million events too. */
SHAPEVM_API shapevm_status shapevm_vm_start_profiling(shapevm_vm* vm, int with_trace, shapevm_error** error);
SHAPEVM_API void shapevm_vm_stop_profiling(shapevm_vm* vm);
SHAPEVM_API shapevm_status shapevm_vm_profile(const shapevm_vm* vm, shapevm_profile** profile, shapevm_error** error);
/* JSON in the Trace Event Format, which Perfetto opens. */
SHAPEVM_API shapevm_status shapevm_vm_trace(const shapevm_vm* vm, char** text, shapevm_error** error);
SHAPEVM_API void shapevm_profile_free(shapevm_profile* profile);
SHAPEVM_API uint64_t shapevm_profile_runs(const shapevm_profile* profile);
/* Rows per instruction and per operator, the longest first. Each returns 0 after the last. */
SHAPEVM_API int shapevm_profile_instruction(const shapevm_profile* profile, size_t index, shapevm_profile_row* row);
SHAPEVM_API int shapevm_profile_operator(const shapevm_profile* profile, size_t index, shapevm_profile_row* row);
/* The instructions whose work a row of shapevm_profile_instruction does. */
SHAPEVM_API int shapevm_profile_location(const shapevm_profile* profile, size_t instruction, size_t index,
                                         shapevm_location* location);

#ifdef __cplusplus
}
#endif

#include "shapevm/stream.h"

#endif
