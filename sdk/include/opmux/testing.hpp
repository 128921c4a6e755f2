// A GoogleTest kit for testing kernels through a runtime. Link opmux::testing. A plugin itself
// must not include it: it belongs to the plugin's tests.
#pragma once

#include <opmux/testing/factories.hpp>
#include <opmux/testing/matchers.hpp>
