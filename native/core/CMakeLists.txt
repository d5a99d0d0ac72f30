# A folder of its own, because scikit-build-core clears the top one's objects at every install.
file(GLOB core_sources CONFIGURE_DEPENDS *.cpp check/*.cpp)
add_library(vramlab_core SHARED ${core_sources})
set_target_properties(vramlab_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
target_include_directories(vramlab_core PUBLIC ../include)
target_link_libraries(vramlab_core PRIVATE -pthread)
target_link_options(vramlab_core
  PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/core/exports.map)
vramlab_place(vramlab_core . libvramlab_core.so)
install(FILES ../include/vramlab.h DESTINATION ${VRAMLAB_INSTALL_DIR}/include)

# Preloading the system's C++ library would shadow a newer one that the program brings with it.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.a
  OUTPUT_VARIABLE static_cxx_library OUTPUT_STRIP_TRAILING_WHITESPACE)
if(IS_ABSOLUTE "${static_cxx_library}" AND NOT VRAMLAB_SANITIZE)
  target_link_options(vramlab_core PRIVATE -static-libstdc++ LINKER:--gc-sections)
endif()
