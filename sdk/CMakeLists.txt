add_library(opmux_sdk INTERFACE)
add_library(opmux::sdk ALIAS opmux_sdk)
target_include_directories(opmux_sdk INTERFACE include)
target_compile_features(opmux_sdk INTERFACE cxx_std_20)

install(DIRECTORY include/ DESTINATION include)
