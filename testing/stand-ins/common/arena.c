/* Device memory lies in one range of addresses, which faults when the host touches it. */
#include "common.h"

#include <string.h>
#include <sys/mman.h>

enum { POISONED_BYTES = 1 << 20 };
#ifndef ARENA_BITS
#define ARENA_BITS 40
#endif
static const size_t ARENA_BYTES = (size_t)1 << ARENA_BITS;

static char *arena;
static size_t arena_used;
static int exposures;

static void protect(void *pages, size_t length, bool exposed) {
  REQUIRE(!length || !mprotect(pages, length, exposed ? PROT_READ | PROT_WRITE : PROT_NONE), "mprotect failed");
}

void expose_device(bool exposed) {
  if (exposed ? exposures++ : --exposures) return;
  protect(arena, arena_used, exposed);
}

bool is_device_address(const void *address) { return arena && (size_t)((const char *)address - arena) < ARENA_BYTES; }

void *poison(void *start, size_t size) { return memset(start, POISON, size < POISONED_BYTES ? size : POISONED_BYTES); }

void *device_memory(size_t size, size_t alignment) {
  if (!arena) arena = mmap(NULL, ARENA_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  /* The offset also keeps blocks from adjoining. */
  size_t offset = alignment ? alignment : 1, length = round_up(offset + size, PAGE);
  REQUIRE(arena != MAP_FAILED && arena_used + length <= ARENA_BYTES, "the stand-in has run out of addresses");
  char *pages = arena + arena_used;
  arena_used += length;
  protect(pages, length, true);
  poison(pages + offset, size);
  protect(pages, length, exposures > 0);
  return pages + offset;
}

void discard_device_memory(void *start, size_t size) {
  size_t offset = (uintptr_t)start % PAGE;
  madvise((char *)start - offset, offset + size, MADV_DONTNEED);
}
