/* What later releases of Clang put in an image: a device environment, constructors, and a last parameter that takes
 * dynamic shared memory. */
__global ulong __omp_rtl_device_environment[6];
__global ulong __init_array_object_second_200 = 2, __init_array_object_first_100 = 1, __fini_array_object_only_100 = 3;
__global ulong __init_array_start, __init_array_end, __fini_array_start, __fini_array_end;

__kernel void spirv$device$init(__local char *scratch) { __init_array_start = __init_array_end; }
__kernel void spirv$device$fini(__local char *scratch) { __fini_array_start = __fini_array_end; }
__kernel void work(__global void *environment, int narrow, __local char *scratch) {
  scratch[narrow] = __omp_rtl_device_environment[1];
}

/* An SPMD kernel as Clang 23 describes it, which may do without its shared memory. */
__global uchar flexible_kernel_environment[40] = {0, 0, 2};
__kernel void flexible(__global void *environment, int narrow, __local char *scratch) {
  scratch[narrow] = flexible_kernel_environment[narrow];
}
