# HSA, for AMD's own HIP to run over.
add_library(vramlab_hsa SHARED agents.cpp calls.cpp kernels.cpp memory.cpp queues.cpp refused.cpp)
set_target_properties(vramlab_hsa PROPERTIES UNITY_BUILD ON)
target_link_libraries(vramlab_hsa PRIVATE vramlab_core)
vramlab_version_script(vramlab_hsa ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
vramlab_hide_cxx_library(vramlab_hsa)
vramlab_place(vramlab_hsa hsa libhsa-runtime64.so.1)
