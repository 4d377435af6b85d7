/* A host written against version 1 of the C interface, which uses all of it. Never edit it: it must keep compiling and
 * passing as it is. Its argument is a folder that it may write to. */
#include <shapevm/shapevm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect((condition) != 0, __LINE__)
#define MUST(call) EXPECT((call) == SHAPEVM_OK)

static shapevm_error* error;

static void expect(int holds, int line) {
  if (holds) return;
  fprintf(stderr, "host.c:%d failed\n%s\n", line, error != NULL ? shapevm_error_message(error) : "");
  exit(1);
}

static void forget_error(void) {
  shapevm_error_free(error);
  error = NULL;
}

static const char text[] =
    "{\"shapevm\": 1, \"constants\": {\"last\": {\"dtype\": \"int64\", \"shape\": [1], \"data\": [-1]}},"
    " \"functions\": {"
    "\"pick\": {\"inputs\": [{\"name\": \"a\", \"dtype\": \"float32\", \"shape\": [\"n\", 2]},"
    "  {\"name\": \"b\", \"dtype\": \"float32\", \"shape\": [null]},"
    "  {\"name\": \"i\", \"dtype\": \"int64\", \"shape\": [1], \"default\": \"last\"}], \"outputs\": [\"row\"],"
    " \"code\": [{\"op\": \"add\", \"args\": [\"a\", \"b\"], \"out\": \"sum\", \"name\": \"shift\"},"
    "  {\"op\": \"gather\", \"args\": [\"sum\", \"i\"], \"out\": \"row\"}]},"
    "\"padded\": {\"inputs\": [{\"name\": \"x\", \"dtype\": \"float32\"}], \"outputs\": [\"y\"],"
    " \"code\": [{\"op\": \"pad_with\", \"args\": [\"x\", [2]], \"attrs\": {\"fill\": 9.5}, \"out\": \"y\"}]},"
    "\"main\": {\"inputs\": [], \"outputs\": [], \"code\": [{\"label\": \"top\"}, {\"op\": \"jump\", \"to\": "
    "\"top\"}]}}}";

static const char* pad_with(void* context, const shapevm_call* call) {
  shapevm_kernel_operand x;
  shapevm_kernel_operand y;
  int64_t times = 0;
  double fill = 0;
  const char* side = NULL;
  EXPECT(shapevm_call_input(call, 0, &x) && shapevm_call_output(call, 0, &y) && !shapevm_call_output(call, 1, &y));
  EXPECT(shapevm_call_integer(call, "times", &times) && times == 2 && !shapevm_call_integer(call, "fill", &times));
  EXPECT(shapevm_call_real(call, "fill", &fill) && shapevm_call_text(call, "side", &side) && strcmp(side, "end") == 0);
  EXPECT(x.dtype == SHAPEVM_FLOAT32 && y.rank == 1 && y.shape[0] == y.size);
  for (int64_t i = 0; i < y.size; ++i) ((float*)y.data)[i] = i < x.size ? ((const float*)x.data)[i] : (float)fill;
  return *(const char**)context;
}

static const char* kernel_failure;

static shapevm_program* load(const char* function, const char* extra_output, const char* path) {
  const char* length[] = {"n"};
  const char* extra[] = {"extra"};
  const char* padded[] = {"n + extra * times"};
  shapevm_operator* custom = NULL;
  MUST(shapevm_operator_create("pad_with", pad_with, &kernel_failure, &custom, &error));
  MUST(shapevm_operator_add_input(custom, "x", SHAPEVM_FLOAT32, 1, length, &error));
  MUST(shapevm_operator_add_sizes_input(custom, "amount", 1, extra, &error));
  MUST(shapevm_operator_add_integer(custom, "times", 2, &error));
  MUST(shapevm_operator_add_real(custom, "fill", 0, &error));
  MUST(shapevm_operator_add_text(custom, "side", "end", &error));
  MUST(shapevm_operator_require(custom, "n > 0", &error));
  MUST(shapevm_operator_add_output(custom, SHAPEVM_FLOAT32, 1, padded, &error));

  shapevm_options* options = NULL;
  MUST(shapevm_options_create(&options, &error));
  MUST(shapevm_options_add_operator(options, custom, &error));
  shapevm_operator_free(custom);
  MUST(shapevm_options_set_optimize(options, 1, &error));
  MUST(shapevm_options_set_isa(options, shapevm_best_isa(), &error));
  EXPECT(shapevm_options_set_isa(options, 256, NULL) == SHAPEVM_INVALID_ARGUMENT);
  MUST(shapevm_options_set_threads(options, 2, &error));
  MUST(shapevm_options_set_function(options, function, &error));
  MUST(shapevm_options_set_directory(options, ".", &error));
  MUST(shapevm_options_set_perf_map(options, 0, &error));
  if (extra_output != NULL) MUST(shapevm_options_add_output(options, extra_output, &error));

  shapevm_program* program = NULL;
  MUST(path != NULL ? shapevm_program_load(path, options, &program, &error)
                    : shapevm_program_from_memory(text, strlen(text), options, &program, &error));
  shapevm_options_free(options);
  return program;
}

