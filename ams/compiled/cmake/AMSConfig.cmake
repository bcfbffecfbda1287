# Defines AMS::AMS for C and C++, and AMS::Fortran if the project has enabled Fortran. They are
# static if AMS_STATIC is set.

# This file lies in ROOT/cmake, both in the Python package and where CMake has installed it.
get_filename_component(_ams_root "${CMAKE_CURRENT_LIST_DIR}" DIRECTORY)

if(NOT EXISTS "${_ams_root}/lib/libams.so")
  set(AMS_FOUND FALSE)
  set(AMS_NOT_FOUND_MESSAGE "libams.so was not built; `ams config` says why")
  return()
endif()

if(NOT TARGET AMS::AMS)
  if(AMS_STATIC)
    add_library(AMS::AMS STATIC IMPORTED)
    set_target_properties(AMS::AMS PROPERTIES
      IMPORTED_LOCATION "${_ams_root}/lib/libams.a"
      INTERFACE_LINK_LIBRARIES "m;dl;pthread")
  else()
    add_library(AMS::AMS SHARED IMPORTED)
    set_target_properties(AMS::AMS PROPERTIES
      IMPORTED_LOCATION "${_ams_root}/lib/libams.so.1"
      IMPORTED_SONAME libams.so.1
      # CMake drops its own run path when the program is installed.
      INTERFACE_LINK_OPTIONS "LINKER:-rpath,${_ams_root}/lib")
  endif()
  set_target_properties(AMS::AMS PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${_ams_root}/include")
  if(CMAKE_CXX_COMPILER_LOADED)
    set_target_properties(AMS::AMS PROPERTIES INTERFACE_COMPILE_FEATURES cxx_std_17)
  endif()
endif()

# A module file suits only the compiler that wrote it, so the project's own compiles the source.
if(CMAKE_Fortran_COMPILER_LOADED AND NOT TARGET AMS::Fortran)
  add_library(ams_fortran STATIC EXCLUDE_FROM_ALL "${_ams_root}/lib/ams.f90")
  set_target_properties(ams_fortran PROPERTIES
    Fortran_MODULE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/ams_modules"
    POSITION_INDEPENDENT_CODE ON)
  target_include_directories(ams_fortran INTERFACE "${CMAKE_CURRENT_BINARY_DIR}/ams_modules")
  target_link_libraries(ams_fortran PUBLIC AMS::AMS)
  add_library(AMS::Fortran ALIAS ams_fortran)
endif()
