/* Runs the attention example at three lengths from C.
 *
 *   cc main.c $(pkg-config --cflags --libs shapevm) -o host_c && ./host_c ../attention.json */
#include <shapevm/shapevm.h>
#include <stdio.h>
#include <stdlib.h>

enum { heads = 12, width = 4, longest = 16 };

static shapevm_error* error;

static void check(shapevm_status status) {
  if (status == SHAPEVM_OK) return;
  fprintf(stderr, "error: %s\n", shapevm_error_message(error));
  shapevm_error_free(error);
  exit(1);
}

static void attend(shapevm_vm* vm, int64_t length) {
  /* Equal keys weigh all positions alike, and each value is its own position. */
  static float keys[heads * longest * width];
  static float values[heads * longest * width];
  static unsigned char causal[longest * longest];
  for (int64_t i = 0; i < heads * length * width; ++i) values[i] = (float)(i / width % length);
  for (int64_t i = 0; i < length * length; ++i) causal[i] = i % length <= i / length;

  /* The inputs are q, k, v, mask and scale. Null takes the default. */
  const int64_t shape[] = {1, heads, length, width};
  const int64_t mask_shape[] = {1, 1, length, length};
  shapevm_tensor* inputs[5] = {NULL};
  check(shapevm_tensor_borrow(SHAPEVM_FLOAT32, 4, shape, keys, NULL, NULL, &inputs[0], &error));
  inputs[1] = shapevm_tensor_share(inputs[0]);
  check(shapevm_tensor_borrow(SHAPEVM_FLOAT32, 4, shape, values, NULL, NULL, &inputs[2], &error));
  check(shapevm_tensor_borrow(SHAPEVM_BOOL, 4, mask_shape, causal, NULL, NULL, &inputs[3], &error));

  shapevm_tensor* output = NULL;
  check(shapevm_vm_run(vm, 5, inputs, 1, &output, &error));
  const float* context = shapevm_tensor_data(output);
  printf("length %d: the mean position is %.2f\n", (int)length, context[shapevm_tensor_size(output) - 1]);

  shapevm_tensor_free(output);
  for (int i = 0; i < 5; ++i) shapevm_tensor_free(inputs[i]);
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s attention.json\n", argv[0]);
    return 2;
  }
  shapevm_program* program = NULL;
  shapevm_vm* vm = NULL;
  check(shapevm_program_load(argv[1], NULL, &program, &error));
  check(shapevm_vm_create(program, &vm, &error));
  check(shapevm_vm_set_timeout(vm, 10000000000, &error));
  for (int64_t length = 4; length <= longest; length *= 2) attend(vm, length);
  shapevm_vm_free(vm);
  shapevm_program_free(program);
  return 0;
}
