/* The C API for applications. A program that was built against it runs with every later libopmux.
 *
 * A function that can fail returns NULL, or an error for the caller to free; it has then set
 * nothing else. All may be called from any thread. Text is UTF-8 and ends in NUL. A function that
 * frees or releases takes NULL too.
 *
 * Every opmux_tensor that is given to these functions must have come from one of them. Read its
 * fields, but neither change nor copy the struct. Unlike a kernel's, it has negative strides or
 * misaligned data if it was borrowed so.
 */
#ifndef OPMUX_OPMUX_H
#define OPMUX_OPMUX_H

#include <opmux/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Such as "0.1.0". */
OPMUX_EXPORT const char* opmux_version(void);

/* ---- Errors -------------------------------------------------------------------------------- */

enum {
  OPMUX_ERROR_USAGE = 0,             /* an unknown op or plugin, or arguments that do not fit */
  OPMUX_ERROR_FILE = 1,              /* a config, plugin or model that cannot be used */
  OPMUX_ERROR_INVALID_ARGUMENT = 2,  /* the op rejected the call; nothing has changed */
  OPMUX_ERROR_UNSUPPORTED_DTYPE = 3, /* the same, because of a dtype */
  OPMUX_ERROR_NO_KERNEL = 4,         /* no plugin in use registered the op for this dtype */
  OPMUX_ERROR_DECLINED = 5,          /* every plugin that did declined the call */
  OPMUX_ERROR_KERNEL_FAILED = 6,     /* the outputs are unspecified */
  OPMUX_ERROR_OUT_OF_MEMORY = 7
};

typedef struct opmux_error {
  int32_t kind; /* OPMUX_ERROR_*; later versions may add some */
  int32_t reserved;
  const char* message;
} opmux_error;

OPMUX_EXPORT void opmux_error_free(const opmux_error* error);

/* ---- Runtimes ------------------------------------------------------------------------------ */

typedef struct opmux_runtime opmux_runtime;

/* Zero it, and set `struct_size`. What stays zero is left to the environment and the config. */
typedef struct opmux_options {
  uint32_t struct_size;
  int32_t threads;
  const char* config;          /* a TOML file; "" for none */
  const char* const* load;     /* plugin files, and then NULL */
  const char* const* backends; /* only these plugins, in this order, and then NULL */
  uint64_t seed;               /* for random ops */
} opmux_options;

/* `options` may be NULL. */
OPMUX_EXPORT const opmux_error* opmux_runtime_create(const opmux_options* options,
                                                     opmux_runtime** runtime);
/* Tensors and programs may outlive it. */
OPMUX_EXPORT void opmux_runtime_free(opmux_runtime* runtime);
/* Waits for all work on devices, and fails with what their kernels found wrong. */
OPMUX_EXPORT const opmux_error* opmux_runtime_synchronize(const opmux_runtime* runtime);

/* ---- Tensors: each function that gives one gives a reference to release --------------------- */

struct DLManagedTensorVersioned;

/* Uninitialised, contiguous, on the CPU. As an out, it is resized if need be. */
OPMUX_EXPORT const opmux_error* opmux_tensor_empty(opmux_dtype dtype, int32_t rank,
                                                   const int64_t* sizes,
                                                   const opmux_tensor** tensor);
/* Over the caller's CPU memory, which must outlive it and its views. `strides` are in elements;
 * NULL means contiguous. */
OPMUX_EXPORT const opmux_error* opmux_tensor_borrow(void* data, opmux_dtype dtype, int32_t rank,
                                                    const int64_t* sizes, const int64_t* strides,
                                                    const opmux_tensor** tensor);
/* A read-only view, whose elements you promise not to change, so that a plugin may pack it once. */
OPMUX_EXPORT const opmux_error* opmux_tensor_constant(const opmux_tensor* tensor,
                                                      const opmux_tensor** constant);
/* Takes ownership, even when it fails. `runtime` may be NULL for a tensor on the CPU. */
OPMUX_EXPORT const opmux_error* opmux_tensor_from_dlpack(const opmux_runtime* runtime,
                                                         struct DLManagedTensorVersioned* managed,
                                                         const opmux_tensor** tensor);
/* The caller calls the result's deleter. It waits for the tensor's device. */
OPMUX_EXPORT const opmux_error* opmux_tensor_to_dlpack(const opmux_tensor* tensor,
                                                       struct DLManagedTensorVersioned** managed);
/* Overwrites the elements of `to`, between any devices, with broadcasting and a cast. */
OPMUX_EXPORT const opmux_error* opmux_tensor_copy(const opmux_tensor* to, const opmux_tensor* from);
/* Adds a reference, and returns `tensor`. */
OPMUX_EXPORT const opmux_tensor* opmux_tensor_retain(const opmux_tensor* tensor);
OPMUX_EXPORT void opmux_tensor_release(const opmux_tensor* tensor);

