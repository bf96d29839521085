/* The least that the driver allows: `raw WORKLOAD COUNT IMAGE` prints nanoseconds per operation, like the benchmark.
 * `raw describe` prints what the script needs to know, and `raw hold` keeps the driver awake until its input ends. */
#include "raw.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SMALL_ARRAY = 1 << 10, MAX_IMAGE = 1 << 16 };

static void load_file(const char *path) {
  static _Alignas(8) char image[MAX_IMAGE];
  FILE *file = fopen(path, "rb");
  size_t size = file ? fread(image, 1, sizeof image, file) : 0;
  if (size == 0) err(1, "%s", path);
  load(image, size);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

static const struct {
  const char *name;
  size_t up, down;
  bool is_pinned, waits_once;
} workloads[] = {
    {.name = "startup"},
    {.name = "launch"},
    {.name = "launch-async", .waits_once = true},
    {.name = "roundtrip", .up = 3 * SMALL_ARRAY, .down = SMALL_ARRAY, .is_pinned = true},
    {.name = "bulk", .up = LARGE_ARRAY, .down = LARGE_ARRAY},
    {.name = "bulk-pinned", .up = LARGE_ARRAY, .down = LARGE_ARRAY, .is_pinned = true},
};

int main(int argc, char **argv) {
  start_driver();
  if (argc == 2 && strcmp(argv[1], "describe") == 0) return describe(), 0;
  if (argc == 2 && strcmp(argv[1], "hold") == 0) return getchar(), 0;
  for (size_t i = 0; argc == 4 && i < sizeof workloads / sizeof *workloads; i++) {
    if (strcmp(argv[1], workloads[i].name) != 0) continue;
    size_t up = workloads[i].up, down = workloads[i].down;
    long count = atol(argv[2]);
    load_file(argv[3]);
    void *host = up ? memset(workloads[i].is_pinned ? allocate_pinned(up) : malloc(up), 1, up) : NULL;
    operation(host, up, down, true);
    double began = now();
    for (long done = 1; done <= count; done++) operation(host, up, down, !workloads[i].waits_once || done == count);
    printf("%.1f\n", (now() - began) / count);
    return 0;
  }
  errx(2, "usage: raw describe | hold | WORKLOAD COUNT IMAGE");
}
