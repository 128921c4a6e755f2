// The layout of ABI version 1, on 64-bit Linux. No line here may change; new fields get new lines.
// A struct that grows also needs its readers to accept the older struct_size.
#include <opmux/extensions.h>
#include <opmux/opmux.h>

#include <cstddef>

#define AT(type, field, offset) static_assert(offsetof(type, field) == (offset))

static_assert(OPMUX_ABI_MAJOR == 1);

static_assert(sizeof(opmux_device) == 8);
AT(opmux_device, type, 0);
AT(opmux_device, index, 4);

static_assert(sizeof(opmux_tensor) == 56);
AT(opmux_tensor, data, 0);
AT(opmux_tensor, sizes, 8);
AT(opmux_tensor, strides, 16);
AT(opmux_tensor, numel, 24);
AT(opmux_tensor, rank, 32);
AT(opmux_tensor, dtype, 36);
AT(opmux_tensor, device, 40);
AT(opmux_tensor, flags, 48);

static_assert(sizeof(opmux_list) == 16);
AT(opmux_list, items, 0);
AT(opmux_list, size, 8);

static_assert(sizeof(opmux_value) == 24);
AT(opmux_value, kind, 0);
AT(opmux_value, as, 8);

static_assert(sizeof(opmux_option) == 16);
AT(opmux_option, key, 0);
AT(opmux_option, value, 8);

static_assert(sizeof(opmux_argument) == 32);
AT(opmux_argument, name, 0);
AT(opmux_argument, value, 8);

static_assert(sizeof(opmux_call) >= 112);
AT(opmux_call, struct_size, 0);
AT(opmux_call, flags, 4);
AT(opmux_call, host, 8);
AT(opmux_call, context, 16);
AT(opmux_call, instance, 24);
AT(opmux_call, kernel_data, 32);
AT(opmux_call, args, 40);
AT(opmux_call, arg_count, 48);
AT(opmux_call, outputs, 56);
AT(opmux_call, output_count, 64);
AT(opmux_call, dtype, 72);
AT(opmux_call, threads, 76);
AT(opmux_call, device, 80);
AT(opmux_call, stream, 88);
AT(opmux_call, seed, 96);
AT(opmux_call, offset, 104);

static_assert(sizeof(opmux_kernel) >= 48);
AT(opmux_kernel, struct_size, 0);
AT(opmux_kernel, takes, 4);
AT(opmux_kernel, op, 8);
AT(opmux_kernel, dtypes, 16);
AT(opmux_kernel, run, 24);
AT(opmux_kernel, data, 32);
AT(opmux_kernel, device_type, 40);

static_assert(sizeof(opmux_host) >= 72);
AT(opmux_host, struct_size, 0);
AT(opmux_host, abi_major, 4);
AT(opmux_host, abi_minor, 6);
AT(opmux_host, find_extension, 8);
AT(opmux_host, report, 16);
AT(opmux_host, log, 24);
AT(opmux_host, add_kernel, 32);
AT(opmux_host, parallel_for, 40);
AT(opmux_host, scratch, 48);
AT(opmux_host, size_output, 56);
AT(opmux_host, convert, 64);

static_assert(sizeof(opmux_plugin) >= 56);
AT(opmux_plugin, struct_size, 0);
AT(opmux_plugin, abi_major, 4);
AT(opmux_plugin, abi_minor, 6);
AT(opmux_plugin, name, 8);
AT(opmux_plugin, version, 16);
AT(opmux_plugin, priority, 24);
AT(opmux_plugin, create, 32);
AT(opmux_plugin, destroy, 40);
AT(opmux_plugin, find_extension, 48);

static_assert(sizeof(opmux_prepared_api) >= 24);
AT(opmux_prepared_api, struct_size, 0);
AT(opmux_prepared_api, find, 8);
AT(opmux_prepared_api, keep, 16);

static_assert(sizeof(opmux_op) >= 72);
AT(opmux_op, struct_size, 0);
AT(opmux_op, case_count, 4);
AT(opmux_op, schema, 8);
AT(opmux_op, dtypes, 16);
AT(opmux_op, data, 24);
AT(opmux_op, shapes, 32);
AT(opmux_op, reference, 40);
AT(opmux_op, ulps, 48);
AT(opmux_op, ulps_of_largest, 56);
AT(opmux_op, cases, 64);

static_assert(sizeof(opmux_ops_api) >= 24);
AT(opmux_ops_api, struct_size, 0);
AT(opmux_ops_api, define, 8);
AT(opmux_ops_api, add_output, 16);

static_assert(sizeof(opmux_options) >= 40);
AT(opmux_options, struct_size, 0);
AT(opmux_options, threads, 4);
AT(opmux_options, config, 8);
AT(opmux_options, load, 16);
AT(opmux_options, backends, 24);
AT(opmux_options, seed, 32);

static_assert(sizeof(opmux_error) >= 16);
AT(opmux_error, kind, 0);
AT(opmux_error, message, 8);

static_assert(sizeof(opmux_results) >= 16);
AT(opmux_results, count, 0);
AT(opmux_results, values, 8);

static_assert(sizeof(opmux_load_options) >= 48);
AT(opmux_load_options, struct_size, 0);
AT(opmux_load_options, flags, 4);
AT(opmux_load_options, file, 8);
AT(opmux_load_options, data, 16);
AT(opmux_load_options, size, 24);
AT(opmux_load_options, device, 32);
AT(opmux_load_options, name, 40);

static_assert(sizeof(opmux_programs) >= 24);
AT(opmux_programs, count, 0);
AT(opmux_programs, names, 8);
AT(opmux_programs, programs, 16);

static_assert(sizeof(opmux_value_spec) >= 40);
AT(opmux_value_spec, name, 0);
AT(opmux_value_spec, kind, 8);
AT(opmux_value_spec, dtype, 12);
AT(opmux_value_spec, rank, 16);
AT(opmux_value_spec, sizes, 24);
AT(opmux_value_spec, value, 32);
