/* The part of the oneAPI Level Zero API, version 1.1, that the plugin calls. Every enumeration is 32 bits wide.
 * tools/level_zero/header.py compares these declarations with the official header. */
#ifndef OMPTARGET_LEVEL_ZERO_H
#define OMPTARGET_LEVEL_ZERO_H

#include <stddef.h>
#include <stdint.h>

/* ---- Handles ---- */

typedef struct _ze_driver_handle_t *ze_driver_handle_t;
typedef struct _ze_device_handle_t *ze_device_handle_t;
typedef struct _ze_context_handle_t *ze_context_handle_t;
typedef struct _ze_command_queue_handle_t *ze_command_queue_handle_t;
typedef struct _ze_command_list_handle_t *ze_command_list_handle_t;
typedef struct _ze_event_pool_handle_t *ze_event_pool_handle_t;
typedef struct _ze_event_handle_t *ze_event_handle_t;
typedef struct _ze_module_handle_t *ze_module_handle_t;
typedef struct _ze_module_build_log_handle_t *ze_module_build_log_handle_t;
typedef struct _ze_kernel_handle_t *ze_kernel_handle_t;

/* ---- Constants ---- */

typedef uint32_t ze_result_t;
enum {
  ZE_RESULT_SUCCESS = 0,
  ZE_RESULT_NOT_READY = 1,
  ZE_RESULT_ERROR_DEVICE_LOST = 0x70000001,
  ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY = 0x70000002,
  ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY = 0x70000003,
  ZE_RESULT_ERROR_MODULE_BUILD_FAILURE = 0x70000004,
  ZE_RESULT_ERROR_MODULE_LINK_FAILURE = 0x70000005,
  ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET = 0x70000006,
  ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS = 0x70010000,
  ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE = 0x70020000,
  ZE_RESULT_ERROR_UNINITIALIZED = 0x78000001,
  ZE_RESULT_ERROR_UNSUPPORTED_FEATURE = 0x78000003,
  ZE_RESULT_ERROR_INVALID_ARGUMENT = 0x78000004,
  ZE_RESULT_ERROR_UNSUPPORTED_SIZE = 0x78000009,
  ZE_RESULT_ERROR_INVALID_NATIVE_BINARY = 0x7800000f,
  ZE_RESULT_ERROR_INVALID_GLOBAL_NAME = 0x78000010,
  ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION = 0x78000013,
  ZE_RESULT_ERROR_OVERLAPPING_REGIONS = 0x7800001a
};

enum {
  ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES = 0x1,
  ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES = 0x3,
  ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES = 0x4,
  ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES = 0x5,
  ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES = 0x6,
  ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES = 0x7,
  ZE_STRUCTURE_TYPE_DEVICE_MEMORY_ACCESS_PROPERTIES = 0x8,
  ZE_STRUCTURE_TYPE_CONTEXT_DESC = 0xd,
  ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC = 0xe,
  ZE_STRUCTURE_TYPE_EVENT_POOL_DESC = 0x10,
  ZE_STRUCTURE_TYPE_EVENT_DESC = 0x11,
  ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC = 0x15,
  ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC = 0x16,
  ZE_STRUCTURE_TYPE_MODULE_DESC = 0x1b,
  ZE_STRUCTURE_TYPE_MODULE_PROPERTIES = 0x1c,
  ZE_STRUCTURE_TYPE_KERNEL_DESC = 0x1d,
  ZE_STRUCTURE_TYPE_KERNEL_PROPERTIES = 0x1e,
  ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC = 0x20001
};