static shapevm_tensor* vector_of(shapevm_dtype dtype, int64_t size, const void* data) {
  shapevm_tensor* tensor = NULL;
  MUST(shapevm_tensor_create(dtype, 1, &size, data, &tensor, &error));
  return tensor;
}

static void count_release(void* context) { ++*(int*)context; }

static void test_tensors(const char* folder) {
  EXPECT(strcmp(shapevm_dtype_name(SHAPEVM_BFLOAT16), "bfloat16") == 0 && shapevm_dtype_size(SHAPEVM_UINT32) == 4);
  const int64_t shape[] = {2};
  const int16_t data[] = {3, 4};
  int releases = 0;
  shapevm_tensor* items[2] = {NULL, vector_of(SHAPEVM_INT16, 3, NULL)};
  ((int16_t*)shapevm_tensor_mutable_data(items[1]))[2] = 5;
  EXPECT(shapevm_tensor_borrow(99, 1, shape, data, count_release, &releases, items, NULL) == SHAPEVM_INVALID_ARGUMENT);
  MUST(shapevm_tensor_borrow(SHAPEVM_INT16, 1, shape, data, count_release, &releases, &items[0], &error));
  shapevm_tensor* sequence = NULL;
  MUST(shapevm_tensor_sequence(SHAPEVM_INT16, 2, items, &sequence, &error));
  shapevm_tensor_free(items[0]);
  shapevm_tensor_free(items[1]);
  EXPECT(shapevm_tensor_is_sequence(sequence) && shapevm_tensor_item(sequence, 2) == NULL && releases == 0);
  EXPECT(shapevm_tensor_data(shapevm_tensor_item(sequence, 0)) == data);
  shapevm_tensor* kept = shapevm_tensor_share(shapevm_tensor_item(sequence, 1));
  shapevm_tensor_free(sequence);
  EXPECT(releases == 1);

  char path[4096];
  snprintf(path, sizeof path, "%s/host_c.npy", folder);
  shapevm_tensor* read = NULL;
  MUST(shapevm_tensor_save_npy(kept, path, &error));
  MUST(shapevm_tensor_load_npy(path, &read, &error));
  EXPECT(shapevm_tensor_dtype(read) == SHAPEVM_INT16 && shapevm_tensor_rank(read) == 1);
  EXPECT(shapevm_tensor_shape(read)[0] == 3 && ((const int16_t*)shapevm_tensor_data(read))[2] == 5);
  shapevm_tensor_free(read);
  shapevm_tensor_free(kept);
}