/* ---- Calls --------------------------------------------------------------------------------- */

/* Borrowed for one call. A memory format or a layout is its name, as an OPMUX_VALUE_STRING. */
typedef struct opmux_argument {
  const char* name; /* NULL for one by position; those come first */
  opmux_value value;
} opmux_argument;

/* It owns its tensors: retain those that are to outlive it. */
typedef struct opmux_results {
  int64_t count;
  const opmux_value* values;
} opmux_results;

OPMUX_EXPORT void opmux_results_free(const opmux_results* results);

/* Calls an op by any of its names. An argument named "out" is written to. `results` may be NULL. */
OPMUX_EXPORT const opmux_error* opmux_runtime_call(const opmux_runtime* runtime, const char* op,
                                                   const opmux_argument* arguments, int64_t count,
                                                   const opmux_results** results);

/* ---- Programs: models that torch.export.save wrote ------------------------------------------ */

typedef struct opmux_program opmux_program;

enum { OPMUX_PROGRAM_NO_OPTIMIZE = 1 << 0 };

/* `device` is a name, such as "cuda"; NULL for the CPU. Once loaded, the program does not depend on
 * its file. */
OPMUX_EXPORT const opmux_error* opmux_program_load(const opmux_runtime* runtime, const char* file,
                                                   const char* device, uint32_t flags,
                                                   opmux_program** program);

/* Zero it, and set `struct_size`, and either `file` or `data`. */
typedef struct opmux_load_options {
  uint32_t struct_size;
  uint32_t flags; /* OPMUX_PROGRAM_* */
  const char* file;
  const void* data; /* the bytes of such a file, which are not needed once it is loaded */
  int64_t size;     /* of `data` */
  const char* device;
  const char* name; /* of one of an archive's programs; NULL for the only one, or for "model" */
} opmux_load_options;

OPMUX_EXPORT const opmux_error* opmux_program_load_with(const opmux_runtime* runtime,
                                                        const opmux_load_options* options,
                                                        opmux_program** program);

/* The programs of an archive, in the order of their names. It owns them. */
typedef struct opmux_programs {
  int64_t count;
  const char* const* names;
  const opmux_program* const* programs;
} opmux_programs;

/* Equal weights are held once. A buffer that one program updates is shared by all that have a
 * buffer of that name. The options' `name` must be NULL. */
OPMUX_EXPORT const opmux_error* opmux_program_load_all(const opmux_runtime* runtime,
                                                       const opmux_load_options* options,
                                                       const opmux_programs** programs);
OPMUX_EXPORT void opmux_programs_free(const opmux_programs* programs);

/* Another on the same weights, with the buffers that the model updates as they were saved. It
 * shares those with no other program. */
OPMUX_EXPORT const opmux_error* opmux_program_instance(const opmux_program* program,
                                                       opmux_program** instance);
/* Puts those buffers back as they were saved, and with them all those of the programs that share
 * one. After a run that began and failed, a program that has any refuses to run until then. */
OPMUX_EXPORT const opmux_error* opmux_program_reset(const opmux_program* program);

enum { OPMUX_DYNAMIC_SIZE = -1 };

/* One input or output of a program. Later versions may add fields. */
typedef struct opmux_value_spec {
  const char* name;
  int32_t kind;             /* OPMUX_VALUE_* */
  opmux_dtype dtype;        /* of a tensor or a number; else -1 */
  int64_t rank;             /* of a tensor; else 0 */
  const int64_t* sizes;     /* OPMUX_DYNAMIC_SIZE where one may differ from run to run */
  const opmux_value* value; /* NULL, unless the export fixed it */
} opmux_value_spec;

/* NULL past the last one. What they give lives as long as the program. */
OPMUX_EXPORT const opmux_value_spec* opmux_program_input(const opmux_program* program,
                                                         int64_t index);
OPMUX_EXPORT const opmux_value_spec* opmux_program_output(const opmux_program* program,
                                                          int64_t index);
/* NULL past the last input. The text lives as long as the program. */
OPMUX_EXPORT const char* opmux_program_input_name(const opmux_program* program, int64_t index);
OPMUX_EXPORT const opmux_error* opmux_program_run(const opmux_program* program,
                                                  const opmux_argument* inputs, int64_t count,
                                                  const opmux_results** outputs);
OPMUX_EXPORT void opmux_program_free(opmux_program* program);

#ifdef __cplusplus
}
#endif

#endif /* OPMUX_OPMUX_H */
