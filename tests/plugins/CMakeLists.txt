# Plugins for the tests only, in a folder that nothing searches.
add_custom_target(opmux_test_plugins)

function(add_test_plugin name source)
  opmux_add_plugin(test_${name} ${source})
  target_compile_definitions(test_${name} PRIVATE ${ARGN})
  set_target_properties(test_${name} PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-plugins)
  add_dependencies(opmux_test_plugins test_${name})
endfunction()

add_test_plugin(scripted scripted.cpp)
add_test_plugin(own_ops own_ops.cpp)
add_test_plugin(acme ${PROJECT_SOURCE_DIR}/examples/own_op/plugin.cpp)
add_test_plugin(naive naive.c NAME="naive")
add_test_plugin(naive_twin naive.c NAME="naive")
add_test_plugin(aardvark naive.c NAME="aardvark")
add_test_plugin(next_major naive.c NAME="next_major" MAJOR=2)
add_test_plugin(next_minor naive.c NAME="next_minor" MINOR=7)
add_test_plugin(no_entry naive.c NAME="no_entry" opmux_plugin_entry=another_name)
add_test_plugin(unresolved naive.c NAME="unresolved" UNRESOLVED)
add_test_plugin(bad_name naive.c NAME="<b>")
add_test_plugin(dies_on_open naive.c NAME="dies_on_open" DIES_ON_OPEN)
add_test_plugin(late late/late.cpp OPMUX_PORTABLE_FILE="$<TARGET_FILE:opmux_portable>")
target_link_libraries(test_late PRIVATE ${CMAKE_DL_LIBS})
add_test_plugin(guest late/guest.cpp)
add_test_plugin(fuser late/fuser.cpp NAME="fuser" OPMUX_PORTABLE_FILE="$<TARGET_FILE:opmux_portable>")
target_link_libraries(test_fuser PRIVATE ${CMAKE_DL_LIBS})

# Other tests build these as users would. Here they are only for the linter.
add_library(opmux_examples OBJECT EXCLUDE_FROM_ALL ../../examples/host/host.c ../../examples/host/host.cpp
  ../../examples/plugin_in_c/plugin.c ../../tools/cli/new_plugin/kernels/plugin.cpp
  ../../tools/cli/new_plugin/graph/plugin.cpp ../../tools/cli/new_plugin/plugin_test.cpp)
target_link_libraries(opmux_examples PRIVATE opmux::testing)
target_compile_definitions(opmux_examples PRIVATE PLUGIN_FILE="")

if(NOT OPMUX_SANITIZE)
  add_test_plugin(faulty "faulty/behaviour.cpp;faulty/memory.cpp;faulty/values.cpp")
  add_test_plugin(reordered reordered.cpp)
  add_test_plugin(own_openmp own_openmp.cpp)
  target_link_libraries(test_own_openmp PRIVATE OpenMP::OpenMP_CXX)
  add_test_plugin(vendor "vendor/plugin.cpp;vendor/products.cpp;vendor/random.cpp;vendor/winograd.cpp")
  add_test_plugin(at_scale at_scale.cpp)
  add_test_plugin(culprits culprits.cpp)
  add_test_plugin(rare_faults rare_faults.cpp OPMUX_PORTABLE_FILE="$<TARGET_FILE:opmux_portable>")
  target_link_libraries(test_rare_faults PRIVATE ${CMAKE_DL_LIBS})
  add_subdirectory(reported)
  add_subdirectory(simulated_cuda)
  # Not a plugin, but a library for LD_PRELOAD.
  add_library(test_miscompile MODULE miscompile.cpp)
  target_link_libraries(test_miscompile PRIVATE opmux::core ${CMAKE_DL_LIBS})
  set_target_properties(test_miscompile PROPERTIES
    PREFIX "" OUTPUT_NAME miscompile LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-libraries)
  add_dependencies(opmux_test_plugins test_miscompile)
endif()
