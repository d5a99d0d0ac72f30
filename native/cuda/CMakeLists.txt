vramlab_write_refusals(cuda_refusals.inc functions.txt)
vramlab_front_end(vramlab_cuda cuda libcuda.so.1 device.cpp graph.cpp lookup.cpp memory.cpp refused.cpp)
vramlab_write_refusals(nvml_refusals.inc nvml_functions.txt)
vramlab_front_end(vramlab_nvml cuda libnvidia-ml.so.1 nvml.cpp nvml_refused.cpp)

# In a folder of its own, which only `vramlab exec` puts on the PATH.
add_executable(vramlab_nvidia_smi nvidia_smi.cpp)
target_link_libraries(vramlab_nvidia_smi PRIVATE vramlab_core)
vramlab_hide_cxx_library(vramlab_nvidia_smi)
set_target_properties(vramlab_nvidia_smi PROPERTIES
  OUTPUT_NAME nvidia-smi INSTALL_RPATH "$ORIGIN/../.."
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib/cuda/bin")
install(TARGETS vramlab_nvidia_smi RUNTIME DESTINATION ${VRAMLAB_INSTALL_DIR}/cuda/bin)
