/* An extension by which a device records a stream's work as a graph, and replays it in one launch.
 * The rules at the top of abi.h hold here too. */
#ifndef OPMUX_DEVICE_CAPTURE_H
#define OPMUX_DEVICE_CAPTURE_H

#include <opmux/extensions.h>

#ifdef __cplusplus
extern "C" {
#endif

/* EXPERIMENTAL, as OPMUX_EXTENSION_DEVICE is, which the plugin must give too. */
#define OPMUX_EXTENSION_DEVICE_CAPTURE "opmux.device_capture.experimental.1"

/* While a stream is being captured, what is queued on it does not run, but joins a graph, with the
 * addresses and the numbers that it has then. The host captures the device's `copy` and this
 * plugin's own kernels, never another plugin's, and no kernel that draws random numbers.
 *
 * Such a kernel must queue all of its work on the call's stream, and use no memory but its tensors,
 * its scratch, its prepared state and what lasts as long as the instance. One that cannot, say
 * because it waits for the stream, must fail or decline, or make `end` fail. The host then launches
 * the kernels one by one.
 *
 * The host does not synchronise, upload or download on a stream that is being captured. It does
 * allocate, and use other streams, meanwhile. Every function may run on any thread, gets `data`,
 * and gives the reason for a failure with the host's `report`. */
typedef struct opmux_capture_api {
  uint32_t struct_size;
  uint32_t reserved;
  void* data;

  /* The stream is fresh from `create_stream`, and only this thread uses it. */
  opmux_status (*begin)(void* data, opmux_context* context, opmux_stream stream);
  /* Comes on the thread that began. It ends the capture even if it fails. */
  opmux_status (*end)(void* data, opmux_context* context, opmux_stream stream, void** graph);
  /* Queues the graph's work on any stream of its device. Bad data is reported as for a kernel. */
  opmux_status (*replay)(void* data, opmux_context* context, opmux_stream stream, void* graph);
  /* A replay may still be queued, and must run all the same. */
  opmux_status (*release)(void* data, opmux_context* context, int32_t index, void* graph);

  /* Sets 0 unless the stream, which may be the application's, is being captured. Otherwise it sets
   * a number below 2^63 that no other capture in this process has had. It is called often. */
  opmux_status (*capture_id)(void* data, opmux_context* context, opmux_stream stream, uint64_t* id);
} opmux_capture_api;

#ifdef __cplusplus
}
#endif

#endif /* OPMUX_DEVICE_CAPTURE_H */
