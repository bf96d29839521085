/* The probes of testing/mock/src/probes.rs and foreign.rs. */
#ifndef MOCK_H
#define MOCK_H

#include "routines.h"
#include <stdbool.h>

uint64_t mock_calls(const char *call);
bool mock_fail(const char *call, uint64_t number);
void mock_set_hook(void (*hook)(const char *call));
int64_t mock_live_blocks(void);
int64_t mock_live_objects(void);
void *mock_foreign_alloc(size_t size);
void mock_foreign_fill(void *to, uint8_t byte, size_t size);
void mock_foreign_finish(void);

/* The plugin is loaded by the runtime, so the program cannot link against it. */
#define MOCK(name) ((__typeof__(mock_##name) *)dlsym(dlopen(getenv("MOCK_PLUGIN"), RTLD_NOW), "mock_" #name))

/* How much `counter` grows while `statement` runs. */
#define GROWTH(counter, statement) ({ uint64_t before = (counter); statement; (counter) - before; })

#endif
