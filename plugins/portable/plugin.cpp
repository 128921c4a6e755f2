// Every op in plain C++: the reference for all other backends.
#include "portable.hpp"

OPMUX_PLUGIN("portable", OPMUX_VERSION, 0, opmux::portable::register_all)
