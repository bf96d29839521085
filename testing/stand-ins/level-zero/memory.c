/* Blocks of each kind of memory. */
#include "stand_in.h"

#include <sys/mman.h>

static const char *const PLACE_NAMES[] = {"device", "host", "shared", "global", "imported"};
static struct block *blocks;

/* With a page to spare, so that no block adjoins another. */
static size_t span(size_t size) { return round_up(size + PAGE, PAGE); }

struct block *add_block(void *start, size_t size, enum place place, ze_device_handle_t device) {
  struct block *block = create(BLOCK, sizeof *block);
  *block = (struct block){.start = start, .size = size, .place = place, .device = device, .next = blocks};
  return blocks = block;
}

void remove_block(struct block *block) {
  REQUIRE(!block->uses, "pending commands use the %s block at %p", PLACE_NAMES[block->place], (void *)block->start);
  struct block **link = &blocks;
  while (*link != block) link = &(*link)->next;
  *link = block->next;
  destroy(BLOCK, block);
}

struct block *block_at(const void *address) {
  struct block *block = blocks;
  while (block && (size_t)((const char *)address - block->start) >= block->size) block = block->next;
  return block;
}

struct block *reached_block(ze_device_handle_t device, const void *start, size_t size) {
  struct block *block = block_at(start);
  REQUIRE(block || !is_device_address(start), "%p is device memory outside every block", start);
  if (!block) return NULL;
  REQUIRE((const char *)start + size <= block->start + block->size, "%zu bytes at %p overrun their block", size, start);
  REQUIRE(!block->device || block->device == device || (block->place == DEVICE && are_peers(device, block->device)),
          "device %d does not reach %s memory of device %d", device->number, PLACE_NAMES[block->place],
          block->device->number);
  return block;
}

/* No more aligned than it has to be. */
static void *host_memory(size_t size, size_t alignment) {
  char *pages = mmap(NULL, span(size), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(pages != MAP_FAILED, "mmap failed");
  return poison(pages + alignment % PAGE, size);
}

static ze_result_t allocate(enum place place, ze_device_handle_t device, const void *extension, size_t size,
                            size_t alignment, void **out) {
  const ze_relaxed_allocation_limits_exp_desc_t *relaxed = extension;
  if (relaxed) REQUIRE_TYPE(relaxed, RELAXED_ALLOCATION_LIMITS_EXP_DESC);
  REQUIRE(size && alignment <= PAGE, "the size is 0, or the alignment beyond a page");
  if (is_lost()) return ZE_RESULT_ERROR_DEVICE_LOST;
  if (size > ORDINARY_BLOCK_BYTES && !(relaxed && relaxed->flags == ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE))
    return ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
  if (size > MEMORY_BYTES)
    return place == HOST ? ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY : ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
  *out = place == DEVICE ? device_memory(size, alignment) : host_memory(size, alignment);
  add_block(*out, size, place, device);
  trace("allocate %s %zu\n", PLACE_NAMES[place], size);
  return ZE_RESULT_SUCCESS;
}

static ze_result_t allocate_device(ze_context_handle_t context, const ze_device_mem_alloc_desc_t *description,
                                   size_t size, size_t alignment, ze_device_handle_t device, void **out) {
  ENTER(zeMemAllocDevice);
  alive(CONTEXT, context);
  REQUIRE_TYPE(description, DEVICE_MEM_ALLOC_DESC);
  return allocate(DEVICE, device, description->pNext, size, alignment, out);
}

static ze_result_t allocate_host(ze_context_handle_t context, const ze_host_mem_alloc_desc_t *description, size_t size,
                                 size_t alignment, void **out) {
  ENTER(zeMemAllocHost);
  alive(CONTEXT, context);
  REQUIRE_TYPE(description, HOST_MEM_ALLOC_DESC);
  return allocate(HOST, NULL, description->pNext, size, alignment, out);
}

static ze_result_t allocate_shared(ze_context_handle_t context, const ze_device_mem_alloc_desc_t *on_device,
                                   const ze_host_mem_alloc_desc_t *on_host, size_t size, size_t alignment,
                                   ze_device_handle_t device, void **out) {
  ENTER(zeMemAllocShared);
  alive(CONTEXT, context);
  REQUIRE_TYPE(on_device, DEVICE_MEM_ALLOC_DESC);
  REQUIRE_TYPE(on_host, HOST_MEM_ALLOC_DESC);
  REQUIRE(device, "no device has cross-device shared memory");
  return allocate(SHARED, device, on_device->pNext, size, alignment, out);
}

/* Allocation overcommits, as in Intel's driver: memory runs out here. */
ze_result_t make_resident(ze_context_handle_t, ze_device_handle_t device, void *start, size_t size) {
  ENTER(zeContextMakeMemoryResident);
  struct block *block = reached_block(device, start, size);
  REQUIRE(block && !block->is_resident, "%p is no new block of the device", start);
  size_t taken = block->device ? block->size : 0;
  if (device->resident_bytes + taken > MEMORY_BYTES) return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
  device->resident_bytes += taken;
  block->is_resident = true;
  trace("resident %s\n", PLACE_NAMES[block->place]);
  return ZE_RESULT_SUCCESS;
}

static ze_result_t free_block(ze_context_handle_t context, void *start) {
  ENTER(zeMemFree);
  alive(CONTEXT, context);
  struct block *block = block_at(start);
  REQUIRE(block && block->start == start && block->place < GLOBAL, "%p starts no allocation", start);
  trace("free %s %zu\n", PLACE_NAMES[block->place], block->size);
  if (block->is_resident && block->device) block->device->resident_bytes -= block->size;
  if (block->place == DEVICE)
    discard_device_memory(start, block->size);
  else
    munmap((char *)start - (uintptr_t)start % PAGE, span(block->size));
  remove_block(block);
  return ZE_RESULT_SUCCESS;
}

ze_result_t import_pointer(ze_driver_handle_t, void *start, size_t size) {
  ENTER(zexDriverImportExternalPointer);
  struct block *block = block_at(start);
  if (!block)
    add_block(start, size, IMPORTED, NULL);
  else if (block->place != IMPORTED || block->start != start || block->size < size)
    return ZE_RESULT_ERROR_OVERLAPPING_REGIONS;
  return ZE_RESULT_SUCCESS;
}

ze_result_t release_pointer(ze_driver_handle_t, void *start) {
  ENTER(zexDriverReleaseImportedPointer);
  struct block *block = block_at(start);
  REQUIRE(block && block->place == IMPORTED, "%p is not imported", start);
  remove_block(block);
  return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetMemProcAddrTable(ze_api_version_t, ze_mem_dditable_t *table) {
  table->pfnAllocDevice = allocate_device;
  table->pfnAllocHost = allocate_host;
  table->pfnAllocShared = allocate_shared;
  table->pfnFree = free_block;
  return ZE_RESULT_SUCCESS;
}
