/* The probes of testing/mock/src/probes.rs. */
#ifndef MOCK_H
#define MOCK_H

#include "routines.h"
#include <stdbool.h>

uint64_t mock_calls(const char *call);
bool mock_fail(const char *call, uint64_t number);
void mock_set_hook(void (*hook)(const char *call));
int64_t mock_live_blocks(void);
int64_t mock_live_objects(void);

/* The plugin is loaded by the runtime, so the program cannot link against it. */
#define MOCK(name) ((__typeof__(mock_##name) *)dlsym(dlopen(getenv("MOCK_PLUGIN"), RTLD_NOW), "mock_" #name))

#endif
