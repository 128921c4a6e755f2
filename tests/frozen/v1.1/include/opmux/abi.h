/* The plugin ABI: all that a host and a plugin know of each other.
 *
 * Major versions must match, and the lower minor version applies. A struct that starts with
 * `struct_size` may grow at its end: read no field past that size. The other structs never change.
 * No exception crosses this boundary, and whoever allocates, frees. Text is UTF-8 and ends in NUL.
 */
#ifndef OPMUX_ABI_H
#define OPMUX_ABI_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OPMUX_ABI_MAJOR 1
#define OPMUX_ABI_MINOR 1

#define OPMUX_EXPORT __attribute__((visibility("default")))

/* ---- Data ---------------------------------------------------------------------------------- */

typedef int32_t opmux_dtype;
enum {
  OPMUX_BOOL = 0, /* one byte, 0 or 1 */
  OPMUX_UINT8 = 1,
  OPMUX_INT8 = 2,
  OPMUX_INT16 = 3,
  OPMUX_INT32 = 4,
  OPMUX_INT64 = 5,
  OPMUX_FLOAT16 = 6,
  OPMUX_BFLOAT16 = 7,
  OPMUX_FLOAT32 = 8,
  OPMUX_FLOAT64 = 9,
  OPMUX_COMPLEX64 = 10,
  OPMUX_COMPLEX128 = 11,
  /* From ABI 1.1. A kernel is handed a tensor of one of these, as an input or as an output, only if
   * that dtype is among the `dtypes` of its registration. */
  OPMUX_FLOAT8_E4M3FN = 12,
  OPMUX_FLOAT8_E5M2 = 13
};

/* A set of dtypes is the OR of these bits. */
#define OPMUX_DTYPE_BIT(dtype) (UINT64_C(1) << (dtype))

/* Device types have DLPack's numbers. EXT is for a device that has none of its own. */
enum { OPMUX_DEVICE_CPU = 1, OPMUX_DEVICE_CUDA = 2, OPMUX_DEVICE_EXT = 12 };

typedef struct opmux_device {
  int32_t type;
  int32_t index;
} opmux_device;

enum { OPMUX_MAX_RANK = 64 };

enum {
  /* Row-major without gaps: element i is at data[i], whatever the strides of size-1 dims say. */
  OPMUX_TENSOR_CONTIGUOUS = 1 << 0,
  /* Its elements never change, so state may be prepared from them: see extensions.h. */
  OPMUX_TENSOR_CONSTANT = 1 << 1
};

/* A strided view, borrowed for one call. Unless the view is empty, `data` is aligned to its dtype,
 * and no further. */
typedef struct opmux_tensor {
  void* data;
  const int64_t* sizes;
  const int64_t* strides; /* in elements, never negative */
  int64_t numel;          /* the product of the sizes */
  int32_t rank;
  opmux_dtype dtype;
  opmux_device device;
  uint64_t flags; /* OPMUX_TENSOR_*; ignore the bits that you do not know */
} opmux_tensor;

enum {
  OPMUX_VALUE_NONE = 0,
  OPMUX_VALUE_BOOL = 1,        /* integer */
  OPMUX_VALUE_INT = 2,         /* integer */
  OPMUX_VALUE_FLOAT = 3,       /* real */
  OPMUX_VALUE_COMPLEX = 4,     /* parts */
  OPMUX_VALUE_TENSOR = 5,      /* tensor */
  OPMUX_VALUE_INT_LIST = 6,    /* list of int64_t; lists of bools too */
  OPMUX_VALUE_FLOAT_LIST = 7,  /* list of double */
  OPMUX_VALUE_TENSOR_LIST = 8, /* list of const opmux_tensor*; NULL stands for None */
  OPMUX_VALUE_STRING = 9,      /* list of char, with no NUL at its end */
  OPMUX_VALUE_DTYPE = 10,      /* integer */
  OPMUX_VALUE_DEVICE = 11      /* device */
};

typedef struct opmux_list {
  const void* items;
  int64_t size;
} opmux_list;

/* One argument of an op, borrowed for one call. */
typedef struct opmux_value {
  int64_t kind; /* OPMUX_VALUE_* */
  union {
    int64_t integer;
    double real;
    double parts[2];
    const opmux_tensor* tensor;
    opmux_list list;
    opmux_device device;
  } as;
} opmux_value;

