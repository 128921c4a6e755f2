find_package(GTest CONFIG REQUIRED)
