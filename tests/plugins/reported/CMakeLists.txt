add_library(test_reported_faults OBJECT attention.cpp convolution.cpp elementwise.cpp indexing.cpp
  normalization.cpp pooling.cpp products.cpp random.cpp reductions.cpp reported.cpp sorting.cpp
  second_attention.cpp second_elementwise.cpp second_images.cpp second_indexing.cpp
  second_products.cpp second_statistics.cpp third_elements.cpp third_layers.cpp third_rows.cpp)
target_link_libraries(test_reported_faults PRIVATE opmux::sdk)
# The faults round where their source says that they do.
target_compile_options(test_reported_faults PRIVATE -ffp-contract=off)
set_target_properties(test_reported_faults PROPERTIES POSITION_INDEPENDENT_CODE ON)

# The first set is in 1 to 4, the second in 5 to 9, and the third in the others.
foreach(number RANGE 1 12)
  add_test_plugin(reported${number} plugin.cpp NUMBER=${number} NAME="reported${number}"
    OPMUX_PORTABLE_FILE="$<TARGET_FILE:opmux_portable>")
  target_link_libraries(test_reported${number} PRIVATE test_reported_faults ${CMAKE_DL_LIBS})
endforeach()
