# A user's project: an offload program and a plugin. SOURCES is the checkout.
cmake_minimum_required(VERSION 3.19)
project(user C)

find_package(omptarget 9999 QUIET)
if(omptarget_FOUND)
  message(FATAL_ERROR "omptarget claims a version that it lacks")
endif()
find_package(omptarget 0.1 REQUIRED)

set(OFFLOAD -fopenmp -fopenmp-targets=x86_64-pc-linux-gnu)
add_executable(program "${SOURCES}/cli/test-c/loaded.c")
target_compile_options(program PRIVATE ${OFFLOAD})
target_link_options(program PRIVATE ${OFFLOAD})
target_link_libraries(program PRIVATE omptarget::omptarget)
add_custom_command(TARGET program POST_BUILD COMMAND omptarget::command inspect $<TARGET_FILE:program>)

add_library(omptarget.rtl.example MODULE "${SOURCES}/examples/plugin/plugin.c")
target_link_libraries(omptarget.rtl.example PRIVATE omptarget::plugin)

install(TARGETS program omptarget.rtl.example DESTINATION .)
