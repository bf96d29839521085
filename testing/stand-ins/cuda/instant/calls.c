/* For benchmarks: these take the place of the stand-in's calls that constructs make. They check nothing, and do their
 * work at once on the calling thread, so all the time that is left is the runtime's. */
#include "../stand_in.h"
#include "proxy.h"

/* Kernels with more arguments take the slower way. */
enum { FEW = 12 };
typedef void with_few(uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t,
                      uint64_t, uint64_t, uint64_t);

__attribute__((constructor)) static void begin(void) { expose_device(true); }

CUresult cuCtxSetCurrent(CUcontext context) { return current = context, CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamQuery(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) { return CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent, CUstream) { return CUDA_SUCCESS; }
CUresult cuEventSynchronize(CUevent) { return CUDA_SUCCESS; }
CUresult cuEventQuery(CUevent) { return CUDA_SUCCESS; }

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream) {
  return memcpy((void *)to, from, size), CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream) {
  return memcpy(to, (void *)from, size), CUDA_SUCCESS;
}

/* The plugin then copies one range at a time. */
CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *, CUstream) { return CUDA_ERROR_NOT_SUPPORTED; }
CUresult cuMemcpyBatchAsync_v2(CUdeviceptr *, CUdeviceptr *, size_t *, size_t, CUmemcpyAttributes *, size_t *, size_t,
                               CUstream) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        CUstream, void **parameters, void **extra) {
  size_t count = function->parameter_bytes / sizeof(uint64_t);
  uint64_t a[count > FEW ? count : FEW];
  for (size_t i = 0; i < count; i++) a[i] = parameters ? *(uint64_t *)parameters[i] : ((uint64_t *)extra[1])[i];
  if (function->body && count > FEW) {
    call_with_words(function->body, a, count);
  } else if (function->body) {
    ((with_few *)function->body)(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11]);
  }
  return CUDA_SUCCESS;
}
