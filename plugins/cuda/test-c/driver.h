/* Calls to the driver that the runtime has loaded, as a CUDA library in the program would make them. */
#ifndef DRIVER_H
#define DRIVER_H

#include "../../../ffi/cuda.h"
#include "check.h"
#include <dlfcn.h>

static inline void *driver_symbol(const char *name) { return dlsym(dlopen("libcuda.so.1", RTLD_NOW), name); }

#define DRIVER(name) ((__typeof__(name) *)driver_symbol(#name))

/* Only in the stand-in: how many calls or events there have been whose names begin with `prefix`. */
long stand_in_count(const char *prefix);
#define COUNT(prefix) DRIVER(stand_in_count)(prefix)

#endif
