add_library(vramlab_wsl SHARED wsl.cpp)
# It defines functions that the fortified and large-file headers would rename.
target_compile_options(vramlab_wsl PRIVATE -fno-exceptions -U_FORTIFY_SOURCE -U_FILE_OFFSET_BITS)
vramlab_hide_cxx_library(vramlab_wsl)
vramlab_place(vramlab_wsl wsl libvramlab_wsl.so)
