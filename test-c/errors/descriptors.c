// A descriptor that points into pages without access is refused, as one that points to no memory is.
// The program stands between its compiler's code and the runtime, and hides the part that HIDDEN names.
// NEEDS: loader mistake
// EXIT: abort
#include "abi.h"
#include "cases.h"
#include <sys/mman.h>
#include <unistd.h>

static int hides(const char *part) { return getenv("HIDDEN") && strcmp(getenv("HIDDEN"), part) == 0; }

/* Three pages, of which only the middle one has no access. */
static char *pages_with_a_hole(size_t page) {
  char *pages = mmap(NULL, 3 * page, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(pages + page, page, PROT_NONE);
  return pages;
}

void __tgt_register_lib(__tgt_bin_desc *original) {
  static __tgt_bin_desc binary;
  static __tgt_device_image image;
  binary = *original, image = *original->images, binary.images = &image;
  size_t page = sysconf(_SC_PAGESIZE);
  char *pages = pages_with_a_hole(page), *hole = pages + page;

  if (hides("images")) binary.images = (void *)hole;
  if (hides("entries")) binary.entries_begin = (void *)hole, binary.entries_end = (void *)(hole + page);
  if (hides("middle-of-image")) image.start = pages, image.end = pages + 3 * page;
  RUNTIME(__tgt_register_lib)(&binary);
}

void __tgt_unregister_lib(__tgt_bin_desc *original) {}

// RUN: HIDDEN=nothing
// EXIT: 0
//
// RUN: HIDDEN=images
// STDERR: ^omptarget error: && the list of images at .* is not in the program's memory
// STDERR: {fatal}
//
// RUN: HIDDEN=entries
// STDERR: ^omptarget error: && the table of entries at .* is not in the program's memory
// STDERR: {fatal}
//
// RUN: HIDDEN=middle-of-image
// STDERR: ^omptarget error: && the device image at .* is not in the program's memory
// STDERR: {fatal}
CASE(launch) {
  int on_host = 1;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
  EXPECT(on_host, 0);
}
