/* A GPU plugin writes its kernels' profile through this function of the program's profiling library. The linker exports
 * it from a program only if a library on its command line refers to it. */

__attribute__((weak)) void __llvm_write_custom_profile(void);

__attribute__((used, retain)) static void (*const profile_writer)(void) = __llvm_write_custom_profile;
