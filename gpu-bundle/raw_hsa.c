/* The raw baseline on ROCr, AMD's HSA runtime. Pageable memory is locked for the length of each operation. */
#define _GNU_SOURCE
#include "raw.h"

#include <dlfcn.h>
#include <hsa/hsa_ext_amd.h>
#include <stdio.h>
#include <string.h>

enum { PACKETS = 4096, ARGUMENT_BYTES = 4096 };
enum { UPLOAD, KERNEL, DOWNLOAD, SIGNALS };

static hsa_agent_t cpu, gpu;
static int gpu_count;
static hsa_queue_t *queue;
static hsa_signal_t signals[SIGNALS];
static hsa_kernel_dispatch_packet_t launch = {
    .setup = 1,
    .workgroup_size_x = THREADS,
    .workgroup_size_y = 1,
    .workgroup_size_z = 1,
    .grid_size_x = THREADS,
    .grid_size_y = 1,
    .grid_size_z = 1,
};
static void *device_memory, *pinned;

static hsa_status_t note_agent(hsa_agent_t agent, void *unused) {
  (void)unused;
  hsa_device_type_t type;
  MUST(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
  if (type == HSA_DEVICE_TYPE_CPU && !cpu.handle) cpu = agent;
  if (type == HSA_DEVICE_TYPE_GPU && !gpu_count++) gpu = agent;
  return HSA_STATUS_SUCCESS;
}

void start_driver(void) {
  MUST(hsa_init());
  MUST(hsa_iterate_agents(note_agent, NULL));
  if (!gpu_count) errx(1, "ROCr sees no AMD GPU");
}

void describe(void) {
  Dl_info driver;
  char name[65] = "", processor[65] = "";
  uint16_t major, minor;
  dladdr(dlsym(RTLD_NEXT, "hsa_init"), &driver);
  MUST(hsa_system_get_info(HSA_SYSTEM_INFO_VERSION_MAJOR, &major));
  MUST(hsa_system_get_info(HSA_SYSTEM_INFO_VERSION_MINOR, &minor));
  MUST(hsa_agent_get_info(gpu, (hsa_agent_info_t)HSA_AMD_AGENT_INFO_PRODUCT_NAME, name));
  MUST(hsa_agent_get_info(gpu, HSA_AGENT_INFO_NAME, processor));
  printf("%s\nHSA runtime %d.%d\n%d\n%s\n%s\n", driver.dli_fname, major, minor, gpu_count, name, processor);
}

struct request {
  uint32_t flag;
  size_t size;
  void *block;
};

static hsa_status_t allocate_if_suited(hsa_amd_memory_pool_t pool, void *data) {
  struct request *request = data;
  uint32_t flags = 0;
  hsa_amd_memory_pool_get_info(pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, &flags);
  if (request->block || !(flags & request->flag)) return HSA_STATUS_SUCCESS;
  return hsa_amd_memory_pool_allocate(pool, request->size, 0, &request->block);
}

/* From the agent's first pool that has the flag. */
static void *allocate(hsa_agent_t agent, uint32_t flag, size_t size) {
  struct request request = {flag, size, NULL};
  MUST(hsa_amd_agent_iterate_memory_pools(agent, allocate_if_suited, &request));
  MUST(hsa_amd_agents_allow_access(1, &gpu, NULL, request.block));
  return request.block;
}

void load(const void *image, size_t size) {
  hsa_code_object_reader_t reader;
  hsa_executable_t executable;
  hsa_executable_symbol_t kernel;
  hsa_profile_t profile;
  MUST(hsa_agent_get_info(gpu, HSA_AGENT_INFO_PROFILE, &profile));
  MUST(hsa_code_object_reader_create_from_memory(image, size, &reader));
  MUST(hsa_executable_create_alt(profile, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL, &executable));
  MUST(hsa_executable_load_agent_code_object(executable, gpu, reader, NULL, NULL));
  MUST(hsa_executable_freeze(executable, NULL));
  MUST(hsa_executable_get_symbol_by_name(executable, "empty.kd", &gpu, &kernel));
  MUST(hsa_executable_symbol_get_info(kernel, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &launch.kernel_object));
  MUST(hsa_queue_create(gpu, PACKETS, HSA_QUEUE_TYPE_SINGLE, NULL, NULL, UINT32_MAX, UINT32_MAX, &queue));
  for (int i = 0; i < SIGNALS; i++) MUST(hsa_signal_create(0, 0, NULL, &signals[i]));
  device_memory = allocate(gpu, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED, LARGE_ARRAY);
  launch.kernarg_address = allocate(cpu, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT, ARGUMENT_BYTES);
  memset(launch.kernarg_address, 0, ARGUMENT_BYTES);
}

void *allocate_pinned(size_t size) {
  return pinned = allocate(cpu, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED, size);
}

/* Each packet follows the last, with the fences that the runtime gives its own. */
static void submit(hsa_packet_type_t type, const void *packet) {
  uint64_t index = hsa_queue_add_write_index_relaxed(queue, 1);
  while (index - hsa_queue_load_read_index_scacquire(queue) >= PACKETS) {
  }
  uint32_t *slot = (uint32_t *)((hsa_kernel_dispatch_packet_t *)queue->base_address + index % PACKETS), first;
  memcpy(&first, packet, sizeof first);
  memcpy(slot + 1, (const char *)packet + sizeof first, sizeof launch - sizeof first);
  first |= type | 1 << HSA_PACKET_HEADER_BARRIER | HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE |
           HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE;
  __atomic_store_n(slot, first, __ATOMIC_RELEASE);
  hsa_signal_store_screlease(queue->doorbell_signal, index);
}

static hsa_signal_t armed(int which) {
  hsa_signal_silent_store_relaxed(signals[which], 1);
  return signals[which];
}

void operation(void *host, size_t up, size_t down, bool waits) {
  void *for_gpu = host;
  if (host != pinned) MUST(hsa_amd_memory_lock(host, up, &gpu, 1, &for_gpu));
  if (up) {
    MUST(hsa_amd_memory_async_copy(device_memory, gpu, for_gpu, cpu, up, 0, NULL, armed(UPLOAD)));
    submit(HSA_PACKET_TYPE_BARRIER_AND, &(hsa_barrier_and_packet_t){.dep_signal = {signals[UPLOAD]}});
  }
  launch.completion_signal = waits ? armed(KERNEL) : (hsa_signal_t){0};
  submit(HSA_PACKET_TYPE_KERNEL_DISPATCH, &launch);
  if (down) MUST(hsa_amd_memory_async_copy(for_gpu, cpu, device_memory, gpu, down, 1, &signals[KERNEL], armed(DOWNLOAD)));
  hsa_signal_t last = signals[down ? DOWNLOAD : KERNEL];
  while (waits && hsa_signal_wait_scacquire(last, HSA_SIGNAL_CONDITION_LT, 1, UINT64_MAX, HSA_WAIT_STATE_ACTIVE) > 0) {
  }
  if (host != pinned) MUST(hsa_amd_memory_unlock(host));
}