enum {
  ZE_INIT_FLAG_GPU_ONLY = 0x1,
  ZE_DEVICE_TYPE_GPU = 1,
  ZE_DEVICE_PROPERTY_FLAG_INTEGRATED = 0x1,
  ZE_DEVICE_MODULE_FLAG_FP64 = 0x2,
  ZE_MEMORY_ACCESS_CAP_FLAG_RW = 0x1,
  ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE = 0x1,
  ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY = 0x2,
  ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS = 2,
  ZE_EVENT_POOL_FLAG_HOST_VISIBLE = 0x1,
  ZE_EVENT_SCOPE_FLAG_HOST = 0x4,
  ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE = 0x1,
  ZE_MODULE_FORMAT_IL_SPIRV = 0,
  ZE_MODULE_FORMAT_NATIVE = 1,
  ZE_MODULE_PROPERTY_FLAG_IMPORTS = 0x1,
  ZE_KERNEL_INDIRECT_ACCESS_FLAG_HOST = 0x1,
  ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE = 0x2,
  ZE_KERNEL_INDIRECT_ACCESS_FLAG_SHARED = 0x4
};

/* ---- Structures. The caller sets `stype`, also in those that the driver fills. ---- */

typedef struct {
  uint32_t stype;
  void *pNext;
  uint8_t uuid[16];
  uint32_t driverVersion;
} ze_driver_properties_t;

typedef struct {
  uint32_t stype;
  void *pNext;
  uint32_t type, vendorId, deviceId, flags, subdeviceId, coreClockRate;
  uint64_t maxMemAllocSize;
  uint32_t maxHardwareContexts, maxCommandQueuePriority;
  uint32_t numThreadsPerEU, physicalEUSimdWidth, numEUsPerSubslice, numSubslicesPerSlice, numSlices;
  uint64_t timerResolution;
  uint32_t timestampValidBits, kernelTimestampValidBits;
  uint8_t uuid[16];
  uint8_t name[256];
} ze_device_properties_t;

typedef struct {
  uint32_t stype;
  void *pNext;
  uint32_t maxTotalGroupSize, maxGroupSizeX, maxGroupSizeY, maxGroupSizeZ;
  uint32_t maxGroupCountX, maxGroupCountY, maxGroupCountZ;
  uint32_t maxSharedLocalMemory, numSubGroupSizes, subGroupSizes[8];
} ze_device_compute_properties_t;

typedef struct {
  uint32_t stype;
  void *pNext;
  uint32_t spirvVersionSupported; /* the major version is in the upper 16 bits */
  uint32_t flags, fp16flags, fp32flags, fp64flags, maxArgumentsSize, printfBufferSize;
  uint8_t nativeKernelSupported[16];
} ze_device_module_properties_t;

typedef struct {
  uint32_t stype;
  void *pNext;
  uint32_t flags;
  size_t maxMemoryFillPatternSize;
  uint32_t numQueues;
} ze_command_queue_group_properties_t;

typedef struct {
  uint32_t stype;
  void *pNext;
  uint32_t flags, maxClockRate, maxBusWidth;
  uint64_t totalSize;
  uint8_t name[256];
} ze_device_memory_properties_t;

typedef struct {
  uint32_t stype;
  void *pNext;
  uint32_t hostAllocCapabilities, deviceAllocCapabilities;
  uint32_t sharedSingleDeviceAllocCapabilities, sharedCrossDeviceAllocCapabilities, sharedSystemAllocCapabilities;
} ze_device_memory_access_properties_t;

typedef struct {
  uint32_t stype;
  const void *pNext;
  uint32_t flags;
} ze_context_desc_t;

typedef struct {
  uint32_t stype;
  const void *pNext;
  uint32_t ordinal, index, flags, mode, priority;
} ze_command_queue_desc_t;

typedef struct {
  uint32_t stype;
  const void *pNext;
  uint32_t flags, count;
} ze_event_pool_desc_t;

typedef struct {
  uint32_t stype;
  const void *pNext;
  uint32_t index, signal, wait;
} ze_event_desc_t;

typedef struct {
  uint32_t stype;
  const void *pNext;
  uint32_t flags, ordinal;
} ze_device_mem_alloc_desc_t;

typedef struct {
  uint32_t stype;
  const void *pNext;
  uint32_t flags;
} ze_host_mem_alloc_desc_t;

