/* A stand-in for AMD's kernel driver and its GPUs, which is preloaded under the real ROCr. docs/testing-gpus.md lists
 * its checks and settings.
 *
 * One thread plays all engines. It holds the common lock except while a kernel runs. */
#ifndef STAND_IN_H
#define STAND_IN_H

#include "device_runtime.h"

#include <hsa/amd_hsa_queue.h>
#include <linux/kfd_ioctl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#pragma GCC visibility push(hidden)

/* ---- topology.c ---- */

enum { MAX_GPUS = 8, FIRST_GPU_ID = 4200, SHARED_BYTES = 64 << 10, MAX_THREADS = 1024 };

int gpu_count(void);
int compute_units(void);
size_t gpu_bytes(void);
/* The index of the GPU that the driver's interface calls `id`. */
int gpu_index(uint32_t id);

/* ---- calls.cpp ---- */

/* Whether this thread has called ROCr, and so runs no kernel. */
bool is_host_thread(void);

/* ---- driver.c ---- */

void require_same_process(void);

/* ---- memory.c ---- */

/* Offsets for mmap with one of these bits are the stand-in's. Those of doorbells have the GPU's index from bit 32. */
static const uint64_t MEMORY_OFFSET = 1ul << 60, VRAM_OFFSET = 1ul << 61, DOORBELL_OFFSET = 1ul << 62;

extern bool has_xnack;
int allocate_memory(struct kfd_ioctl_alloc_memory_of_gpu_args *request);
void free_memory(uint64_t handle);
void map_memory(struct kfd_ioctl_map_memory_to_gpu_args *request, bool mapped);
void register_range(const struct kfd_ioctl_svm_args *request);
size_t free_bytes(int gpu);
/* The host can touch a GPU's memory only between expose_vram(true) and expose_vram(false). */
void expose_vram(bool exposed);
bool is_vram_exposed(void);
/* The GPU whose memory it is, or -1. */
int owner_of(uint64_t address);
bool is_vram(uint64_t address);
bool is_allocated(uint64_t address);
/* The host's address of a range, which the GPU must reach. */
void *reach(int gpu, uint64_t address, size_t size, const char *what);

/* ---- interrupts.c: the driver's events. They have a lock of their own. ---- */

/* Gives 0 or an error number. */
int create_event(struct kfd_ioctl_create_event_args *request);
void set_event(uint32_t id);
void wait_for_events(struct kfd_ioctl_wait_events_args *request);
/* On the monotonic clock. */
struct timespec from_now(long nanoseconds);
void report_memory_fault(int gpu, uint64_t address);
/* Adds to a signal, and wakes its waiter. */
void add_to_signal(hsa_signal_t signal, int64_t amount);

/* ---- queues.c ---- */

struct queue {
  bool is_live, is_compute;
  int gpu;
  char *ring;
  size_t ring_bytes;
  volatile uint64_t *read_index, *write_index;
  /* For a copy engine: whether it has carried uploads, and downloads. */
  bool has_copied[2];
};

/* A kernel that has started and not yet ended. */
struct dispatch {
  struct dispatch *next;
  struct queue *queue;
  hsa_kernel_dispatch_packet_t packet;
  /* Null for one of ROCr's own kernels. */
  struct kernel *kernel;
  /* As they were at the start. */
  char *arguments;
  /* The reduction buffer, which no other kernel may use meanwhile. */
  const void *exclusive;
};

void create_queue(struct kfd_ioctl_create_queue_args *request);
void destroy_queue(uint32_t id);
void set_doorbells(int gpu, uint64_t *page, size_t size);
amd_queue_t *hsa_queue_of(const struct queue *queue);

/* A thread that waits for the GPU. Without a signal it waits for all work. */
struct waiter {
  struct waiter *next;
  hsa_signal_t signal;
};

void begin_wait(struct waiter *waiter);
void end_wait(struct waiter *waiter);
/* Lets the work run that is queued by now, for a thread that polls. */
void hurry(void);

/* ---- copies.c ---- */

/* Whether the copy engine's next command can run, and then runs it. */
bool can_copy(const struct queue *queue);
void run_copy_command(struct queue *queue);
/* ROCr's own kernels, which copy and fill. */
void run_blit(const struct dispatch *dispatch);

/* ---- images.c ---- */

struct parameter {
  char kind[40];
  uint32_t offset, size;
};

struct kernel {
  struct image *image;
  char *name;
  uint64_t object;
  uint32_t argument_bytes, shared_bytes, stack_bytes, max_threads;
  bool has_dynamic_stack;
  /* The explicit ones come first. */
  struct parameter *parameters;
  size_t parameter_count, explicit_count;
};

struct global {
  const char *name;
  char *address;
  size_t size;
  /* Its value when it last agreed with its twin, which is the proxy's variable of that name or null. */
  char *agreed, *twin;
};

enum side { ON_GPU, IN_PROXY };

/* The two addresses of a variable or function. */
struct alias {
  uint64_t start[2];
  size_t size;
};

struct image {
  struct image *next;
  int gpu;
  char *start;
  struct kernel *kernels;
  struct global *globals;
  /* Both are null until the first kernel. */
  struct proxy *proxy;
  struct alias *aliases;
  size_t kernel_count, global_count, alias_count;
  bool is_constructed, is_destructed, has_checked_environment;
};

/* Takes note of a code object that ROCr has just loaded, by the address of any of its symbols. */
void notice_image(uint64_t address);
void forget_images(uint64_t start, size_t size);
struct kernel *kernel_at(uint64_t object);
struct kernel *kernel_named(const struct image *image, const char *name);
/* The global whose name is the two parts joined, or null. */
struct global *find_global(const struct image *image, const char *name, const char *suffix);

/* ---- kernels.c ---- */

/* Checks a packet that the GPU takes from its queue. `others` are the kernels that are still running. */
void start_kernel(struct dispatch *dispatch, const struct dispatch *others);
void run_kernel(const struct dispatch *dispatch);

/* ---- twins.c ---- */

void run_twin(struct image *image, const struct runtime_launch *launch);

#pragma GCC visibility pop

#endif
