// The opmux command, in a process without Python.
#include "entry.hpp"

int main(int argc, char** argv) { return opmux_command(argc, argv, nullptr); }