static void test_errors(shapevm_vm* vm, shapevm_tensor* a, shapevm_tensor* b) {
  const int64_t beyond = 7;
  shapevm_tensor* outputs[2] = {NULL, NULL};
  shapevm_tensor* clashing[] = {a, vector_of(SHAPEVM_FLOAT32, 3, NULL), NULL};
  EXPECT(shapevm_vm_run(vm, 3, clashing, 2, outputs, &error) == SHAPEVM_SHAPE && outputs[0] == NULL);
  EXPECT(shapevm_error_code(error) == SHAPEVM_SHAPE &&
         strstr(shapevm_error_message(error), shapevm_error_summary(error)));
  shapevm_location location;
  EXPECT(shapevm_error_location(error, 0, &location) && !shapevm_error_location(error, 1, &location));
  EXPECT(strcmp(location.function, "pick") == 0 && location.position == 0 && strcmp(location.name, "shift") == 0);
  shapevm_operand_facts facts;
  EXPECT(shapevm_error_operand(error, 1, &facts) && strcmp(facts.name, "b") == 0 && facts.rank == 1 &&
         facts.shape[0] == 3);
  shapevm_clash clash;
  EXPECT(shapevm_error_clash(error, 1, 0, &clash) && clash.value == 3 && !clash.is_element && clash.origin[0] != 0);
  EXPECT(strcmp(shapevm_error_clash_input(error, 1, 0, 0), "b") == 0 && !shapevm_error_clash_input(error, 1, 0, 1));
  int64_t axis = 0;
  EXPECT(shapevm_error_axis(error, &axis) && axis == -1);
  forget_error();

  shapevm_tensor* outside[] = {a, b, vector_of(SHAPEVM_INT64, 1, &beyond)};
  EXPECT(shapevm_vm_run(vm, 3, outside, 2, outputs, &error) == SHAPEVM_INDEX);
  shapevm_bad_index index;
  EXPECT(shapevm_error_bad_index(error, &index) && index.value == 7 && index.lowest == -2 && index.highest == 1);
  EXPECT(index.rank == 1 && index.position[0] == 0);
  forget_error();
  EXPECT(shapevm_vm_run(vm, 2, outside, 2, outputs, NULL) == SHAPEVM_INVALID_ARGUMENT);
  shapevm_tensor_free(clashing[1]);
  shapevm_tensor_free(outside[2]);
}

static void* refuse(void* context, size_t bytes, size_t alignment) {
  *(size_t*)context = bytes % alignment + 1;
  return NULL;
}

static void never_called(void* context, void* memory, size_t bytes) { EXPECT(!context && !memory && !bytes); }

static void test_runs(void) {
  shapevm_program* program = load("pick", "sum", NULL);
  EXPECT(shapevm_program_input_count(program) == 3 && shapevm_program_output_count(program) == 2);
  const shapevm_value_info* first = shapevm_program_input(program, 0);
  EXPECT(strcmp(shapevm_value_name(first), "a") == 0 && shapevm_value_dtype(first) == SHAPEVM_FLOAT32);
  EXPECT(shapevm_value_rank(first) == 2 && shapevm_value_size(first, 0) == -1 && shapevm_value_size(first, 1) == 2);
  EXPECT(!shapevm_value_is_sequence(first) && shapevm_value_has_default(shapevm_program_input(program, 2)));
  EXPECT(strcmp(shapevm_value_symbol(shapevm_program_output(program, 1), 0), "n") == 0);
  size_t position = 0;
  EXPECT(shapevm_program_input_index(program, "b", &position, &error) == SHAPEVM_OK && position == 1);

  const int64_t square[] = {2, 2};
  const float numbers[] = {1, 2, 3, 4};
  shapevm_tensor* inputs[] = {NULL, vector_of(SHAPEVM_FLOAT32, 2, numbers), NULL};
  MUST(shapevm_tensor_create(SHAPEVM_FLOAT32, 2, square, numbers, &inputs[0], &error));
  int rank = 0;
  int64_t shape[SHAPEVM_MAX_RANK];
  MUST(shapevm_program_output_shape(program, 3, inputs, 1, &rank, shape, &error));
  EXPECT(rank == 2 && shape[0] == 2 && shape[1] == 2);

  shapevm_vm* vm = NULL;
  MUST(shapevm_vm_create(program, &vm, &error));
  shapevm_program_free(program);
  test_errors(vm, inputs[0], inputs[1]);
  shapevm_tensor* outputs[2];
  size_t asked = 0;
  MUST(shapevm_vm_set_allocator(vm, refuse, never_called, &asked, &error));
  EXPECT(shapevm_vm_run(vm, 3, inputs, 2, outputs, NULL) == SHAPEVM_OUT_OF_MEMORY && asked != 0);
  MUST(shapevm_vm_set_allocator(vm, NULL, NULL, NULL, &error));
  MUST(shapevm_vm_set_memory_limit(vm, 1, &error));
  EXPECT(shapevm_vm_run(vm, 3, inputs, 2, outputs, NULL) == SHAPEVM_OUT_OF_MEMORY);
  MUST(shapevm_vm_set_memory_limit(vm, SHAPEVM_NO_LIMIT, &error));

  float row[2] = {0, 0};
  const shapevm_buffer buffers[] = {{row, sizeof row}, {NULL, 0}};
  MUST(shapevm_vm_run_into(vm, 3, inputs, 2, buffers, outputs, &error));
  EXPECT(shapevm_vm_stat(vm, SHAPEVM_STAT_KERNEL_CALLS) > 0 && shapevm_vm_stat(vm, SHAPEVM_STAT_PEAK_BYTES) > 0);
  shapevm_vm_release_memory(vm);
  EXPECT(shapevm_vm_memory_held(vm) == 0);
  shapevm_vm_free(vm);
  EXPECT(row[0] == 4 && row[1] == 6 && shapevm_tensor_data(outputs[0]) == row);
  EXPECT(shapevm_tensor_size(outputs[1]) == 4 && ((const float*)shapevm_tensor_data(outputs[1]))[1] == 4);
  for (int i = 0; i < 2; ++i) shapevm_tensor_free(outputs[i]);
  for (int i = 0; i < 3; ++i) shapevm_tensor_free(inputs[i]);
}

