/* A stand-in for libcuda.so.1 that is stricter than NVIDIA's. docs/testing-gpus.md lists its checks and settings.
 *
 * One lock covers all state: every exported function begins with ENTER. */
#ifndef STAND_IN_H
#define STAND_IN_H

#include "device_runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#pragma GCC visibility push(default)
#include "constants.h"
#pragma GCC visibility pop

/* ---- calls.c ---- */

enum needs { NEEDS_NOTHING, NEEDS_INIT, NEEDS_CONTEXT };

/* Takes the lock until the function returns, counts the call, and returns at once if it is to fail. */
#define ENTER(needs)                                                                  \
  __attribute__((cleanup(leave))) const CUresult entered = enter(__func__, (needs)); \
  if (entered != CUDA_SUCCESS) return entered

CUresult enter(const char *function, enum needs needs);
void leave(const CUresult *unused);
/* What a pending kernel's fault, once it has happened, makes every call return. */
extern CUresult sticky;
/* Set while a kernel runs, without the lock. Other threads may then allocate, as the kernel may be waiting for that.
 * Their other calls wait for its end. */
extern bool is_kernel_running;

/* ---- devices.c ---- */

enum { MAX_DEVICES = 8, MAX_THREADS = 1024, PLAIN_SHARED_BYTES = 48 << 10, MAX_SHARED_BYTES = 227 << 10 };

struct CUctx_st {
  int ordinal, retained;
  unsigned flags;
  size_t allocated, limits[3];
  bool has_launched, peers[MAX_DEVICES];
};

extern _Thread_local CUcontext current;
int device_count(void);
int architecture(void);
size_t device_bytes(void);

/* ---- memory.c ---- */

enum { ALIGNMENT = 256 };
enum kind { DEVICE, GLOBAL, MANAGED, PINNED, REGISTERED };

struct block {
  char *start;
  size_t size;
  enum kind kind;
  CUcontext context;
};

/* The block that holds the address, or null. */
struct block *block_at(const void *address);
/* Whether the range, which begins in the block, ends there too. */
bool holds(const struct block *block, const void *start, size_t size);
struct block *add_block(void *start, size_t size, enum kind kind);
/* Fails if pending work uses the block. */
void remove_block(struct block *block);

/* ---- streams.c ---- */

/* Nothing in a stream runs before something waits for it. */
struct work {
  void (*run)(struct work *work);
  struct work *next;
  /* The memory that it reads and writes, where that is known. */
  const char *from;
  char *to;
  size_t from_size, to_size;
  /* A kernel's module, and what no kernel on another stream may use at the same time. */
  CUmodule module;
  const void *exclusive;
  pid_t thread;
};

/* Takes a structure from `zeroed` that begins with the work. */
void enqueue(CUstream stream, struct work *work);
CUresult drain(CUstream stream);
/* Whether pending work reads or writes the range. */
bool is_read(const void *start, size_t size);
bool is_written(const void *start, size_t size);
bool is_running(CUmodule module);
/* The pending kernels of this thread, and of those that have ended. */
size_t abandoned_kernels(void);

/* ---- images.c ---- */

struct global {
  const char *name;
  size_t size;
  /* Its value in the image, or null for zeros. */
  const void *initial;
  /* Null until something asks for it. */
  char *address;
};

struct CUfunc_st {
  const char *name;
  CUmodule module;
  size_t parameter_bytes;
  int max_threads, static_shared_bytes, dynamic_shared_limit;
  /* The proxy's kernel of the same name, or null. */
  void *body;
};

struct CUmod_st {
  CUcontext context;
  /* Null once unloaded. */
  char *image;
  struct proxy *proxy;
  struct global *globals;
  struct CUfunc_st *kernels;
  size_t global_count, kernel_count;
  bool is_constructed, is_destructed, has_checked_environment;
};

void check_module(CUmodule module);
/* The global whose name is the two parts joined, or null. */
struct global *find_global(CUmodule module, const char *name, const char *suffix);
bool has_global_like(CUmodule module, const char *prefix);

/* ---- device_runtime.c ---- */

struct launch {
  struct work work;
  CUfunction kernel;
  unsigned grid[3], block[3], shared_bytes;
  size_t count;
  uint64_t arguments[];
};

struct runtime_launch as_the_runtime_sees(const struct launch *launch);
/* What the launch's reductions across teams would write, or null. */
const void *reduction_state(const struct launch *launch);
void start_device_runtime(const struct launch *launch);

#endif
