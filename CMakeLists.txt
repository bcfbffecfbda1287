# Builds and installs libams with no Python: the libraries, the headers and the Fortran module.
#
#     cmake -B build -DCMAKE_INSTALL_PREFIX=PREFIX && cmake --build build && cmake --install build
#
# setup.py builds the Python package, with a libams that can also load an interpreter.
cmake_minimum_required(VERSION 3.16)

set(compiled "${CMAKE_CURRENT_LIST_DIR}/ams/compiled")
set(core "${CMAKE_CURRENT_LIST_DIR}/ams/core/csrc")

file(STRINGS "${compiled}/include/ams.h" version REGEX "^#define AMS_VERSION_")
string(REGEX MATCHALL "[0-9]+" version "${version}")
list(JOIN version . version)
project(AMS VERSION ${version} LANGUAGES C)

file(GLOB sources CONFIGURE_DEPENDS "${core}/*/*.c" "${compiled}/csrc/*.c" "${compiled}/csrc/standalone/*.c")
list(FILTER sources EXCLUDE REGEX "/csrc/python/[^/]*$")

add_library(objects OBJECT ${sources})
set_target_properties(objects PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)
target_include_directories(objects PRIVATE "${core}" "${compiled}/include" "${compiled}/csrc")
target_compile_definitions(objects PRIVATE _GNU_SOURCE=1)
# These are setup.py's flags. -ffast-math would break the gate, which relies on NaN.
target_compile_options(objects PRIVATE -O3 -fno-fast-math -ffp-contract=fast -fno-math-errno -fno-lto)

add_library(ams SHARED $<TARGET_OBJECTS:objects>)
set_target_properties(ams PROPERTIES SOVERSION 1 LINKER_LANGUAGE C)
target_link_libraries(ams PRIVATE m dl pthread)
target_link_options(ams PRIVATE LINKER:-z,nodelete) # its threads keep it from being unloaded

# The archive has one object whose inner symbols are local, so that none can clash with a program's.
add_custom_command(OUTPUT libams.a
  COMMAND "${CMAKE_LINKER}" -r -o ams.o $<TARGET_OBJECTS:objects>
  COMMAND "${CMAKE_OBJCOPY}" --localize-hidden ams.o
  COMMAND "${CMAKE_AR}" rcs libams.a ams.o
  DEPENDS objects $<TARGET_OBJECTS:objects>
  COMMAND_EXPAND_LISTS VERBATIM)

file(GLOB fortran CONFIGURE_DEPENDS "${compiled}/fortran/*")
add_custom_command(OUTPUT ams.f90
  COMMAND sh "${compiled}/fortran/generate.sh" ams.f90
  DEPENDS ${fortran} VERBATIM)
add_custom_target(generated ALL DEPENDS libams.a ams.f90)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(AMSConfigVersion.cmake COMPATIBILITY AnyNewerVersion)

install(TARGETS ams LIBRARY DESTINATION lib)
install(FILES "${PROJECT_BINARY_DIR}/libams.a" "${PROJECT_BINARY_DIR}/ams.f90" DESTINATION lib)
install(DIRECTORY "${compiled}/include/" DESTINATION include)
install(FILES "${compiled}/cmake/AMSConfig.cmake" "${PROJECT_BINARY_DIR}/AMSConfigVersion.cmake" DESTINATION cmake)