/* ---- Calls --------------------------------------------------------------------------------- */

typedef int32_t opmux_status;
enum {
  OPMUX_OK = 0,
  /* The caller gets an error, and no other plugin is tried. */
  OPMUX_FAILED = 1,
  /* Two ways to decline, before anything is written. The next candidate gets the call. */
  OPMUX_UNSUPPORTED = 2,
  OPMUX_SLOWER = 3 /* only with OPMUX_CALL_MAY_DECLINE_SLOWER */
};

/* The host's state for one callback into the plugin. It is valid until that callback returns. */
typedef struct opmux_context opmux_context;
typedef struct opmux_host opmux_host;

enum { OPMUX_CALL_MAY_DECLINE_SLOWER = 1 << 0 };

/* One call of an op. The host has checked and normalised the arguments, and sized the outputs. It
 * answers calls whose outputs are all empty itself; an input may still be empty. */
typedef struct opmux_call {
  uint32_t struct_size;
  uint32_t flags; /* OPMUX_CALL_* */
  const opmux_host* host;
  opmux_context* context;
  void* instance;          /* what `create` made */
  const void* kernel_data; /* what the kernel was registered with */
  const opmux_value* args; /* all of the schema's, in order, defaults filled in */
  int64_t arg_count;
  /* An entry is NULL where the caller wants no such output, and where the output's shape depends
   * on the data: see `size_output`. */
  const opmux_tensor* const* outputs;
  int64_t output_count;
  opmux_dtype dtype; /* the dtype that the call was routed by */
  int32_t threads;   /* how many threads the kernel may use, at least 1 */
  opmux_device device;
  void* stream; /* NULL on the CPU */
  /* For random ops: Philox's key, and the upper half of its counter. No two calls share both. */
  uint64_t seed;
  uint64_t offset;
} opmux_call;

/* May run on many threads at once, with the same instance. */
typedef opmux_status (*opmux_kernel_fn)(const opmux_call* call);

/* What a kernel takes. The host copies or casts for one that takes less. */
enum {
  /* Tensors have any strides, and inputs that broadcast keep their own shape. Without this, every
   * tensor is contiguous, and inputs that broadcast have been expanded to the output's shape. */
  OPMUX_TAKES_STRIDES = 1 << 0,
  /* An operand that the op promotes, or a result that it casts, may keep a dtype other than the
   * call's. The kernel converts it to or from the type that it computes in (float32 for 16-bit
   * floats). Without this, they all have the dtype that the op's definition gives them. */
  OPMUX_TAKES_MIXED_DTYPES = 1 << 1,
  /* An output may be the very same elements as an input. Without this, it shares no memory. */
  OPMUX_TAKES_ALIASING = 1 << 2,
  /* On a device: a number that stands for a tensor may come as a 0-dim tensor in CPU memory, to be
   * read before the kernel returns. Without this, every tensor is on the call's device. */
  OPMUX_TAKES_HOST_NUMBERS = 1 << 3,
  /* A composite that has this op as a main part may run whole on a plugin of lower rank. Without
   * this, it runs in parts, so that this kernel gets its work. */
  OPMUX_YIELDS_TO_FUSIONS = 1 << 4
};

/* From ABI 1.1: precision profiles, the known ways in which a kernel is less exact than PyTorch's.
 * Each widens only the bounds that it concerns. A config may leave such kernels out. */
enum {
  /* The float32 operands of products are rounded or cut to 10 bits after the point. */
  OPMUX_PRECISION_TF32 = 1 << 16,
  /* Subnormal inputs, intermediates and results may count as 0. */
  OPMUX_PRECISION_FTZ = 1 << 17,
  /* A convolution's error is relative to a tile of outputs, and a NaN may spread over the tile. */
  OPMUX_PRECISION_WINOGRAD = 1 << 18,
  /* Math functions and division have the error of a GPU's intrinsics. */
  OPMUX_PRECISION_FAST_MATH = 1 << 19
};

typedef struct opmux_kernel {
  uint32_t struct_size;
  uint32_t takes;  /* OPMUX_TAKES_*, OPMUX_YIELDS_TO_FUSIONS and OPMUX_PRECISION_* */
  const char* op;  /* such as "aten::add.Tensor"; serves its out, in-place and Scalar forms too */
  uint64_t dtypes; /* OPMUX_DTYPE_BIT of each routing dtype */
  opmux_kernel_fn run;
  const void* data;    /* the plugin's; must live as long as the instance */
  int32_t device_type; /* OPMUX_DEVICE_* */
  int32_t reserved;    /* 0 */
} opmux_kernel;

