/* Runs programs of the first archive, and describes the outputs of the second. */
#include <opmux/opmux.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(const opmux_error* error) {
  if (error == NULL) return;
  puts(error->message);
  exit(1);
}

static const opmux_program* find(const opmux_programs* all, const char* name) {
  for (int64_t i = 0; i < all->count; ++i) {
    if (strcmp(all->names[i], name) == 0) return all->programs[i];
  }
  return NULL;
}

static void run(const char* title, const opmux_program* program) {
  float numbers[] = {1, 2};
  const int64_t size = 2;
  opmux_argument input = {NULL, {OPMUX_VALUE_TENSOR, {0}}};
  const opmux_results* outputs = NULL;
  check(opmux_tensor_borrow(numbers, OPMUX_FLOAT32, 1, &size, NULL, &input.value.as.tensor));
  check(opmux_program_run(program, &input, 1, &outputs));
  const float* result = outputs->values[0].as.tensor->data;
  printf("%s: %g %g\n", title, result[0], result[1]);
  opmux_results_free(outputs);
  opmux_tensor_release(input.value.as.tensor);
}

static void describe(const opmux_value_spec* spec) {
  printf("%s: ", spec->name);
  if (spec->kind == OPMUX_VALUE_NONE && spec->dtype == -1) printf("none");
  if (spec->kind == OPMUX_VALUE_FLOAT && spec->dtype == OPMUX_FLOAT64) printf("float");
  if (spec->kind == OPMUX_VALUE_INT && spec->dtype == OPMUX_INT64) printf("integer");
  if (spec->value != NULL) printf(", fixed");
  if (spec->value != NULL && spec->kind == OPMUX_VALUE_INT)
    printf(" at %d", (int)spec->value->as.integer);
  puts("");
}

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  opmux_runtime* runtime = NULL;
  const opmux_programs* all = NULL;
  opmux_program* one = NULL;
  opmux_load_options options = {.struct_size = sizeof(options), .file = argv[1]};
  check(opmux_runtime_create(NULL, &runtime));
  check(opmux_program_load_all(runtime, &options, &all));
  options.name = "read";
  check(opmux_program_load_with(runtime, &options, &one));

  run("add", find(all, "add"));
  run("read", find(all, "read"));
  run("alone", one);
  check(opmux_program_reset(find(all, "add")));
  run("after a reset", find(all, "read"));
  opmux_programs_free(all);
  opmux_program_free(one);

  check(opmux_program_load(runtime, argv[2], NULL, 0, &one));
  for (int64_t i = 0; opmux_program_output(one, i) != NULL; ++i)
    describe(opmux_program_output(one, i));
  opmux_program_free(one);
  opmux_runtime_free(runtime);
  return 0;
}