typedef struct {
  uint32_t stype;
  const void *pNext;
  uint32_t flags;
} ze_relaxed_allocation_limits_exp_desc_t;

typedef struct {
  uint32_t originX, originY, originZ, width, height, depth;
} ze_copy_region_t;

typedef struct {
  uint32_t stype;
  const void *pNext;
  uint32_t format;
  size_t inputSize;
  const uint8_t *pInputModule;
  const char *pBuildFlags;
  const void *pConstants;
} ze_module_desc_t;

typedef struct {
  uint32_t stype;
  void *pNext;
  uint32_t flags;
} ze_module_properties_t;

typedef struct {
  uint32_t stype;
  const void *pNext;
  uint32_t flags;
  const char *pKernelName;
} ze_kernel_desc_t;

typedef struct {
  uint32_t stype;
  void *pNext;
  uint32_t numKernelArgs, requiredGroupSizeX, requiredGroupSizeY, requiredGroupSizeZ;
  uint32_t requiredNumSubGroups, requiredSubgroupSize, maxSubgroupSize, maxNumSubgroups;
  uint32_t localMemSize, privateMemSize, spillMemSize;
  uint8_t uuid[32];
} ze_kernel_properties_t;

typedef struct {
  uint32_t groupCountX, groupCountY, groupCountZ;
} ze_group_count_t;

/* ---- Functions ---- */

ze_result_t zeInit(uint32_t flags);
ze_result_t zeDriverGet(uint32_t *count, ze_driver_handle_t *drivers);
ze_result_t zeDriverGetProperties(ze_driver_handle_t, ze_driver_properties_t *);
ze_result_t zeDriverGetExtensionFunctionAddress(ze_driver_handle_t, const char *name, void **function);
ze_result_t zeDeviceGet(ze_driver_handle_t, uint32_t *count, ze_device_handle_t *devices);
ze_result_t zeDeviceGetProperties(ze_device_handle_t, ze_device_properties_t *);
ze_result_t zeDeviceGetComputeProperties(ze_device_handle_t, ze_device_compute_properties_t *);
ze_result_t zeDeviceGetModuleProperties(ze_device_handle_t, ze_device_module_properties_t *);
ze_result_t zeDeviceGetCommandQueueGroupProperties(ze_device_handle_t, uint32_t *count,
                                                   ze_command_queue_group_properties_t *);
ze_result_t zeDeviceGetMemoryProperties(ze_device_handle_t, uint32_t *count, ze_device_memory_properties_t *);
ze_result_t zeDeviceGetMemoryAccessProperties(ze_device_handle_t, ze_device_memory_access_properties_t *);
ze_result_t zeDeviceCanAccessPeer(ze_device_handle_t, ze_device_handle_t peer, uint8_t *answer);
ze_result_t zeContextCreate(ze_driver_handle_t, const ze_context_desc_t *, ze_context_handle_t *);
ze_result_t zeContextMakeMemoryResident(ze_context_handle_t, ze_device_handle_t, void *block, size_t size);

ze_result_t zeMemAllocDevice(ze_context_handle_t, const ze_device_mem_alloc_desc_t *, size_t size, size_t alignment,
                             ze_device_handle_t, void **block);
ze_result_t zeMemAllocHost(ze_context_handle_t, const ze_host_mem_alloc_desc_t *, size_t size, size_t alignment,
                           void **block);
ze_result_t zeMemAllocShared(ze_context_handle_t, const ze_device_mem_alloc_desc_t *, const ze_host_mem_alloc_desc_t *,
                             size_t size, size_t alignment, ze_device_handle_t, void **block);
ze_result_t zeMemFree(ze_context_handle_t, void *block);

ze_result_t zeCommandQueueCreate(ze_context_handle_t, ze_device_handle_t, const ze_command_queue_desc_t *,
                                 ze_command_queue_handle_t *);
ze_result_t zeCommandQueueSynchronize(ze_command_queue_handle_t, uint64_t nanoseconds);
ze_result_t zeCommandQueueDestroy(ze_command_queue_handle_t);

