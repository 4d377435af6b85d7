/* What the C interface has gained since tests/compatibility/v1/host.c. Its argument is a folder to write to. */
#include <shapevm/shapevm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect((condition) != 0, __LINE__)
#define MUST(call) EXPECT((call) == SHAPEVM_OK)

static shapevm_error* error;

static void expect(int holds, int line) {
  if (holds) return;
  fprintf(stderr, "c_interface.c:%d failed\n%s\n", line, error != NULL ? shapevm_error_message(error) : "");
  exit(1);
}

static const char source[] =
    "{\"shapevm\": 1, \"metadata\": {\"rate\": \"16000\"}, \"provenance\": {\"producer_name\": \"maker\"},"
    " \"functions\": {"
    "\"main\": {\"inputs\": [{\"name\": \"a\", \"dtype\": \"float32\"}, {\"name\": \"b\", \"dtype\": \"float32\"}],"
    " \"outputs\": [\"sum\", \"difference\"], \"code\": [{\"op\": \"add\", \"args\": [\"a\", \"b\"], \"out\": \"sum\"},"
    "  {\"op\": \"sub\", \"args\": [\"a\", \"b\"], \"out\": \"difference\"}]},"
    "\"mix\": {\"inputs\": [{\"name\": \"a\", \"dtype\": \"float32\"}], \"outputs\": [\"y\"], \"code\": ["
    "  {\"op\": \"mix\", \"args\": [\"a\"], \"attrs\": {\"negate\": true, \"counts\": [3, 4]}, \"out\": \"y\"}]}}}";

/* a * counts[1] + shifts[0], negated on request. */
static const char* mix(void* context, const shapevm_call* call) {
  shapevm_kernel_operand a;
  shapevm_kernel_operand y;
  int negate = 0;
  size_t count = 0;
  const int64_t* counts = NULL;
  const double* shifts = NULL;
  (void)context;
  EXPECT(shapevm_call_input(call, 0, &a) && shapevm_call_output(call, 0, &y));
  EXPECT(shapevm_call_bool(call, "negate", &negate) && !shapevm_call_bool(call, "counts", &negate));
  EXPECT(shapevm_call_integers(call, "counts", &count, &counts) && count == 2);
  EXPECT(shapevm_call_reals(call, "shifts", &count, &shifts) && count == 1);
  *(float*)y.data = (*(const float*)a.data * (float)counts[1] + (float)shifts[0]) * (negate ? -1.0F : 1.0F);
  return NULL;
}

static shapevm_options* options_with_mix(void) {
  const double shift = 0.5;
  shapevm_operator* custom = NULL;
  shapevm_options* options = NULL;
  MUST(shapevm_operator_create("mix", mix, NULL, &custom, &error));
  MUST(shapevm_operator_add_input(custom, "a", SHAPEVM_FLOAT32, 0, NULL, &error));
  MUST(shapevm_operator_add_output(custom, SHAPEVM_FLOAT32, 0, NULL, &error));
  MUST(shapevm_operator_add_bool(custom, "negate", 0, &error));
  MUST(shapevm_operator_add_integers(custom, "counts", 0, NULL, &error));
  MUST(shapevm_operator_add_reals(custom, "shifts", 1, &shift, &error));
  MUST(shapevm_options_create(&options, &error));
  MUST(shapevm_options_add_operator(options, custom, &error));
  MUST(shapevm_options_set_seed(options, 7, &error));
  MUST(shapevm_options_set_keep_listings(options, 1, &error));
  shapevm_operator_free(custom);
  return options;
}

/* Runs with a = 5 and, if `count` is 2, with b = 2 given first. */
static float run(shapevm_vm* vm, size_t count, const char* output) {
  const float values[] = {2, 5};
  const char* names[] = {"b", "a"};
  shapevm_tensor* inputs[2];
  shapevm_tensor* result = NULL;
  const char* misspelt = "summ";
  float value = 0;
  for (int i = 0; i < 2; ++i) MUST(shapevm_tensor_create(SHAPEVM_FLOAT32, 0, NULL, &values[i], &inputs[i], &error));
  EXPECT(shapevm_vm_run_named(vm, 2, names, inputs, 1, &misspelt, &result, NULL) == SHAPEVM_INVALID_ARGUMENT);
  MUST(shapevm_vm_run_named(vm, count, names + 2 - count, inputs + 2 - count, 1, &output, &result, &error));
  value = *(const float*)shapevm_tensor_data(result);
  shapevm_tensor_free(result);
  for (int i = 0; i < 2; ++i) shapevm_tensor_free(inputs[i]);
  return value;
}

static void expect_text(char* text, const char* part) {
  EXPECT(strstr(text, part));
  shapevm_text_free(text);
}

