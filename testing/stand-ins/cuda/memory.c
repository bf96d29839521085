/* Blocks of each kind of memory. */
#define _GNU_SOURCE
#include "stand_in.h"

#include <search.h>
#include <sys/mman.h>

static void *blocks;

/* Blocks that overlap are equal. */
static int compare(const void *first, const void *second) {
  const struct block *a = first, *b = second;
  return a->start + a->size <= b->start ? -1 : b->start + b->size <= a->start;
}

static struct block *overlapping(const void *start, size_t size) {
  struct block **found = tfind(&(struct block){.start = (char *)start, .size = size}, &blocks, compare);
  return found ? *found : NULL;
}

struct block *block_at(const void *address) { return overlapping(address, 1); }

bool holds(const struct block *block, const void *start, size_t size) {
  return size <= (size_t)(block->start + block->size - (const char *)start);
}

struct block *add_block(void *start, size_t size, enum kind kind) {
  struct block *block = zeroed(sizeof *block);
  *block = (struct block){start, size, kind, current};
  return *(struct block **)tsearch(block, &blocks, compare);
}

void remove_block(struct block *block) {
  REQUIRE(!is_read(block->start, block->size) && !is_written(block->start, block->size),
          "the %zu bytes at %p were released while a stream still uses them", block->size, (void *)block->start);
  tdelete(block, &blocks, compare);
  free(block);
}

/* Like the driver's, it is missing in a forked child. */
static void *host_memory(size_t size, enum kind kind) {
  void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return NULL;
  madvise(start, size, MADV_DONTFORK);
  return add_block(poison(start, size), size, kind)->start;
}

static void free_host_memory(struct block *block) {
  struct block gone = *block;
  remove_block(block);
  munmap(gone.start, gone.size);
}

CUresult cuMemGetInfo_v2(size_t *free, size_t *total) {
  ENTER(NEEDS_CONTEXT);
  *total = device_bytes();
  *free = *total - current->allocated;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *block, size_t size) {
  ENTER(NEEDS_CONTEXT);
  if (size == 0) return CUDA_ERROR_INVALID_VALUE;
  if (size > device_bytes() - current->allocated) return CUDA_ERROR_OUT_OF_MEMORY;
  current->allocated += size;
  *block = (CUdeviceptr)add_block(device_memory(size, ALIGNMENT), size, DEVICE)->start;
  return CUDA_SUCCESS;
}

CUresult cuMemAllocManaged(CUdeviceptr *block, size_t size, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  if (size == 0 || flags != CU_MEM_ATTACH_GLOBAL) return CUDA_ERROR_INVALID_VALUE;
  *block = (CUdeviceptr)host_memory(size, MANAGED);
  return *block ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAllocHost_v2(void **block, size_t size) {
  ENTER(NEEDS_CONTEXT);
  if (size == 0) return CUDA_ERROR_INVALID_VALUE;
  *block = host_memory(size, PINNED);
  return *block ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static struct block *block_from(const void *start, enum kind kind, enum kind other_kind) {
  struct block *block = block_at(start);
  REQUIRE(block && block->start == start && (block->kind == kind || block->kind == other_kind),
          "%p begins no block of the right kind", start);
  return block;
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  ENTER(NEEDS_CONTEXT);
  struct block *block = block_from((void *)address, DEVICE, MANAGED);
  if (block->kind == MANAGED) {
    free_host_memory(block);
  } else {
    block->context->allocated -= block->size;
    discard_device_memory(block->start, block->size);
    remove_block(block);
  }
  return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *address) {
  ENTER(NEEDS_CONTEXT);
  free_host_memory(block_from(address, PINNED, PINNED));
  return CUDA_SUCCESS;
}

CUresult cuMemHostRegister_v2(void *host, size_t size, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  if (!host || size == 0 || flags > 0xf) return CUDA_ERROR_INVALID_VALUE;
  if (overlapping(host, size)) return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  add_block(host, size, REGISTERED);
  return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *host) {
  ENTER(NEEDS_CONTEXT);
  remove_block(block_from(host, REGISTERED, REGISTERED));
  return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *address, void *host, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  struct block *block = block_at(host);
  if (flags || !block || block->kind < PINNED) return CUDA_ERROR_INVALID_VALUE;
  *address = (CUdeviceptr)host;
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, unsigned *attributes, void **values, CUdeviceptr address) {
  ENTER(NEEDS_CONTEXT);
  struct block *found = block_at((void *)address), block = found ? *found : (struct block){0};
  for (unsigned i = 0; i < count; i++) {
    switch (attributes[i]) {
      case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(void **)values[i] = block.start; break;
      case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)values[i] = block.size; break;
      default: violation("pointer attribute %u is not imitated", attributes[i]);
    }
  }
  return CUDA_SUCCESS;
}
