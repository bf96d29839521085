/* The part of NVIDIA's driver API that the CUDA plugin calls, under the names that libcuda.so.1 exports.
 *
 * Statuses and enumerations are plain integers, since a newer driver has more of them. Their values come from the
 * cuda-driver-sys crate. `make check-cuda-header` compares this file with NVIDIA's own. */
#ifndef OMPTARGET_CUDA_H
#define OMPTARGET_CUDA_H

#include <stddef.h>

typedef unsigned CUresult;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;

typedef struct CUuuid_st {
  unsigned char bytes[16];
} CUuuid;

typedef struct CUDA_MEMCPY2D_st {
  size_t srcXInBytes, srcY;
  unsigned srcMemoryType;
  const void *srcHost;
  CUdeviceptr srcDevice;
  void *srcArray;
  size_t srcPitch;
  size_t dstXInBytes, dstY;
  unsigned dstMemoryType;
  void *dstHost;
  CUdeviceptr dstDevice;
  void *dstArray;
  size_t dstPitch;
  size_t WidthInBytes, Height;
} CUDA_MEMCPY2D;

typedef struct CUmemcpyAttributes_st {
  unsigned srcAccessOrder;
  int srcLocHint[2], dstLocHint[2];
  unsigned flags;
} CUmemcpyAttributes;

/* What cuda-driver-sys lacks. */
enum {
  CU_MEMCPY_SRC_ACCESS_ORDER_STREAM = 1,
  CU_MEMHOSTREGISTER_READ_ONLY = 8,
  CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT = 1,
  CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT = 2,
  CUDA_ERROR_STUB_LIBRARY = 34,
  CUDA_ERROR_CONTAINED = 226,
  CUDA_ERROR_TENSOR_MEMORY_LEAK = 721,
  CUDA_ERROR_MPS_CLIENT_TERMINATED = 810,
  CUDA_ERROR_EXTERNAL_DEVICE = 911
};

CUresult cuInit(unsigned flags);
CUresult cuDriverGetVersion(int *version);
CUresult cuGetErrorName(CUresult status, const char **name);
CUresult cuGetErrorString(CUresult status, const char **description);

CUresult cuDeviceGetCount(int *count);
CUresult cuDeviceGet(CUdevice *device, int ordinal);
CUresult cuDeviceGetName(char *name, int capacity, CUdevice device);
CUresult cuDeviceGetAttribute(int *value, unsigned attribute, CUdevice device);
CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device);
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device);
CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device); /* CUDA 11.4 */
CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer);

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active);
CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice device, unsigned flags);
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device);
CUresult cuCtxSetCurrent(CUcontext context);
CUresult cuCtxSetLimit(unsigned limit, size_t value);
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags);
CUresult cuCtxSynchronize(void);

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count, unsigned *options, void **values);
CUresult cuModuleUnload(CUmodule module);
CUresult cuModuleGetGlobal_v2(CUdeviceptr *address, size_t *size, CUmodule module, const char *name);
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name);
CUresult cuFuncGetAttribute(int *value, unsigned attribute, CUfunction function);
CUresult cuFuncSetAttribute(CUfunction function, unsigned attribute, int value);
CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size); /* CUDA 12.4 */
CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **parameters,
                        void **extra);

CUresult cuMemGetInfo_v2(size_t *free, size_t *total);
CUresult cuMemAlloc_v2(CUdeviceptr *block, size_t size);
CUresult cuMemAllocManaged(CUdeviceptr *block, size_t size, unsigned flags);
CUresult cuMemAllocHost_v2(void **block, size_t size);
CUresult cuMemFree_v2(CUdeviceptr block);
CUresult cuMemFreeHost(void *block);
CUresult cuMemHostRegister_v2(void *host, size_t size, unsigned flags);
CUresult cuMemHostUnregister(void *host);
CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *address, void *host, unsigned flags);
CUresult cuPointerGetAttributes(unsigned count, unsigned *attributes, void **values, CUdeviceptr address);

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream);
CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream);
CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream);
CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t size,
                           CUstream stream);
CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *copy, CUstream stream);
CUresult cuMemcpyBatchAsync_v2(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count,
                               CUmemcpyAttributes *attributes, size_t *starts, size_t attribute_count,
                               CUstream stream); /* CUDA 13.0 */
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream stream);

