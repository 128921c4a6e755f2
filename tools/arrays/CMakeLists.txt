add_library(opmux_arrays STATIC array_file.cpp npy.cpp safetensors.cpp)
target_include_directories(opmux_arrays PUBLIC ..)
target_link_libraries(opmux_arrays PUBLIC opmux_library PRIVATE nlohmann_json::nlohmann_json opmux_support)
