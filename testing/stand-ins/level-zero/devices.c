/* The driver, its devices and what they say about themselves. */
#include "stand_in.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct _ze_device_handle_t devices[MOST_DEVICES];
int device_count;

static ze_result_t init(ze_init_flags_t) {
  ENTER(zeInit);
  const char *setting = getenv("ZE_STAND_IN_DEVICES");
  char *kinds = strdup(setting ? setting : "discrete,discrete"), *rest;
  device_count = 0;
  for (char *kind = strtok_r(kinds, ",", &rest); kind; kind = strtok_r(NULL, ",", &rest)) {
    bool is_integrated = !strcmp(kind, "integrated");
    REQUIRE(device_count < MOST_DEVICES && (is_integrated || !strcmp(kind, "discrete")), "bad ZE_STAND_IN_DEVICES");
    devices[device_count].number = device_count;
    devices[device_count].is_integrated = is_integrated;
    devices[device_count++].model = is_integrated ? 0xf001 : 0xf002;
  }
  free(kinds);
  return ZE_RESULT_SUCCESS;
}

static ze_result_t get_drivers(uint32_t *count, ze_driver_handle_t *drivers) {
  ENTER(zeDriverGet);
  if (how_many(count, drivers, 1)) drivers[0] = (ze_driver_handle_t)&device_count;
  return ZE_RESULT_SUCCESS;
}

static ze_result_t get_driver_properties(ze_driver_handle_t, ze_driver_properties_t *properties) {
  ENTER(zeDriverGetProperties);
  REQUIRE_TYPE(properties, DRIVER_PROPERTIES);
  /* Like that of Intel's driver, the UUID differs from run to run. */
  snprintf((char *)properties->uuid.id, sizeof properties->uuid, "%d", getpid());
  properties->driverVersion = has_quirk("old") ? 0x01030001 : 0x01030002;
  return ZE_RESULT_SUCCESS;
}

static ze_result_t get_extension(ze_driver_handle_t, const char *name, void **function) {
  ENTER(zeDriverGetExtensionFunctionAddress);
  if (!strcmp(name, "zexDriverImportExternalPointer"))
    *function = (void *)import_pointer;
  else if (!strcmp(name, "zexDriverReleaseImportedPointer"))
    *function = (void *)release_pointer;
  else
    return ZE_RESULT_ERROR_INVALID_ARGUMENT;
  return ZE_RESULT_SUCCESS;
}

static ze_result_t get_devices(ze_driver_handle_t, uint32_t *count, ze_device_handle_t *handles) {
  ENTER(zeDeviceGet);
  for (uint32_t i = 0; i < how_many(count, handles, device_count); i++) handles[i] = &devices[i];
  return ZE_RESULT_SUCCESS;
}

static ze_result_t get_properties(ze_device_handle_t device, ze_device_properties_t *properties) {
  ENTER(zeDeviceGetProperties);
  REQUIRE_TYPE(properties, DEVICE_PROPERTIES);
  *properties = (ze_device_properties_t){
      .stype = properties->stype,
      .type = ZE_DEVICE_TYPE_GPU,
      .vendorId = 0x8086,
      .deviceId = device->model,
      .flags = device->is_integrated ? ZE_DEVICE_PROPERTY_FLAG_INTEGRATED : 0,
      .maxMemAllocSize = ORDINARY_BLOCK_BYTES,
      .numThreadsPerEU = 8,
      .numEUsPerSubslice = 16,
      .numSubslicesPerSlice = 4,
      .numSlices = device->is_integrated ? 1 : 8,
      .uuid = {{0x86, 0x80, [15] = device->number}},
  };
  sprintf(properties->name, "Stand-in %s GPU", device->is_integrated ? "integrated" : "discrete");
  return ZE_RESULT_SUCCESS;
}

static ze_result_t get_compute_properties(ze_device_handle_t, ze_device_compute_properties_t *properties) {
  ENTER(zeDeviceGetComputeProperties);
  REQUIRE_TYPE(properties, DEVICE_COMPUTE_PROPERTIES);
  properties->maxTotalGroupSize = DEVICE_THREADS;
  properties->maxGroupSizeX = properties->maxGroupSizeY = properties->maxGroupSizeZ = DEVICE_THREADS;
  properties->maxGroupCountX = properties->maxGroupCountY = properties->maxGroupCountZ = UINT32_MAX;
  properties->maxSharedLocalMemory = LOCAL_BYTES;
  properties->numSubGroupSizes = 1;
  properties->subGroupSizes[0] = SUBGROUP;
  return ZE_RESULT_SUCCESS;
}

