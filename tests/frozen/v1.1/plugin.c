/* A plugin on what ABI 1.1 added: the 8-bit floats, a precision profile, and the host's threads. */
#include <opmux/host_threads.h>
#include <string.h>

static opmux_status cast(const opmux_call* call) {
  const opmux_tensor* x = call->args[0].as.tensor;
  const opmux_tensor* out = call->outputs[0];
  call->host->convert(out->data, out->dtype, 1, x->data, x->dtype, 1, x->numel);
  return OPMUX_OK;
}

/* It flushes subnormals to zero, so it passes the suite only if its profile is understood. */
static opmux_status negate(const opmux_call* call) {
  const float* x = call->args[0].as.tensor->data;
  float* out = call->outputs[0]->data;
  for (int64_t i = 0; i < call->outputs[0]->numel; ++i) {
    out[i] = x[i] > -0x1p-126F && x[i] < 0x1p-126F ? x[i] * -0.0F : -x[i];
  }
  return OPMUX_OK;
}

static opmux_status create(const opmux_host* host, opmux_context* context,
                           const opmux_option* options, int64_t option_count, void** instance) {
  const uint64_t narrow = OPMUX_DTYPE_BIT(OPMUX_FLOAT8_E4M3FN) | OPMUX_DTYPE_BIT(OPMUX_FLOAT8_E5M2);
  const opmux_kernel kernels[] = {
      {sizeof(opmux_kernel), OPMUX_TAKES_MIXED_DTYPES, "aten::_to_copy", narrow, cast, NULL,
       OPMUX_DEVICE_CPU, 0},
      {sizeof(opmux_kernel), OPMUX_PRECISION_FTZ, "aten::neg", OPMUX_DTYPE_BIT(OPMUX_FLOAT32),
       negate, NULL, OPMUX_DEVICE_CPU, 0}};
  (void)options, (void)option_count, (void)instance;
  if (host->abi_minor < 1) return host->report(context, OPMUX_UNSUPPORTED, "it needs ABI 1.1");
  host->add_kernel(context, &kernels[0]);
  host->add_kernel(context, &kernels[1]);
  return OPMUX_OK;
}

static const void* find_extension(void* instance, const char* name) {
  static const opmux_host_threads threads = {sizeof(threads), 0};
  (void)instance;
  return strcmp(name, OPMUX_EXTENSION_HOST_THREADS) == 0 ? &threads : NULL;
}

const opmux_plugin* opmux_plugin_entry(const opmux_host* host) {
  static const opmux_plugin plugin = {sizeof(plugin),
                                      OPMUX_ABI_MAJOR,
                                      OPMUX_ABI_MINOR,
                                      "frozen",
                                      "1.1",
                                      OPMUX_DEFAULT_PRIORITY,
                                      0,
                                      create,
                                      NULL,
                                      find_extension};
  (void)host;
  return &plugin;
}
