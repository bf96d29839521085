/* The driver's allocations, and which GPUs reach them. */
#include "stand_in.h"

#include <errno.h>
#include <sys/mman.h>

struct block {
  struct block *next;
  /* The two differ for locked memory where there is no SVM. */
  uint64_t address, host_address, size;
  /* -1 for host memory. */
  int gpu;
  bool is_hidden;
  /* A bit for each GPU. */
  unsigned mapped;
};

bool has_xnack;
/* Ranges of the program's own memory are apart: ROCr never tells when it is done with one. */
static struct block *blocks, *ranges;
static size_t allocated[MAX_GPUS];
static int exposures;

static struct block *add(struct block **list, struct block block) {
  block.next = *list;
  return *list = memcpy(zeroed(sizeof block), &block, sizeof block);
}

static bool holds(const struct block *block, uint64_t address, size_t size) {
  return address - block->address < block->size && size <= block->address + block->size - address;
}

static struct block *block_at(uint64_t address) {
  struct block *block = blocks;
  while (block && !holds(block, address, 1)) block = block->next;
  return block;
}

static struct block **link_to(uint64_t handle) {
  struct block **link = &blocks;
  while (*link && (uintptr_t)*link != handle) link = &(*link)->next;
  REQUIRE(*link, "a block was used after it was freed");
  return link;
}

size_t free_bytes(int gpu) { return gpu_bytes() - allocated[gpu]; }

int allocate_memory(struct kfd_ioctl_alloc_memory_of_gpu_args *request) {
  uint64_t address = request->va_addr;
  struct block block = {.address = address, .host_address = address, .size = request->size, .gpu = -1};
  count_and_inject("driver allocation");
  if (request->flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM) {
    block.gpu = gpu_index(request->gpu_id);
    block.is_hidden = !(request->flags & KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC);
    if (block.size > free_bytes(block.gpu)) return ENOMEM;
    allocated[block.gpu] += block.size;
  }
  if (request->flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR) {
    block.host_address = request->mmap_offset;
  } else {
    request->mmap_offset = block.is_hidden ? VRAM_OFFSET : MEMORY_OFFSET;
  }
  request->handle = (uintptr_t)add(&blocks, block);
  return 0;
}

void free_memory(uint64_t handle) {
  struct block **link = link_to(handle), *block = *link;
  if (block->gpu >= 0) allocated[block->gpu] -= block->size;
  forget_images(block->address, block->size);
  *link = block->next;
  free(block);
}

void map_memory(struct kfd_ioctl_map_memory_to_gpu_args *request, bool mapped) {
  struct block *block = *link_to(request->handle);
  const uint32_t *ids = (const uint32_t *)request->device_ids_array_ptr;
  for (request->n_success = 0; request->n_success < request->n_devices; request->n_success++) {
    int gpu = gpu_index(ids[request->n_success]);
    if (mapped && block->gpu >= 0 && block->gpu != gpu) count_and_inject("peer mapping");
    block->mapped = mapped ? block->mapped | 1u << gpu : block->mapped & ~(1u << gpu);
  }
}

void register_range(const struct kfd_ioctl_svm_args *request) {
  unsigned mapped = 0;
  for (const struct kfd_ioctl_svm_attribute *at = request->attrs; at < request->attrs + request->nattr; at++) {
    if (at->type == KFD_IOCTL_SVM_ATTR_ACCESS_IN_PLACE) mapped |= 1u << gpu_index(at->value);
  }
  if (mapped) add(&ranges, (struct block){.address = request->start_addr, .size = request->size, .mapped = mapped});
}

void expose_vram(bool exposed) {
  if (exposed ? exposures++ : --exposures) return;
  for (struct block *block = blocks; block; block = block->next) {
    if (block->is_hidden) mprotect((void *)block->address, block->size, exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
  }
}

bool is_vram_exposed(void) { return exposures > 0; }
bool is_allocated(uint64_t address) { return block_at(address); }
int owner_of(uint64_t address) { return block_at(address) ? block_at(address)->gpu : -1; }
bool is_vram(uint64_t address) { return owner_of(address) >= 0; }

void *reach(int gpu, uint64_t address, size_t size, const char *what) {
  struct block *block = block_at(address);
  if (block) {
    REQUIRE(holds(block, address, size), "%s runs past its block: %zu bytes at %#lx", what, size, address);
    REQUIRE(block->mapped >> gpu & 1, "%s at %#lx is not mapped on GPU %d", what, address, gpu);
    return (void *)(block->host_address + (address - block->address));
  }
  block = ranges;
  while (block && !(holds(block, address, size) && block->mapped >> gpu & 1)) block = block->next;
  /* Even with xnack: ROCr's interface promises copies only for memory that it knows. */
  REQUIRE(block, "%s is pageable or freed memory: %zu bytes at %#lx", what, size, address);
  return (void *)address;
}
