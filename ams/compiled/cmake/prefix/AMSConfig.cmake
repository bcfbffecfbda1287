# Installed as PREFIX/share/cmake/AMS, where CMake looks when PREFIX/bin is on the PATH.
# Only the `ams` command knows where the package itself lies.

execute_process(
  COMMAND "${CMAKE_CURRENT_LIST_DIR}/../../../bin/ams" config --cmake-dir
  RESULT_VARIABLE _ams_failed
  OUTPUT_VARIABLE _ams_dir
  ERROR_VARIABLE _ams_problem
  OUTPUT_STRIP_TRAILING_WHITESPACE)

if(_ams_failed)
  set(AMS_FOUND FALSE)
  set(AMS_NOT_FOUND_MESSAGE "`ams config` failed (${_ams_failed}): ${_ams_problem}")
else()
  include("${_ams_dir}/AMSConfig.cmake")
endif()