CUresult cuStreamCreate(CUstream *stream, unsigned flags);
CUresult cuStreamDestroy_v2(CUstream stream);
CUresult cuStreamSynchronize(CUstream stream);
CUresult cuStreamQuery(CUstream stream);
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags);
CUresult cuEventCreate(CUevent *event, unsigned flags);
CUresult cuEventDestroy_v2(CUevent event);
CUresult cuEventRecord(CUevent event, CUstream stream);
CUresult cuEventSynchronize(CUevent event);
CUresult cuEventQuery(CUevent event);

/* A pointer to each function, so that Rust takes their types from this header. */
#define CUDA_FUNCTION(name) __typeof__(name) *name

typedef struct cuda_functions {
  CUDA_FUNCTION(cuInit);
  CUDA_FUNCTION(cuDriverGetVersion);
  CUDA_FUNCTION(cuGetErrorName);
  CUDA_FUNCTION(cuGetErrorString);
  CUDA_FUNCTION(cuDeviceGetCount);
  CUDA_FUNCTION(cuDeviceGet);
  CUDA_FUNCTION(cuDeviceGetName);
  CUDA_FUNCTION(cuDeviceGetAttribute);
  CUDA_FUNCTION(cuDeviceTotalMem_v2);
  CUDA_FUNCTION(cuDeviceGetUuid);
  CUDA_FUNCTION(cuDeviceGetUuid_v2);
  CUDA_FUNCTION(cuDeviceCanAccessPeer);
  CUDA_FUNCTION(cuDevicePrimaryCtxGetState);
  CUDA_FUNCTION(cuDevicePrimaryCtxSetFlags_v2);
  CUDA_FUNCTION(cuDevicePrimaryCtxRetain);
  CUDA_FUNCTION(cuCtxSetCurrent);
  CUDA_FUNCTION(cuCtxSetLimit);
  CUDA_FUNCTION(cuCtxEnablePeerAccess);
  CUDA_FUNCTION(cuModuleLoadDataEx);
  CUDA_FUNCTION(cuModuleUnload);
  CUDA_FUNCTION(cuModuleGetGlobal_v2);
  CUDA_FUNCTION(cuModuleGetFunction);
  CUDA_FUNCTION(cuFuncGetAttribute);
  CUDA_FUNCTION(cuFuncSetAttribute);
  CUDA_FUNCTION(cuFuncGetParamInfo);
  CUDA_FUNCTION(cuLaunchKernel);
  CUDA_FUNCTION(cuMemGetInfo_v2);
  CUDA_FUNCTION(cuMemAlloc_v2);
  CUDA_FUNCTION(cuMemAllocManaged);
  CUDA_FUNCTION(cuMemAllocHost_v2);
  CUDA_FUNCTION(cuMemFree_v2);
  CUDA_FUNCTION(cuMemFreeHost);
  CUDA_FUNCTION(cuMemHostRegister_v2);
  CUDA_FUNCTION(cuMemHostUnregister);
  CUDA_FUNCTION(cuMemHostGetDevicePointer_v2);
  CUDA_FUNCTION(cuPointerGetAttributes);
  CUDA_FUNCTION(cuMemcpyHtoDAsync_v2);
  CUDA_FUNCTION(cuMemcpyDtoHAsync_v2);
  CUDA_FUNCTION(cuMemcpyDtoDAsync_v2);
  CUDA_FUNCTION(cuMemcpyPeerAsync);
  CUDA_FUNCTION(cuMemcpy2DAsync_v2);
  CUDA_FUNCTION(cuMemcpyBatchAsync_v2);
  CUDA_FUNCTION(cuMemsetD8Async);
  CUDA_FUNCTION(cuStreamCreate);
  CUDA_FUNCTION(cuStreamDestroy_v2);
  CUDA_FUNCTION(cuStreamSynchronize);
  CUDA_FUNCTION(cuStreamQuery);
  CUDA_FUNCTION(cuStreamWaitEvent);
  CUDA_FUNCTION(cuEventCreate);
  CUDA_FUNCTION(cuEventDestroy_v2);
  CUDA_FUNCTION(cuEventRecord);
  CUDA_FUNCTION(cuEventSynchronize);
  CUDA_FUNCTION(cuEventQuery);
  CUDA_FUNCTION(cuCtxSynchronize);
} cuda_functions;

#endif
