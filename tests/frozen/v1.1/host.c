/* An application on what the C API gained with ABI 1.1. It takes counter.pt2. */
#include <opmux/opmux.h>
#include <stdio.h>
#include <stdlib.h>

static void check(const opmux_error* error) {
  if (error == NULL) return;
  puts(error->message);
  exit(1);
}

static void run(const opmux_program* program, const opmux_tensor* x) {
  const opmux_argument input = {"x", {OPMUX_VALUE_TENSOR, {.tensor = x}}};
  const opmux_results* results = NULL;
  check(opmux_program_run(program, &input, 1, &results));
  printf(" %g", *(const float*)results->values[0].as.tensor->data);
  opmux_results_free(results);
}

int main(int argc, char** argv) {
  static char bytes[1 << 16];
  float numbers[] = {1, 2, 3};
  const int64_t size = 3;
  FILE* file = fopen(argv[argc - 1], "rb");
  const int64_t count = (int64_t)fread(bytes, 1, sizeof(bytes), file);
  const opmux_load_options all = {sizeof(all), 0, argv[argc - 1], NULL, 0, NULL, NULL};
  const opmux_load_options one = {sizeof(one), 0, NULL, bytes, count, "cpu", "scale"};
  opmux_runtime* runtime = NULL;
  const opmux_programs* shared = NULL;
  opmux_program* alone = NULL;
  const opmux_tensor* x = NULL;

  check(opmux_runtime_create(NULL, &runtime));
  check(opmux_tensor_borrow(numbers, OPMUX_FLOAT32, 1, &size, NULL, &x));
  check(opmux_program_load_all(runtime, &all, &shared));
  check(opmux_program_load_with(runtime, &one, &alone));
  const opmux_value_spec* input = opmux_program_input(alone, 0);
  printf("%d %s %s %s %d\n", (int)shared->count, shared->names[0], input->name,
         opmux_program_output(alone, 0)->name,
         input->kind == OPMUX_VALUE_TENSOR && input->dtype == OPMUX_FLOAT32 && input->rank == 1 &&
             input->sizes[0] == OPMUX_DYNAMIC_SIZE && input->value == NULL);
  run(shared->programs[0], x);
  run(shared->programs[1], x);
  run(alone, x);
  check(opmux_program_reset(shared->programs[1]));
  run(shared->programs[0], x);

  opmux_tensor_release(x);
  opmux_program_free(alone);
  opmux_programs_free(shared);
  opmux_runtime_free(runtime);
  return fclose(file);
}