/* ---- The host ------------------------------------------------------------------------------ */

enum { OPMUX_LOG_DEBUG = 1, OPMUX_LOG_INFO = 2, OPMUX_LOG_WARNING = 3, OPMUX_LOG_ERROR = 4 };

typedef void (*opmux_range_fn)(void* data, int64_t begin, int64_t end);

/* The table lives as long as the process. The host copies every text that it is given. A function
 * that takes a context is called on the thread that got the context, unless it says otherwise. */
struct opmux_host {
  uint32_t struct_size;
  uint16_t abi_major;
  uint16_t abi_minor;

  /* An optional ability, by a name that ends in its version; NULL if unknown. Any thread. */
  const void* (*find_extension)(const char* name);

  /* Gives the reason for a failure or a decline. Returns `status`, for the caller to return. */
  opmux_status (*report)(opmux_context* context, opmux_status status, const char* reason);

  /* Any thread. */
  void (*log)(opmux_context* context, int32_t level, const char* text);

  /* Only in `create`. The host copies `kernel`. It skips, and reports, an op it does not know. */
  void (*add_kernel)(opmux_context* context, const opmux_kernel* kernel);

  /* Only in a kernel. Runs `body` on disjoint ranges that cover [0, count), on the call's threads,
   * and returns when all are done. A thread is used only if it gets `grain` items or more. */
  void (*parallel_for)(opmux_context* context, int64_t count, int64_t grain, opmux_range_fn body,
                       void* data);

  /* Only in a kernel, on any of its threads. Uninitialised memory on the call's device, aligned
   * to 64 bytes, which the host takes back after the kernel's work. NULL if there is none. */
  void* (*scratch)(opmux_context* context, int64_t bytes);

  /* Only in a kernel, once for each output whose shape depends on the data. Returns the output,
   * contiguous and the host's, or NULL with the reason reported: then return OPMUX_FAILED. */
  const opmux_tensor* (*size_output)(opmux_context* context, int64_t index, const int64_t* sizes,
                                     int32_t rank);

  /* Casts `count` elements in CPU memory as PyTorch does. Strides are in elements. Any thread. */
  void (*convert)(void* to, opmux_dtype to_dtype, int64_t to_stride, const void* from,
                  opmux_dtype from_dtype, int64_t from_stride, int64_t count);
};

/* ---- The plugin ---------------------------------------------------------------------------- */

/* One entry of the plugin's `options` table in the config. Numbers and booleans come as text. */
typedef struct opmux_option {
  const char* key;
  const char* value;
} opmux_option;

enum { OPMUX_DEFAULT_PRIORITY = 1000 };

/* The plugin's own; must live as long as the process. */
typedef struct opmux_plugin {
  uint32_t struct_size;
  uint16_t abi_major;
  uint16_t abi_minor;
  const char* name;    /* 1 to 64 letters, digits, '_' and '-' */
  const char* version; /* free text; may be NULL */
  int32_t priority; /* the highest gets the call; OPMUX_DEFAULT_PRIORITY unless you know better */
  int32_t reserved; /* 0 */

  /* Makes one runtime's instance, and registers its kernels with `add_kernel`. The options are
   * borrowed. Return OPMUX_UNSUPPORTED, with a reason, where the plugin cannot work on this
   * machine. May run on several threads at once, for different runtimes. */
  opmux_status (*create)(const opmux_host* host, opmux_context* context,
                         const opmux_option* options, int64_t option_count, void** instance);

  /* Called once for each `create` that succeeded, when no kernel is running, and in the process
   * that made the instance, not in a forked child. May be NULL. */
  void (*destroy)(void* instance);

  /* As the host's `find_extension`, for one instance. May be NULL. */
  const void* (*find_extension)(void* instance, const char* name);
} opmux_plugin;

/* The one symbol that a plugin exports. Any thread, any number of times. It must be cheap: leave
 * all work to `create`. The first three fields of both structs are the same in every version. */
OPMUX_EXPORT const opmux_plugin* opmux_plugin_entry(const opmux_host* host);

#ifdef __cplusplus
}
#endif

#endif /* OPMUX_ABI_H */
