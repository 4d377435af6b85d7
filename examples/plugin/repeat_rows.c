/* A custom operator in C, as a plugin for the command:
 *
 *   cc -shared -fPIC -Iinclude examples/plugin/repeat_rows.c -o repeat_rows.so
 *   shapevm repl --plugin repeat_rows.so
 *
 * A host calls the same function on its own options. */
#include <shapevm/plugin.h>
#include <string.h>

static const char* repeat_rows(void* context, const shapevm_call* call) {
  shapevm_kernel_operand x, y;
  int64_t times;
  (void)context;
  shapevm_call_input(call, 0, &x);
  shapevm_call_output(call, 0, &y);
  shapevm_call_integer(call, "times", &times);
  const size_t row_bytes = (size_t)x.shape[1] * sizeof(float);
  for (int64_t row = 0; row < y.shape[0] && row_bytes > 0; ++row) {
    memcpy((char*)y.data + row * row_bytes, (const char*)x.data + row / times * row_bytes, row_bytes);
  }
  return NULL;
}

shapevm_status shapevm_plugin(shapevm_options* options, shapevm_error** error) {
  const char* const input[] = {"rows", "columns"};
  const char* const output[] = {"rows * times", "columns"};
  shapevm_operator* custom = NULL;
  shapevm_status status = shapevm_operator_create("repeat_rows", repeat_rows, NULL, &custom, error);
  if (!status) status = shapevm_operator_add_input(custom, "x", SHAPEVM_FLOAT32, 2, input, error);
  if (!status) status = shapevm_operator_add_integer(custom, "times", 2, error);
  if (!status) status = shapevm_operator_require(custom, "times >= 0", error);
  if (!status) status = shapevm_operator_add_output(custom, SHAPEVM_FLOAT32, 2, output, error);
  if (!status) status = shapevm_options_add_operator(options, custom, error);
  shapevm_operator_free(custom);
  return status;
}