static void test_custom_operator(void) {
  shapevm_program* program = load("padded", NULL, NULL);
  shapevm_vm* vm = NULL;
  MUST(shapevm_vm_create(program, &vm, &error));
  const float one = 1;
  shapevm_tensor* x = vector_of(SHAPEVM_FLOAT32, 1, &one);
  shapevm_tensor* y = NULL;
  MUST(shapevm_vm_run(vm, 1, &x, 1, &y, &error));
  const float* padded = shapevm_tensor_data(y);
  EXPECT(shapevm_tensor_size(y) == 5 && padded[0] == 1 && padded[4] == 9.5F);
  kernel_failure = "not today";
  EXPECT(shapevm_vm_run(vm, 1, &x, 1, &y, &error) == SHAPEVM_CUSTOM_OPERATOR);
  EXPECT(strstr(shapevm_error_summary(error), "not today"));
  forget_error();
  shapevm_tensor_free(x);
  shapevm_tensor_free(y);
  shapevm_vm_free(vm);
  shapevm_program_free(program);
}

static int third_time(void* context) { return ++*(int*)context == 3; }

static void test_limits(const char* folder) {
  char path[4096];
  snprintf(path, sizeof path, "%s/host_c.json", folder);
  FILE* file = fopen(path, "w");
  EXPECT(file != NULL && fputs(text, file) >= 0 && fclose(file) == 0);
  shapevm_program* program = load("main", NULL, path);
  EXPECT(shapevm_program_load("", NULL, &program, NULL) == SHAPEVM_IO);
  shapevm_vm* vm = NULL;
  MUST(shapevm_vm_create(program, &vm, &error));

  shapevm_vm_cancel(vm);
  EXPECT(shapevm_vm_run(vm, 0, NULL, 0, NULL, NULL) == SHAPEVM_CANCELLED);
  shapevm_vm_cancel(vm);
  shapevm_vm_clear_cancel(vm);
  MUST(shapevm_vm_set_instruction_budget(vm, 100, &error));
  EXPECT(shapevm_vm_run(vm, 0, NULL, 0, NULL, NULL) == SHAPEVM_BUDGET);
  MUST(shapevm_vm_set_instruction_budget(vm, SHAPEVM_NO_LIMIT, &error));
  MUST(shapevm_vm_set_deadline(vm, 0, &error));
  EXPECT(shapevm_vm_run(vm, 0, NULL, 0, NULL, NULL) == SHAPEVM_DEADLINE);
  MUST(shapevm_vm_set_deadline(vm, SHAPEVM_NO_LIMIT, &error));
  MUST(shapevm_vm_set_timeout(vm, 1000000, &error));
  EXPECT(shapevm_vm_run(vm, 0, NULL, 0, NULL, NULL) == SHAPEVM_DEADLINE);
  MUST(shapevm_vm_set_timeout(vm, SHAPEVM_NO_LIMIT, &error));
  int polls = 0;
  MUST(shapevm_vm_set_interrupt_poll(vm, third_time, &polls, &error));
  EXPECT(shapevm_vm_run(vm, 0, NULL, 0, NULL, NULL) == SHAPEVM_CANCELLED && polls == 3);
  shapevm_vm_free(vm);
  shapevm_program_free(program);
}

int main(int argc, char** argv) {
  EXPECT(argc == 2 && strncmp(shapevm_version(), "1.", 2) == 0);
  test_tensors(argv[1]);
  test_runs();
  test_custom_operator();
  test_limits(argv[1]);
  return 0;
}
