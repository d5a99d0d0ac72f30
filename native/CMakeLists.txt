# The virtual driver. It installs as:
#
#   vramlab/virtual/lib/libvramlab_core.so   all the state and rules
#                       include/vramlab.h
#                       cuda/                libcuda, libnvidia-ml, libcudart, libnccl, bin/nvidia-smi
#                       rocm/lib/            libamdhip64, libamd_smi
#                       hsa/                 libhsa-runtime64, for AMD's own libamdhip64
#                       stand-ins/           librocfft, libroctracer64
#                       wsl/                 what makes the host look like WSL
#
# The build tree has the same layout under lib/.
cmake_minimum_required(VERSION 3.20)
project(vramlab NONE)

option(VRAMLAB_WERROR "Treat compiler warnings as errors" OFF)
option(VRAMLAB_TESTS "Build the native tests" OFF)
set(VRAMLAB_SANITIZE "" CACHE STRING "Build the tests under address,undefined or thread")

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER OR NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(WARNING "Installing without virtual GPUs: building them needs Linux and a C++17 "
    "compiler. The manylinux wheel has them ready built.")
  install(CODE "")  # so that there is an install step, which does nothing
  return()
endif()
enable_language(CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O1")  # every pip install pays for the build, and copies dominate use
add_compile_options(-Wall -Wextra $<$<BOOL:${VRAMLAB_WERROR}>:-Werror>)
add_compile_options(-fno-optimize-sibling-calls)  # --check names a refused call by its frame
add_link_options(LINKER:--as-needed LINKER:-z,nodelete)
link_libraries(-pthread ${CMAKE_DL_LIBS})  # libraries of their own before glibc 2.34
if(VRAMLAB_SANITIZE)
  add_compile_options(-fsanitize=${VRAMLAB_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${VRAMLAB_SANITIZE})
endif()

set(VRAMLAB_INSTALL_DIR vramlab/virtual/lib)

# Put a library in a folder, under exactly this name. Wheels cannot hold the usual symlinks.
function(vramlab_place target folder file_name)
  file(RELATIVE_PATH to_core "/lib/${folder}" "/lib")
  set_target_properties(${target} PROPERTIES
    PREFIX "" SUFFIX "" OUTPUT_NAME ${file_name}
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib/${folder}"
    INSTALL_RPATH "$ORIGIN;$ORIGIN/${to_core}")
  install(TARGETS ${target} LIBRARY DESTINATION ${VRAMLAB_INSTALL_DIR}/${folder})
endfunction()

# A vendor library. If its name has a version, the bare name is an ELF filter: programs can link
# against it, but every symbol resolves to the versioned library, where hooks expect it.
function(vramlab_front_end target folder file_name)
  add_library(${target}_objects OBJECT ${ARGN})
  # comfy-aimdo overwrites the first instructions of some functions; give it room.
  target_compile_options(${target}_objects PRIVATE -fpatchable-function-entry=16 -fno-exceptions)
  add_library(${target} SHARED $<TARGET_OBJECTS:${target}_objects>)
  target_link_libraries(${target} PUBLIC vramlab_core)
  vramlab_place(${target} ${folder} ${file_name})
  if(file_name MATCHES "^(.+\\.so)\\.")
    add_library(${target}_alias SHARED $<TARGET_OBJECTS:${target}_objects>)
    target_link_libraries(${target}_alias PRIVATE vramlab_core)
    target_link_options(${target}_alias PRIVATE LINKER:-F,${file_name})
    vramlab_place(${target}_alias ${folder} ${CMAKE_MATCH_1})
  endif()
endfunction()

# Preloading the system's C++ library would shadow a newer one that the program brings with it.
function(vramlab_hide_cxx_library target)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.a
    OUTPUT_VARIABLE static_cxx_library OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(IS_ABSOLUTE "${static_cxx_library}" AND NOT VRAMLAB_SANITIZE)
    target_link_options(${target}
      PRIVATE -static-libstdc++ LINKER:--gc-sections LINKER:--exclude-libs,ALL)
  endif()
endfunction()

# Write a line REFUSED(name, reason) for each of these functions, into a file that can be included.
function(vramlab_refusals_for output)
  # A program that calls one of these needs device code, and `exec --check` cannot vouch for it.
  set(device_code "Launch|Kernel|Module|Library|Func|Symbol|Occupancy|TensorMap|^(hip|cu)Link")
  foreach(name ${ARGN})
    if(name MATCHES ${device_code})
      string(APPEND refusals "REFUSED(${name}, kNoDeviceCode)\n")
    else()
      string(APPEND refusals "REFUSED(${name}, kAbsent)\n")
    endif()
  endforeach()
  file(CONFIGURE OUTPUT ${output} CONTENT "${refusals}")
  include_directories(${CMAKE_CURRENT_BINARY_DIR})
endfunction()

function(vramlab_write_refusals output list_file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${list_file})
  file(STRINGS ${list_file} lines REGEX "^[^#]")
  string(REPLACE " " ";" names "${lines}")
  vramlab_refusals_for(${output} ${names})
endfunction()

add_subdirectory(core)
add_subdirectory(cuda)
add_subdirectory(nccl)
add_subdirectory(wsl)
add_subdirectory(rocm)
add_subdirectory(hsa)
add_subdirectory(cudart)
add_subdirectory(check)

if(VRAMLAB_TESTS OR VRAMLAB_SANITIZE)
  enable_testing()
  add_subdirectory(tests)
endif()
