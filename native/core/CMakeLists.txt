# A folder of its own, because scikit-build-core clears the top one's objects at every install.
file(GLOB core_sources CONFIGURE_DEPENDS *.cpp */*.cpp)
add_library(vramlab_core SHARED ${core_sources})
set_target_properties(vramlab_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
target_include_directories(vramlab_core PUBLIC ../include)
target_link_options(vramlab_core
  PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/core/exports.map)
vramlab_hide_cxx_library(vramlab_core)
vramlab_place(vramlab_core . libvramlab_core.so)
install(FILES ../include/vramlab.h DESTINATION ${VRAMLAB_INSTALL_DIR}/include)
