# With the environment's bin folder on the PATH: cmake -B build && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(ams_examples C CXX Fortran)

find_package(AMS REQUIRED)

add_executable(eos eos.c)
target_link_libraries(eos AMS::AMS m)

add_executable(chain chain.cpp)
target_link_libraries(chain AMS::AMS)

add_executable(emission emission.f90)
target_link_libraries(emission AMS::Fortran)
