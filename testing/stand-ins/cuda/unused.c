/* LLVM's plugins find no device unless the driver has these, though the programs here never make them call one. */
#include "stand_in.h"

#define NOT_IMITATED(name) \
  EXPORTED CUresult name(void) { violation(#name " is not imitated"); }

NOT_IMITATED(cuLaunchHostFunc)
NOT_IMITATED(cuMemAddressFree)
NOT_IMITATED(cuMemAddressReserve)
NOT_IMITATED(cuMemAllocAsync)
NOT_IMITATED(cuMemCreate)
NOT_IMITATED(cuMemFreeAsync)
NOT_IMITATED(cuMemGetAllocationGranularity)
NOT_IMITATED(cuMemGetInfo)
NOT_IMITATED(cuMemMap)
NOT_IMITATED(cuMemRelease)
NOT_IMITATED(cuMemSetAccess)
NOT_IMITATED(cuMemUnmap)
NOT_IMITATED(cuMemcpyDtoH_v2)
NOT_IMITATED(cuMemcpyHtoD_v2)
NOT_IMITATED(cuMemsetD16Async)
NOT_IMITATED(cuMemsetD2D16Async)
NOT_IMITATED(cuMemsetD2D32Async)
NOT_IMITATED(cuMemsetD2D8Async)
NOT_IMITATED(cuMemsetD32Async)
NOT_IMITATED(cuOccupancyMaxPotentialBlockSize)
NOT_IMITATED(cuStreamAddCallback)
