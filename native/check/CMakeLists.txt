add_compile_options(-fno-exceptions)

add_library(vramlab_check SHARED callers.cpp children.cpp python_stack.cpp report.cpp system_calls.cpp)
# This library defines functions that the fortified and large-file headers would rename.
target_compile_options(vramlab_check PRIVATE -U_FORTIFY_SOURCE -U_FILE_OFFSET_BITS)
target_link_libraries(vramlab_check PRIVATE vramlab_core)
vramlab_place(vramlab_check . libvramlab_check.so)

add_library(vramlab_audit SHARED audit.cpp)
# It gets a second copy of all that it links, and two libpthreads do not get along.
set_target_properties(vramlab_audit PROPERTIES LINK_LIBRARIES "")
vramlab_place(vramlab_audit . libvramlab_audit.so)
