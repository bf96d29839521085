/* A Level Zero driver for tests, which the real loader opens through ZE_ENABLE_ALT_DRIVERS.
 *
 * It uses all the freedom that the specification gives a driver, and ends the process with status 99 when the caller
 * breaks one of the specification's rules. docs/testing-gpus.md lists its settings. */
#ifndef STAND_IN_H
#define STAND_IN_H

#include "device_runtime.h"

#include <level_zero/ze_ddi.h>
#include <pthread.h>

enum { MOST_DEVICES = 8, COMPUTE_GROUP = 1, COPY_GROUP = 0 };
enum { SUBGROUP = 16, DEVICE_THREADS = 1024, KERNEL_THREADS = 512, LOCAL_BYTES = 64 << 10 };
#define MEMORY_BYTES (2ull << 30)
#define ORDINARY_BLOCK_BYTES (64ull << 20)

/* ---- calls.c: what every call does ---- */

/* Takes the driver's one lock until the function returns, and returns an injected error if one is due. */
#define ENTER(name)                                                          \
  __attribute__((cleanup(leave))) const ze_result_t injected = enter(#name); \
  if (injected)                                                              \
  return injected

#define REQUIRE_TYPE(structure, type) \
  REQUIRE((structure)->stype == ZE_STRUCTURE_TYPE_##type, "the structure is not tagged " #type)

ze_result_t enter(const char *name);
void leave(const ze_result_t *);
bool has_quirk(const char *name);
bool is_lost(void);
/* For calls that give a number first: sets `*count`, and says how many of `available` items to write. */
uint32_t how_many(uint32_t *count, const void *items, uint32_t available);

enum kind { CONTEXT, LIST, QUEUE, POOL, EVENT, BLOCK, MODULE, LOG, KERNEL, KINDS };

/* Handles are zeroed memory that is never reused, so that a stale one is always noticed. */
void *create(enum kind kind, size_t size);
void *alive(enum kind kind, const void *handle);
void destroy(enum kind kind, void *handle);

/* ---- devices.c ---- */

struct _ze_device_handle_t {
  int number;
  bool is_integrated;
  uint32_t model;
  size_t resident_bytes;
};

extern int device_count;
bool are_peers(ze_device_handle_t device, ze_device_handle_t other);

/* ---- memory.c ---- */

enum place { DEVICE, HOST, SHARED, GLOBAL, IMPORTED };

struct block {
  char *start;
  size_t size;
  enum place place;
  ze_device_handle_t device;
  bool is_resident;
  int uses; /* by pending commands */
  struct block *next;
};

struct block *add_block(void *start, size_t size, enum place place, ze_device_handle_t device);
void remove_block(struct block *block);
struct block *block_at(const void *address);
/* The block of a range that `device` must reach, or null for the program's own memory. */
struct block *reached_block(ze_device_handle_t device, const void *start, size_t size);
ze_result_t make_resident(ze_context_handle_t, ze_device_handle_t, void *start, size_t size);
ze_result_t import_pointer(ze_driver_handle_t, void *start, size_t size);
ze_result_t release_pointer(ze_driver_handle_t, void *start);

/* ---- spirv.c ---- */

struct entry_point {
  const char *name;
  uint32_t count;
  struct parameter {
    size_t size;
    bool is_pointer, is_local;
  } *parameters;
};

struct variable {
  const char *name;
  bool is_exported;
  size_t size;
  void *value; /* pointers in it are null */
};

struct spirv {
  struct entry_point *kernels;
  struct variable *variables;
  const char **imports;
  size_t kernel_count, variable_count, import_count;
};

/* The result points into the words. */
bool read_spirv(const uint32_t *words, size_t count, struct spirv *spirv);

/* ---- modules.c and kernels.c ---- */

struct _ze_module_handle_t {
  ze_device_handle_t device;
  uint32_t *words;
  size_t size;
  struct spirv spirv;
  struct block **globals; /* one for each variable */
  struct proxy *proxy;
  bool is_linked, exports_globals;
  int kernels;
};

struct launch;

/* Takes a copy of the kernel's arguments. */
struct launch *prepare_launch(ze_kernel_handle_t kernel, ze_device_handle_t device, const ze_group_count_t *teams);
/* Frees the launch too. */
void run_launch(struct launch *launch);

/* ---- commands.c ---- */

/* The pending commands of this thread, and of those that have ended. */
size_t abandoned_commands(void);

#endif
