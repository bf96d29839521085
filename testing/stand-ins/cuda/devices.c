/* Devices with an H100's attributes, and their primary contexts. */
#include "stand_in.h"

_Thread_local CUcontext current;
static struct CUctx_st contexts[MAX_DEVICES];

int device_count(void) { return setting("DEVICES", 2); }
int architecture(void) { return setting("ARCHITECTURE", 90); }
size_t device_bytes(void) { return (size_t)setting("MIB", 16 << 10) << 20; }

static CUcontext context_of(CUdevice device) {
  REQUIRE(device >= 0 && device < device_count() && device < MAX_DEVICES, "there is no device %d", device);
  contexts[device].ordinal = device;
  return &contexts[device];
}

static void check_context(CUcontext context) {
  REQUIRE(context >= contexts && context < contexts + MAX_DEVICES && context->retained, "that is no live context");
}

CUresult cuDeviceGetCount(int *count) {
  ENTER(NEEDS_INIT);
  *count = device_count();
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  ENTER(NEEDS_INIT);
  *device = context_of(ordinal)->ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int capacity, CUdevice device) {
  ENTER(NEEDS_INIT);
  snprintf(name, capacity, "Stand-in GPU %d%s", context_of(device)->ordinal, setting("MIG", 0) ? " MIG 1g.10gb" : "");
  return CUDA_SUCCESS;
}

static int attribute_value(unsigned attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X: return MAX_THREADS;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return UINT16_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return PLAIN_SHARED_BYTES;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return MAX_SHARED_BYTES;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 132;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return architecture() / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return architecture() % 10;
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY: return 1;
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS: return setting("HMM", 0) || setting("ATS", 0);
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES: return setting("ATS", 0);
    default: return 0;
  }
}

CUresult cuDeviceGetAttribute(int *value, unsigned attribute, CUdevice device) {
  ENTER(NEEDS_INIT);
  context_of(device);
  *value = attribute_value(attribute);
  return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
  ENTER(NEEDS_INIT);
  context_of(device);
  *bytes = device_bytes();
  return CUDA_SUCCESS;
}

/* 00 11 22 and so on, but the last byte is given. */
static CUresult make_uuid(CUuuid *uuid, int last) {
  for (int i = 0; i < 15; i++) uuid->bytes[i] = 0x11 * i;
  uuid->bytes[15] = last;
  return CUDA_SUCCESS;
}

/* With MIG, all the devices are instances of one card. */
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
  ENTER(NEEDS_INIT);
  return make_uuid(uuid, setting("MIG", 0) ? 0xff : context_of(device)->ordinal);
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
  ENTER(NEEDS_INIT);
  return make_uuid(uuid, context_of(device)->ordinal);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
  ENTER(NEEDS_INIT);
  *flags = context_of(device)->flags;
  *active = context_of(device)->retained > 0;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice device, unsigned flags) {
  ENTER(NEEDS_INIT);
  REQUIRE(!context_of(device)->retained, "the flags of an active context were changed");
  context_of(device)->flags = flags;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  ENTER(NEEDS_INIT);
  *context = context_of(device);
  if (!(*context)->retained++) {
    (*context)->limits[CU_LIMIT_STACK_SIZE] = 1 << 10;
    (*context)->limits[CU_LIMIT_MALLOC_HEAP_SIZE] = 8 << 20;
  }
  return CUDA_SUCCESS;
}

EXPORTED CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
  ENTER(NEEDS_INIT);
  check_context(context_of(device));
  context_of(device)->retained--;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  ENTER(NEEDS_INIT);
  if (context) check_context(context);
  current = context;
  return CUDA_SUCCESS;
}

EXPORTED CUresult cuCtxGetDevice(CUdevice *device) {
  ENTER(NEEDS_CONTEXT);
  *device = current->ordinal;
  return CUDA_SUCCESS;
}

EXPORTED CUresult cuCtxGetLimit(size_t *value, unsigned limit) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(limit <= CU_LIMIT_MALLOC_HEAP_SIZE, "there is no limit %u", limit);
  *value = current->limits[limit];
  return CUDA_SUCCESS;
}

CUresult cuCtxSetLimit(unsigned limit, size_t value) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(limit <= CU_LIMIT_MALLOC_HEAP_SIZE, "there is no limit %u", limit);
  REQUIRE(limit != CU_LIMIT_MALLOC_HEAP_SIZE || !current->has_launched, "the heap was sized after a launch");
  if (limit == CU_LIMIT_STACK_SIZE && value > 512 << 10) return CUDA_ERROR_INVALID_VALUE;
  current->limits[limit] = value;
  return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
  ENTER(NEEDS_INIT);
  *can = context_of(device) != context_of(peer) && setting("PEERS", 1);
  return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  check_context(peer);
  REQUIRE(flags == 0 && peer != current, "cuCtxEnablePeerAccess takes another context and no flags");
  if (!setting("PEERS", 1)) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  if (current->peers[peer->ordinal]) return CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
  current->peers[peer->ordinal] = true;
  return CUDA_SUCCESS;
}
