# The CUDA runtime, 12 and 13. Only versioned.cpp differs between them.
add_compile_options(-fno-exceptions)

vramlab_write_refusals(cudart_refusals.inc functions.txt)
add_library(cudart_common OBJECT
  copy.cpp device.cpp errors.cpp graph.cpp kernel.cpp loans.cpp memory.cpp refused.cpp stream.cpp)
set_source_files_properties(refused.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(cudart_common PROPERTIES UNITY_BUILD ON)
target_link_libraries(cudart_common PRIVATE vramlab_core)

function(vramlab_runtime target major file_name)
  set(soname libcudart.so.${major})
  configure_file(exports.map.in ${target}.map @ONLY)
  add_library(${target} SHARED versioned.cpp $<TARGET_OBJECTS:cudart_common>)
  target_compile_definitions(${target} PRIVATE CUDART_MAJOR=${major})
  target_link_libraries(${target} PRIVATE vramlab_cuda)
  # Both versions are preloaded, and neither may call into the other.
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic
    LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  vramlab_hide_cxx_library(${target})
  if(NOT file_name STREQUAL soname)
    target_link_options(${target} PRIVATE LINKER:-F,${soname})
  endif()
  vramlab_place(${target} cuda ${file_name})
endfunction()

vramlab_runtime(vramlab_cudart12 12 libcudart.so.12)
vramlab_runtime(vramlab_cudart13 13 libcudart.so.13)
vramlab_runtime(vramlab_cudart_alias 13 libcudart.so)
