/* The ABI's optional abilities. Each is a table that `find_extension` gives for its name. The
 * rules at the top of abi.h hold here too. */
#ifndef OPMUX_EXTENSIONS_H
#define OPMUX_EXTENSIONS_H

#include <opmux/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Prepared state: the host's -------------------------------------------------------------- */

#define OPMUX_EXTENSION_PREPARED "opmux.prepared.1"

/* What a kernel makes once from an argument that has OPMUX_TENSOR_CONSTANT, such as packed weights.
 * The host files it under the constant, its dtype, shape, strides and offset, the kernel, and
 * `key`, which must hold all else that the state depends on. The state must not change afterwards,
 * since calls on any thread share it. Both functions are only for a kernel. */
typedef struct opmux_prepared_api {
  uint32_t struct_size;
  uint32_t reserved;

  /* The state for the call's argument `index`, valid until the kernel returns, or NULL. */
  const void* (*find)(opmux_context* context, int64_t index, const int64_t* key, int64_t key_size);

  /* Returns 1 if the host took `state`, and 0 if it is still the kernel's. The host calls `release`
   * when the constant is gone: on any thread, and perhaps after the plugin's `destroy`. */
  int32_t (*keep)(opmux_context* context, int64_t index, const int64_t* key, int64_t key_size,
                  void* state, void (*release)(void* state));
} opmux_prepared_api;

/* ---- A plugin's own ops: the host's -----------------------------------------------------------
 */

#define OPMUX_EXTENSION_OPS "opmux.ops.1"

/* A pure function from tensors and other arguments to new, contiguous tensors. It is routed by the
 * dtype of its first argument, which is a tensor. Both functions get `data` as `kernel_data`. */
typedef struct opmux_op {
  uint32_t struct_size;
  uint32_t case_count;
  const char* schema; /* such as "acme::rms_norm(Tensor x, Tensor weight, float eps) -> Tensor" */
  uint64_t dtypes;    /* OPMUX_DTYPE_BIT of each routing dtype that it allows */
  const void* data;

  /* Checks the arguments, and calls `add_output` for each result; or fails, with a reason. Of a
   * tensor it may read only the dtype and the shape. It must take float64 in place of any float. */
  opmux_kernel_fn shapes;

  /* The rest is for the conformance suite, and may be zero. */

  /* A plain kernel for the CPU. Its tensors are contiguous; all that hold floats, outputs too, are
   * float64 or complex128, whatever the call's dtype. */
  opmux_kernel_fn reference;
  /* An element may be off by the sum of `ulps` units in its own last place, and `ulps_of_largest`
   * epsilons of the output's largest element, which suits terms that cancel. */
  double ulps;
  double ulps_of_largest;
  /* Arguments of valid calls, such as "T[4, 64], T[64], eps=1e-5". T is the dtype under test. */
  const char* const* cases;
} opmux_op;

typedef struct opmux_ops_api {
  uint32_t struct_size;
  uint32_t reserved;

  /* Only in `create`, before the op's kernels are added. The host copies `op`. It skips, and
   * reports, one that it cannot use. Several plugins may define an op, if they do so alike. */
  void (*define)(opmux_context* context, const opmux_op* op);

  /* Only in `shapes`. If it fails, it has reported why: return its status. */
  opmux_status (*add_output)(opmux_context* context, opmux_dtype dtype, const int64_t* sizes,
                             int32_t rank);
} opmux_ops_api;

/* ---- Devices: a plugin's --------------------------------------------------------------------- */

/* EXPERIMENTAL, and outside the ABI's promise, until the suite has passed on a GPU. */
#define OPMUX_EXTENSION_DEVICE "opmux.device.experimental.1"

/* One stream of one device. */
typedef struct opmux_stream {
  int32_t index; /* the device's */
  int32_t reserved;
  void* handle; /* from `create_stream`, or the application's own */
} opmux_stream;

/* A kind of device: its memory, copies and streams. The host does arithmetic on the device's
 * addresses, but never reads or writes there. Work on one stream runs in order, and may run after
 * the call that queued it has returned. Every function may run on any thread, gets `data`, and
 * gives the reason for a failure with the host's `report`. The host keeps the plugin's instance
 * until the last of its memory is released. */
typedef struct opmux_device_api {
  uint32_t struct_size;
  int32_t type;  /* DLPack's number for it */
  int32_t count; /* how many such devices there are, at least 1 */
  int32_t reserved;
  void* data;

  /* Memory aligned to 256 bytes. The host caches it. Sets NULL if the device has no more. */
  opmux_status (*allocate)(void* data, opmux_context* context, int32_t index, int64_t bytes,
                           void** memory);
  /* No queued work uses the memory any more. */
  opmux_status (*release)(void* data, opmux_context* context, int32_t index, void* memory);

  opmux_status (*create_stream)(void* data, opmux_context* context, int32_t index, void** handle);
  /* The stream is idle. */
  opmux_status (*destroy_stream)(void* data, opmux_context* context, opmux_stream stream);
  /* What is queued on `stream` from now on runs after all that is now queued on `earlier`. */
  opmux_status (*wait)(void* data, opmux_context* context, opmux_stream stream, void* earlier);
  /* Waits for the stream. Fails, once, if a kernel on it found bad data; the reason names the op.
   */
  opmux_status (*synchronize)(void* data, opmux_context* context, opmux_stream stream);

  /* Queues a copy from CPU memory, which may change as soon as this returns. */
  opmux_status (*upload)(void* data, opmux_context* context, opmux_stream stream, void* to,
                         const void* from, int64_t bytes);
  /* Queues a copy to CPU memory. The host synchronises next. */
  opmux_status (*download)(void* data, opmux_context* context, opmux_stream stream, void* to,
                           const void* from, int64_t bytes);
  /* Queues a copy within the device, with any strides, that broadcasts and casts. The tensors do
   * not overlap and are not empty. If it is unsupported, the host copies through its own memory. */
  opmux_status (*copy)(void* data, opmux_context* context, opmux_stream stream,
                       const opmux_tensor* to, const opmux_tensor* from);
} opmux_device_api;

#ifdef __cplusplus
}
#endif

#endif /* OPMUX_EXTENSIONS_H */
