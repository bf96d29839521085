/* The raw baseline's kernel for AMD GPUs: like an empty target region, it takes two arguments. */
#ifdef __AMDGPU__
__attribute__((amdgpu_kernel)) void empty(void *first, void *second) {}
#endif
