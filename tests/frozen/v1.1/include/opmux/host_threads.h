/* An extension by which a plugin says that it has no threads of its own. The rules at the top of
 * abi.h hold here too. */
#ifndef OPMUX_HOST_THREADS_H
#define OPMUX_HOST_THREADS_H

#include <opmux/abi.h>

#define OPMUX_EXTENSION_HOST_THREADS "opmux.host_threads.1"

/* A plugin that gives this from its `find_extension` shares work only through the host's
 * `parallel_for`: neither it nor a library that it calls uses OpenMP or a thread pool. During a
 * model's run, the host then keeps its threads ready from one of these kernels to the next. */
typedef struct opmux_host_threads {
  uint32_t struct_size;
  uint32_t reserved; /* 0 */
} opmux_host_threads;

#endif /* OPMUX_HOST_THREADS_H */
