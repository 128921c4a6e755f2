/* A plugin on the version 1 headers that claims casts in every dtype, even those yet to come. */
#include <opmux/abi.h>
#include <stdlib.h>

static opmux_status cast(const opmux_call* call) {
  const opmux_tensor* x = call->args[0].as.tensor;
  const opmux_tensor* out = call->outputs[0];
  if (x->dtype > OPMUX_COMPLEX128 || out->dtype > OPMUX_COMPLEX128) abort();
  call->host->convert(out->data, out->dtype, 1, x->data, x->dtype, 1, x->numel);
  return OPMUX_OK;
}

static opmux_status create(const opmux_host* host, opmux_context* context,
                           const opmux_option* options, int64_t option_count, void** instance) {
  const opmux_kernel kernel = {sizeof(kernel),
                               OPMUX_TAKES_MIXED_DTYPES,
                               "aten::_to_copy",
                               ~0ULL,
                               cast,
                               NULL,
                               OPMUX_DEVICE_CPU,
                               0};
  (void)options, (void)option_count, (void)instance;
  host->add_kernel(context, &kernel);
  return OPMUX_OK;
}

const opmux_plugin* opmux_plugin_entry(const opmux_host* host) {
  static const opmux_plugin plugin = {
      sizeof(plugin), OPMUX_ABI_MAJOR, OPMUX_ABI_MINOR, "casts", "1", 1000, 0, create, NULL, NULL};
  (void)host;
  return &plugin;
}
