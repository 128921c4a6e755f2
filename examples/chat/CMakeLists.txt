cmake_minimum_required(VERSION 3.25)
project(chat LANGUAGES CXX)

find_package(opmux REQUIRED)

add_executable(chat chat.cpp)
target_link_libraries(chat PRIVATE opmux::core)