static void check_profile(shapevm_vm* vm) {
  shapevm_profile* profile = NULL;
  shapevm_profile_row row;
  shapevm_location location;
  char* text = NULL;
  MUST(shapevm_vm_start_profiling(vm, 1, &error));
  EXPECT(run(vm, 1, "y") == -20.5F);
  shapevm_vm_stop_profiling(vm);
  run(vm, 1, "y");
  MUST(shapevm_vm_profile(vm, &profile, &error));
  EXPECT(shapevm_profile_runs(profile) == 1);
  EXPECT(shapevm_profile_operator(profile, 0, &row) && strcmp(row.op, "mix") == 0 && row.calls == 1);
  EXPECT(shapevm_profile_instruction(profile, 0, &row) && !shapevm_profile_instruction(profile, 9, &row));
  EXPECT(shapevm_profile_location(profile, 0, 0, &location) && strcmp(location.function, "mix") == 0);
  shapevm_profile_free(profile);
  MUST(shapevm_vm_trace(vm, &text, &error));
  expect_text(text, "traceEvents");
}

/* Frees `program`. */
static void check(shapevm_program* program) {
  const char* key = NULL;
  const char* value = NULL;
  char* text = NULL;
  size_t index = 0;
  shapevm_program* other = NULL;
  shapevm_vm* vm = NULL;
  EXPECT(shapevm_program_metadata(program, 0, &key, &value) && strcmp(key, "rate") == 0 && strcmp(value, "16000") == 0);
  EXPECT(!shapevm_program_metadata(program, 1, &key, &value));
  EXPECT(shapevm_program_provenance(program, 0, &key, &value) && strcmp(value, "maker") == 0);
  EXPECT(shapevm_program_output_index(program, "difference", &index, &error) == SHAPEVM_OK && index == 1);
  MUST(shapevm_program_dump(program, SHAPEVM_DUMP_PLAIN, &text, &error));
  expect_text(text, "sum = add(a, b)");
  MUST(shapevm_program_dump(program, SHAPEVM_DUMP_DOT, &text, &error));
  expect_text(text, "digraph");
  EXPECT(shapevm_program_dump(program, 99, &text, NULL) == SHAPEVM_INVALID_ARGUMENT);

  MUST(shapevm_vm_create(program, &vm, &error));
  EXPECT(run(vm, 2, "difference") == 3);
  shapevm_vm_free(vm);

  EXPECT(shapevm_program_function(program, 2) == NULL);
  MUST(shapevm_program_with_function(program, shapevm_program_function(program, 1), &other, &error));
  shapevm_program_free(program);
  MUST(shapevm_vm_create(other, &vm, &error));
  check_profile(vm);
  shapevm_vm_free(vm);
  shapevm_program_free(other);
}

/* A row of ones times a square of 1 + 2^-10, which bfloat16 rounds to 1. */
static float first_sum(shapevm_precision precision) {
  enum { side = 128 };
  static char text[side * side * 16];
  static float ones[side];
  const int64_t shape[] = {1, side};
  shapevm_options* options = NULL;
  shapevm_program* program = NULL;
  shapevm_vm* vm = NULL;
  shapevm_tensor* x = NULL;
  shapevm_tensor* y = NULL;
  float sum = 0;
  char* end = text + sprintf(text,
                             "{\"shapevm\": 1, \"functions\": {\"main\": {\"outputs\": [\"y\"],"
                             " \"inputs\": [{\"name\": \"x\", \"dtype\": \"float32\"}],"
                             " \"code\": [{\"op\": \"matmul\", \"args\": [\"x\", \"w\"], \"out\": \"y\"}]}},"
                             " \"constants\": {\"w\": {\"dtype\": \"float32\", \"shape\": [128, 128], \"data\": [");
  for (int i = 1; i <= side * side; ++i) end += sprintf(end, "1.0009765625%s", i < side * side ? "," : "]}}}");
  for (int i = 0; i < side; ++i) ones[i] = 1;
  MUST(shapevm_options_create(&options, &error));
  EXPECT(shapevm_options_set_precision(options, 2, NULL) == SHAPEVM_INVALID_ARGUMENT);
  MUST(shapevm_options_set_precision(options, precision, &error));
  MUST(shapevm_program_from_memory(text, strlen(text), options, &program, &error));
  MUST(shapevm_vm_create(program, &vm, &error));
  MUST(shapevm_tensor_create(SHAPEVM_FLOAT32, 2, shape, ones, &x, &error));
  MUST(shapevm_vm_run(vm, 1, &x, 1, &y, &error));
  sum = *(const float*)shapevm_tensor_data(y);
  shapevm_tensor_free(y);
  shapevm_tensor_free(x);
  shapevm_vm_free(vm);
  shapevm_program_free(program);
  shapevm_options_free(options);
  return sum;
}

int main(int count, char** words) {
  shapevm_options* options = options_with_mix();
  shapevm_program* program = NULL;
  char path[4096];
  char* bytes = NULL;
  size_t size = 0;
  EXPECT(count == 2);
  snprintf(path, sizeof path, "%s/c_interface.json", words[1]);

  MUST(shapevm_program_from_memory(source, strlen(source), options, &program, &error));
  MUST(shapevm_program_save(program, path, &error));
  MUST(shapevm_program_serialize(program, &bytes, &size, &error));
  check(program);
  MUST(shapevm_program_load(path, options, &program, &error));
  check(program);
  MUST(shapevm_program_from_memory(bytes, size, options, &program, &error));
  check(program);
  shapevm_text_free(bytes);
  shapevm_options_free(options);
  EXPECT(first_sum(SHAPEVM_PRECISION_FLOAT32) == 128.125F && first_sum(SHAPEVM_PRECISION_BFLOAT16) == 128);
  return 0;
}
