# find_package(omptarget) gives:
#   omptarget::omptarget   the runtime, for a program that offloads
#   omptarget::plugin      the header, for a plugin
#   omptarget::command     the omptarget command
#   omptarget_PLUGIN_DIR   the folder where the runtime finds plugins

# Where /lib is a link to /usr/lib, the prefix is not the folder above /lib.
get_filename_component(omptarget_PLUGIN_DIR "${CMAKE_CURRENT_LIST_DIR}/../../omptarget" REALPATH)
get_filename_component(_omptarget_prefix "${omptarget_PLUGIN_DIR}/../.." ABSOLUTE)

if(NOT TARGET omptarget::omptarget)
  # The folder also serves the compiler's own -lomptarget. CMake would drop its own run path on installing, and the
  # program would then run on LLVM's runtime.
  add_library(omptarget::omptarget SHARED IMPORTED)
  set_target_properties(omptarget::omptarget PROPERTIES
    IMPORTED_LOCATION "${omptarget_PLUGIN_DIR}/libomptarget.so"
    INTERFACE_LINK_DIRECTORIES "${omptarget_PLUGIN_DIR}"
    INTERFACE_LINK_OPTIONS "LINKER:-rpath,${omptarget_PLUGIN_DIR}")

  add_library(omptarget::plugin INTERFACE IMPORTED)
  set_target_properties(omptarget::plugin PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${_omptarget_prefix}/include")

  add_executable(omptarget::command IMPORTED)
  set_target_properties(omptarget::command PROPERTIES IMPORTED_LOCATION "${_omptarget_prefix}/bin/omptarget")
endif()

unset(_omptarget_prefix)