static ze_result_t get_module_properties(ze_device_handle_t, ze_device_module_properties_t *properties) {
  ENTER(zeDeviceGetModuleProperties);
  REQUIRE_TYPE(properties, DEVICE_MODULE_PROPERTIES);
  properties->spirvVersionSupported = has_quirk("no-spirv") ? 0 : ZE_MAKE_VERSION(1, 4);
  properties->flags = ZE_DEVICE_MODULE_FLAG_FP64;
  return ZE_RESULT_SUCCESS;
}

/* The copy engine comes first, so that ordinal 0 is no safe guess. */
static ze_result_t get_queue_groups(ze_device_handle_t, uint32_t *count, ze_command_queue_group_properties_t *groups) {
  ENTER(zeDeviceGetCommandQueueGroupProperties);
  for (uint32_t i = 0; i < how_many(count, groups, 2); i++) {
    REQUIRE_TYPE(&groups[i], COMMAND_QUEUE_GROUP_PROPERTIES);
    groups[i].flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY;
    if (i == COMPUTE_GROUP) groups[i].flags |= ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE;
    groups[i].maxMemoryFillPatternSize = 1;
    groups[i].numQueues = 1;
  }
  return ZE_RESULT_SUCCESS;
}

static ze_result_t get_memories(ze_device_handle_t, uint32_t *count, ze_device_memory_properties_t *memories) {
  ENTER(zeDeviceGetMemoryProperties);
  for (uint32_t i = 0; i < how_many(count, memories, 2); i++) {
    REQUIRE_TYPE(&memories[i], DEVICE_MEMORY_PROPERTIES);
    memories[i].totalSize = MEMORY_BYTES / 2;
  }
  return ZE_RESULT_SUCCESS;
}

static ze_result_t get_access(ze_device_handle_t, ze_device_memory_access_properties_t *access) {
  ENTER(zeDeviceGetMemoryAccessProperties);
  REQUIRE_TYPE(access, DEVICE_MEMORY_ACCESS_PROPERTIES);
  access->hostAllocCapabilities = access->deviceAllocCapabilities = ZE_MEMORY_ACCESS_CAP_FLAG_RW;
  access->sharedSingleDeviceAllocCapabilities = ZE_MEMORY_ACCESS_CAP_FLAG_RW;
  access->sharedSystemAllocCapabilities = has_quirk("system-memory") ? ZE_MEMORY_ACCESS_CAP_FLAG_RW : 0;
  return ZE_RESULT_SUCCESS;
}

bool are_peers(ze_device_handle_t device, ze_device_handle_t other) {
  return device == other || (!device->is_integrated && !other->is_integrated && !has_quirk("no-peers"));
}

static ze_result_t can_access_peer(ze_device_handle_t device, ze_device_handle_t peer, ze_bool_t *answer) {
  ENTER(zeDeviceCanAccessPeer);
  REQUIRE(peer >= devices && peer < devices + device_count, "the peer is another driver's");
  *answer = are_peers(device, peer);
  return ZE_RESULT_SUCCESS;
}

static ze_result_t create_context(ze_driver_handle_t, const ze_context_desc_t *description, ze_context_handle_t *out) {
  ENTER(zeContextCreate);
  static bool has_context;
  REQUIRE_TYPE(description, CONTEXT_DESC);
  REQUIRE(!has_context, "the stand-in models one context");
  has_context = true;
  *out = create(CONTEXT, 0);
  return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetGlobalProcAddrTable(ze_api_version_t, ze_global_dditable_t *table) {
  table->pfnInit = init;
  return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetDriverProcAddrTable(ze_api_version_t, ze_driver_dditable_t *table) {
  table->pfnGet = get_drivers;
  table->pfnGetProperties = get_driver_properties;
  table->pfnGetExtensionFunctionAddress = get_extension;
  return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetDeviceProcAddrTable(ze_api_version_t, ze_device_dditable_t *table) {
  table->pfnGet = get_devices;
  table->pfnGetProperties = get_properties;
  table->pfnGetComputeProperties = get_compute_properties;
  table->pfnGetModuleProperties = get_module_properties;
  table->pfnGetCommandQueueGroupProperties = get_queue_groups;
  table->pfnGetMemoryProperties = get_memories;
  table->pfnGetMemoryAccessProperties = get_access;
  table->pfnCanAccessPeer = can_access_peer;
  return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetContextProcAddrTable(ze_api_version_t, ze_context_dditable_t *table) {
  table->pfnCreate = create_context;
  table->pfnMakeMemoryResident = make_resident;
  return ZE_RESULT_SUCCESS;
}
