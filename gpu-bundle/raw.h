/* What the raw baseline needs of a vendor's driver. A failure ends the process. */
#ifndef RAW_H
#define RAW_H

#include <err.h>
#include <stdbool.h>
#include <stddef.h>

#define MUST(call) must((call), #call)

enum { LARGE_ARRAY = 64 << 20, THREADS = 128 };

static inline void must(unsigned status, const char *call) {
  if (status != 0) errx(1, "%s failed with status %u", call, status);
}

void start_driver(void);
/* Prints a line each: the driver's file, its version in words, the number of GPUs, the first one's name and its
 * architecture. */
void describe(void);
/* Loads the kernel `empty` on the first GPU, and allocates LARGE_ARRAY bytes there. */
void load(const void *image, size_t size);
void *allocate_pinned(size_t size);
/* Uploads, launches and downloads, in that order. An operation that does not wait copies nothing. */
void operation(void *host, size_t up, size_t down, bool waits);

#endif
