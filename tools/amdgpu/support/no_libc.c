/* What LLVM 19's device runtime for AMD GPUs needs of a GPU C library. With this, printf prints nothing there. */
#ifdef __AMDGPU__
#pragma omp begin declare target device_type(nohost)
void *stdout;
int rpc_fprintf(void *stream, const char *format, void *arguments, unsigned long size) { return -1; }
#pragma omp end declare target
#endif
