/* Calls to the ROCr that the runtime has loaded, as a library in the program would make them. */
#ifndef ROCR_H
#define ROCR_H

#include "../hsa.h"
#include "check.h"
#include <dlfcn.h>

#define ROCR(name) ((__typeof__(name) *)dlsym(dlopen("libhsa-runtime64.so.1", RTLD_NOW), #name))

/* Only over the stand-in: how many calls or events there have been whose names begin with `prefix`. */
#define COUNT(prefix) ((long (*)(const char *))dlsym(dlopen(NULL, RTLD_NOW), "stand_in_count"))(prefix)

static inline void offload(void) {
  int values[8] = {1};
#pragma omp target map(tofrom : values)
  values[0] += !omp_is_initial_device();
  EXPECT(values[0], 2);
}

/* Whether a mapping is the host's own memory, which no copy then touches. */
static inline int maps_in_place(void) {
  offload();
  int values[100] = {1};
  uintptr_t seen = 0;
  long copies = COUNT("hsa_amd_memory_async_copy");
#pragma omp target map(tofrom : values) map(from : seen)
  values[0] += !omp_is_initial_device(), seen = (uintptr_t)values;
  EXPECT(values[0], 2);
  EXPECT(COUNT("hsa_amd_memory_async_copy") == copies, seen == (uintptr_t)values);
  return seen == (uintptr_t)values;
}

#endif