/* A command starts when the `waits` are signalled, and signals `done`. */
ze_result_t zeCommandListCreateImmediate(ze_context_handle_t, ze_device_handle_t, const ze_command_queue_desc_t *,
                                         ze_command_list_handle_t *);
ze_result_t zeCommandListAppendBarrier(ze_command_list_handle_t, ze_event_handle_t done, uint32_t wait_count,
                                       ze_event_handle_t *waits);
ze_result_t zeCommandListAppendMemoryCopy(ze_command_list_handle_t, void *to, const void *from, size_t size,
                                          ze_event_handle_t done, uint32_t wait_count, ze_event_handle_t *waits);
ze_result_t zeCommandListAppendMemoryCopyRegion(ze_command_list_handle_t, void *to, const ze_copy_region_t *,
                                                uint32_t to_pitch, uint32_t to_slice_pitch, const void *from,
                                                const ze_copy_region_t *, uint32_t from_pitch,
                                                uint32_t from_slice_pitch, ze_event_handle_t done, uint32_t wait_count,
                                                ze_event_handle_t *waits);
ze_result_t zeCommandListAppendMemoryFill(ze_command_list_handle_t, void *to, const void *pattern, size_t pattern_size,
                                          size_t size, ze_event_handle_t done, uint32_t wait_count,
                                          ze_event_handle_t *waits);
ze_result_t zeCommandListAppendLaunchKernel(ze_command_list_handle_t, ze_kernel_handle_t, const ze_group_count_t *,
                                            ze_event_handle_t done, uint32_t wait_count, ze_event_handle_t *waits);

ze_result_t zeEventPoolCreate(ze_context_handle_t, const ze_event_pool_desc_t *, uint32_t device_count,
                              ze_device_handle_t *devices, ze_event_pool_handle_t *);
ze_result_t zeEventCreate(ze_event_pool_handle_t, const ze_event_desc_t *, ze_event_handle_t *);
ze_result_t zeEventHostSynchronize(ze_event_handle_t, uint64_t nanoseconds);
ze_result_t zeEventQueryStatus(ze_event_handle_t);
ze_result_t zeEventHostReset(ze_event_handle_t);

ze_result_t zeModuleCreate(ze_context_handle_t, ze_device_handle_t, const ze_module_desc_t *, ze_module_handle_t *,
                           ze_module_build_log_handle_t *);
ze_result_t zeModuleDestroy(ze_module_handle_t);
ze_result_t zeModuleDynamicLink(uint32_t count, ze_module_handle_t *modules, ze_module_build_log_handle_t *);
ze_result_t zeModuleGetProperties(ze_module_handle_t, ze_module_properties_t *);
ze_result_t zeModuleGetNativeBinary(ze_module_handle_t, size_t *size, uint8_t *binary);
ze_result_t zeModuleGetGlobalPointer(ze_module_handle_t, const char *name, size_t *size, void **address);
ze_result_t zeModuleGetKernelNames(ze_module_handle_t, uint32_t *count, const char **names);
ze_result_t zeModuleBuildLogGetString(ze_module_build_log_handle_t, size_t *size, char *text);
ze_result_t zeModuleBuildLogDestroy(ze_module_build_log_handle_t);

ze_result_t zeKernelCreate(ze_module_handle_t, const ze_kernel_desc_t *, ze_kernel_handle_t *);
ze_result_t zeKernelDestroy(ze_kernel_handle_t);
ze_result_t zeKernelGetProperties(ze_kernel_handle_t, ze_kernel_properties_t *);
ze_result_t zeKernelSetIndirectAccess(ze_kernel_handle_t, uint32_t flags);
ze_result_t zeKernelSetGroupSize(ze_kernel_handle_t, uint32_t x, uint32_t y, uint32_t z);
ze_result_t zeKernelSetArgumentValue(ze_kernel_handle_t, uint32_t index, size_t size, const void *value);

#endif
