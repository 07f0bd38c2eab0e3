# Written by python -m pipeline.export.
# Builds each folder of source/ as a Mitsuba plugin in plugins/, against the wheels that a Python has installed:
#
#   pip install mitsuba==@MITSUBA_VERSION@ nanobind==@NANOBIND_VERSION@
#   cmake -S . -B build -DPython_EXECUTABLE=/path/to/that/python
#   cmake --build build --config Release
cmake_minimum_required(VERSION 3.19)
project(neural_plugins CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
foreach(package mitsuba drjit nanobind)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import importlib.util as u; print(u.find_spec('${package}').origin)"
    OUTPUT_VARIABLE origin OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE has_failed ERROR_QUIET)
  if(has_failed)
    message(FATAL_ERROR "${Python_EXECUTABLE} has no ${package}. See the top of CMakeLists.txt for what to install.")
  endif()
  file(TO_CMAKE_PATH "${origin}" origin)
  get_filename_component(${package}_folder "${origin}" DIRECTORY)
endforeach()
if(MSVC)
  # The wheel has mitsuba.dll without its import library, so that is made from the list of what the DLL exports.
  set(mitsuba_library "${CMAKE_CURRENT_BINARY_DIR}/mitsuba.lib")
  execute_process(COMMAND "${CMAKE_LINKER}" /dump /exports "${mitsuba_folder}/mitsuba.dll"
    OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "\n +[0-9]+ +[0-9A-F]+ [0-9A-F]+ [^ \r\n]+" symbols "${listing}") # ordinal, hint, address, name
  list(TRANSFORM symbols REPLACE "^.* " "")
  list(JOIN symbols "\n" symbols)
  file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/mitsuba.def" "LIBRARY mitsuba.dll\nEXPORTS\n${symbols}\n")
  execute_process(COMMAND "${CMAKE_LINKER}" /lib /nologo /machine:x64 /def:mitsuba.def /out:mitsuba.lib
    WORKING_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}" COMMAND_ERROR_IS_FATAL ANY)
else()
  find_library(mitsuba_library mitsuba PATHS "${mitsuba_folder}" NO_DEFAULT_PATH REQUIRED)
endif()
find_library(core_library drjit-core PATHS "${drjit_folder}" NO_DEFAULT_PATH REQUIRED)
find_library(extra_library drjit-extra PATHS "${drjit_folder}" NO_DEFAULT_PATH REQUIRED)

# The layout of Mitsuba's vectors depends on the instruction set, so plugin.cpp must have that of the wheel.
if(MSVC)
  set(common_flags /bigobj /utf-8 /DLITTLE_ENDIAN /DNOMINMAX /D_USE_MATH_DEFINES)
  set(x86_flags /arch:AVX2)
else()
  set(common_flags -fno-strict-aliasing -fno-math-errno -fno-trapping-math)
  set(x86_flags -march=haswell)
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND common_flags ${x86_flags})
endif()

file(GLOB folders RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/source" source/*)
foreach(name ${folders})
  if(NOT EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/source/${name}/models.h")
    continue()
  endif()
  file(STRINGS "source/${name}/sources.txt" sources)
  list(TRANSFORM sources PREPEND "source/${name}/")
  add_library(plugin_${name} SHARED ${sources})
  target_compile_options(plugin_${name} PRIVATE ${common_flags})
  target_compile_definitions(plugin_${name} PRIVATE MI_ENABLE_LLVM MI_ENABLE_EMBREE MI_ENABLE_AUTODIFF
    $<IF:$<PLATFORM_ID:Darwin>,MI_ENABLE_METAL,MI_ENABLE_CUDA>)
  target_include_directories(plugin_${name} SYSTEM PRIVATE "${mitsuba_folder}/include" "${drjit_folder}/include"
    "${nanobind_folder}/include" "${nanobind_folder}/ext/robin_map/include")
  target_link_libraries(plugin_${name} PRIVATE "${mitsuba_library}" "${core_library}" "${extra_library}")
  # The empty expression keeps a generator from adding a folder for each configuration.
  set_target_properties(plugin_${name} PROPERTIES PREFIX "" OUTPUT_NAME ${name}
    LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}/plugins$<0:>"
    RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}/plugins$<0:>")
endforeach()
