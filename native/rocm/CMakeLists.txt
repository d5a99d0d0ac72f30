# exports.map is the one table of HIP's functions. The refusals and the version scripts come from it.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS exports.map)
file(READ exports.map hip6_script)
string(REGEX REPLACE "hiprtc[A-Za-z]+;" "" hip7_script "${hip6_script}")
file(CONFIGURE OUTPUT hip7.map CONTENT "${hip7_script}")

string(REGEX MATCHALL "[A-Za-z0-9_]+;" names "${hip6_script}")
list(FILTER names EXCLUDE REGEX "^(hip_)?[0-9]*$")  # the ends of versions' names
list(REMOVE_ITEM names hiprtcGetErrorString)  # hiprtc.cpp defines it beside its refusals
set(hiprtc_names ${names})
list(FILTER hiprtc_names INCLUDE REGEX "^hiprtc")
list(FILTER names EXCLUDE REGEX "^hiprtc")
vramlab_refusals_for(hip_refusals.inc ${names})
vramlab_refusals_for(hiprtc_refusals.inc ${hiprtc_names})

function(vramlab_version_script target script)
  target_link_options(${target} PRIVATE LINKER:--version-script=${script})
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${script})
endfunction()

vramlab_front_end(vramlab_hip rocm/lib libamdhip64.so.7
  compiled.cpp device.cpp errors.cpp lookup.cpp memory.cpp refused.cpp synonyms.cpp)
vramlab_version_script(vramlab_hip ${CMAKE_CURRENT_BINARY_DIR}/hip7.map)
vramlab_version_script(vramlab_hip_alias ${CMAKE_CURRENT_BINARY_DIR}/hip7.map)

# HIP 6 is a filter too. hiprtc* are its alone: in the preloaded library they would hide libhiprtc's.
add_library(vramlab_hip6 SHARED hiprtc.cpp $<TARGET_OBJECTS:vramlab_hip_objects>)
target_compile_options(vramlab_hip6 PRIVATE -fno-exceptions)
target_link_libraries(vramlab_hip6 PRIVATE vramlab_core)
target_link_options(vramlab_hip6 PRIVATE LINKER:-F,libamdhip64.so.7)
vramlab_version_script(vramlab_hip6 ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
vramlab_place(vramlab_hip6 rocm/lib libamdhip64.so.6)

vramlab_front_end(vramlab_amdsmi rocm/lib libamd_smi.so smi.cpp smi_absent.cpp)

# Each has a folder to itself, so that it can be left out where the machine has the real one.
function(vramlab_stand_in name file_name)
  add_library(vramlab_${name} SHARED stand_ins/${name}.cpp)
  target_link_libraries(vramlab_${name} PRIVATE vramlab_core)
  vramlab_place(vramlab_${name} stand-ins/${name} ${file_name})
endfunction()

vramlab_stand_in(rocfft librocfft.so.0)
vramlab_stand_in(roctracer libroctracer64.so.4)
vramlab_version_script(vramlab_roctracer ${CMAKE_CURRENT_SOURCE_DIR}/stand_ins/roctracer.map)
