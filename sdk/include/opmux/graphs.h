/* An extension for a backend that compiles graphs of ops. The rules at the top of abi.h hold here
 * too. */
#ifndef OPMUX_GRAPHS_H
#define OPMUX_GRAPHS_H

#include <opmux/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* EXPERIMENTAL, and outside the ABI's promise, until an accelerator's compiler has run on it. */
#define OPMUX_EXTENSION_GRAPHS "opmux.graphs.experimental.1"

/* One op in a graph. Its arguments are those that a kernel would get, with these differences.
 *
 * A tensor stands for a value, not for memory, and two tensors are the same value if they are the
 * same pointer. Each is contiguous and not empty, and one that broadcasts keeps its own shape. Only
 * a constant has `data`, which is in CPU memory whatever the device, and may be read in `supports`,
 * `compile`, `restore` and `run`. Views come as aten::view_copy, aten::permute_copy,
 * aten::slice_copy.Tensor and aten::expand_copy, and casts as aten::_to_copy. */
typedef struct opmux_node {
  const char* op;
  const opmux_value* args;
  int64_t arg_count;
  const opmux_tensor* const* outputs; /* an entry is NULL where nothing needs that result */
  int64_t output_count;
  opmux_dtype dtype; /* the dtype that the node was routed by */
  int32_t reserved;
} opmux_node;

/* A pure function from inputs to outputs. The host owns it, and keeps it until `release`. */
typedef struct opmux_graph {
  uint32_t struct_size;
  int32_t threads; /* how many `run` will be given */
  opmux_device device;
  const opmux_node* nodes; /* each comes after those whose results it reads */
  int64_t node_count;
  const opmux_tensor* const* inputs; /* constants are not among them */
  int64_t input_count;
  const opmux_tensor* const* outputs; /* results of nodes, each once; other nodes may read them */
  int64_t output_count;
} opmux_graph;

/* An op that the backend may support. It is routed as if the plugin had a kernel for it. */
typedef struct opmux_graph_op {
  const char* op;
  uint64_t dtypes; /* OPMUX_DTYPE_BIT of each routing dtype */
} opmux_graph_op;

/* Adds to the saved form of a compiled graph. */
typedef void (*opmux_write_fn)(void* sink, const void* bytes, int64_t count);

/* What a plugin's `find_extension` gives. Every function may run on several threads at once, and
 * gives its reasons with the host's `report`. */
typedef struct opmux_graph_api {
  uint32_t struct_size;
  uint32_t precision;  /* OPMUX_PRECISION_* */
  int32_t device_type; /* OPMUX_DEVICE_* */
  /* 0, or a priority in place of the plugin's, for one that takes graphs only if an option asks. */
  int32_t priority;
  const opmux_graph_op* ops;
  int64_t op_count;
  void* data;

  /* OPMUX_OK claims the node, and OPMUX_UNSUPPORTED leaves it. The node is borrowed. */
  opmux_status (*supports)(void* data, opmux_context* context, const opmux_node* node);

  /* Gets only nodes that it has claimed. Unless it succeeds, they go to the next candidate. */
  opmux_status (*compile)(void* data, opmux_context* context, const opmux_graph* graph,
                          void** compiled);

  /* A kernel whose `kernel_data` is the compiled graph, whose `args` are the graph's inputs, and
   * whose `outputs` are its outputs. They are contiguous, on the device, and no output shares
   * memory. It cannot decline. */
  opmux_kernel_fn run;

  /* No run of it is under way or queued. As `destroy`, it is not called in a forked child. */
  void (*release)(void* data, void* compiled);

  /* The rest may be NULL. */

  /* The shape, as a list of int64_t, that the compiler worked out for an output; or a size of -1.
   * The host refuses a graph whose outputs would not fit the memory that it gives them. */
  opmux_list (*output_shape)(void* data, const void* compiled, int64_t index);

  /* Returns 1 if `compiled` can also run `graph`, which is borrowed, and differs from the one that
   * was compiled only in its sizes. Otherwise each set of sizes is compiled. */
  int32_t (*fits)(void* data, const void* compiled, const opmux_graph* graph);

  /* For the cache on disk, all three or none. `restore` gets only what `save` wrote for an equal
   * graph, under the same `compatibility`, such as a compiler's version and a chip's name. */
  const char* compatibility;
  opmux_status (*save)(void* data, opmux_context* context, const void* compiled,
                       opmux_write_fn write, void* sink);
  opmux_status (*restore)(void* data, opmux_context* context, const opmux_graph* graph,
                          const void* bytes, int64_t count, void** compiled);
} opmux_graph_api;

#ifdef __cplusplus
}
#endif

#endif /* OPMUX_GRAPHS_H */
