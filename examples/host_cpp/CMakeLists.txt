cmake_minimum_required(VERSION 3.21)
project(host_cpp CXX)

find_package(shapevm 1.0 REQUIRED)

add_executable(host_cpp main.cpp)
target_link_libraries(host_cpp PRIVATE shapevm::shapevm)
