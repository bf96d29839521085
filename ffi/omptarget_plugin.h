/* The interface between the runtime and a device plugin.
 *
 * A plugin is a shared library named libomptarget.rtl.NAME.so, beside the runtime or in a folder of
 * LIBOMPTARGET_PLUGIN_PATH. It exports the ten required functions and any of the optional ones; the runtime has a
 * fallback for each of those. The required functions and the first two optional groups are LLVM 14's interface.
 *
 * - A function that returns int32_t gives TGT_SUCCESS or TGT_FAILURE, unless its comment says otherwise.
 * - `device` is the plugin's own index, from 0. Calls come from any thread, several at once.
 * - Before init_device, a device gets only the calls marked "early".
 * - The first number_of_devices and each init_device run under the dynamic loader's lock, like a constructor.
 * - Nothing is torn down at exit. A plugin must not export __tgt_rtl_init or __tgt_rtl_deinit.
 * - Structures that begin with `size` may grow: touch no field beyond the size that the caller set.
 */
#ifndef OMPTARGET_PLUGIN_H
#define OMPTARGET_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { TGT_SUCCESS = 0, TGT_FAILURE = -1 };

/* A kernel (size 0) or a variable. Plugins get this layout whichever compiler built the program. */
typedef struct __tgt_offload_entry {
  void *addr; /* the host's address; in the table from load_binary, the device's */
  const char *name;
  uint64_t size;
  int32_t flags;
  int32_t data;
} __tgt_offload_entry;

enum {
  TGT_ENTRY_LINK = 0x1,        /* a pointer to a `declare target link` variable */
  TGT_ENTRY_CONSTRUCTOR = 0x2, /* a kernel without arguments, which the runtime launches after loading */
  TGT_ENTRY_DESTRUCTOR = 0x4,  /* the same, before unloading */
  TGT_ENTRY_INDIRECT = 0x8,    /* addr is a host function; the symbol holds the device function's address */
  TGT_ENTRY_REQUIRES = 0x10,   /* never passed to a plugin */
  TGT_ENTRY_VTABLE = 0x20      /* addr and size are a host vtable; the symbol holds the device table's address */
};

/* The code for one kind of device, without any container round it. Valid until it is unloaded. */
typedef struct __tgt_device_image {
  void *start, *end;
  __tgt_offload_entry *entries_begin, *entries_end;
} __tgt_device_image;

/* All the images of one executable or library. */
typedef struct __tgt_bin_desc {
  int32_t image_count;
  __tgt_device_image *images;
  __tgt_offload_entry *entries_begin, *entries_end;
} __tgt_bin_desc;

typedef struct __tgt_target_table {
  __tgt_offload_entry *entries_begin, *entries_end;
} __tgt_target_table;

/* An ordered queue of work. `queue` is null while nothing is pending; the plugin sets it when it defers work.
 * One thread uses it at a time. */
typedef struct __tgt_async_info {
  void *queue;
} __tgt_async_info;

typedef struct __tgt_device_info {
  void *context, *device;
} __tgt_device_info;

enum { TGT_ALLOC_DEVICE = 0, TGT_ALLOC_HOST = 1, TGT_ALLOC_SHARED = 2, TGT_ALLOC_DEFAULT = 3 };

enum {
  TGT_REQUIRES_NONE = 0x1,
  TGT_REQUIRES_REVERSE_OFFLOAD = 0x2,
  TGT_REQUIRES_UNIFIED_ADDRESS = 0x4,
  TGT_REQUIRES_UNIFIED_SHARED_MEMORY = 0x8,
  TGT_REQUIRES_DYNAMIC_ALLOCATORS = 0x10
};

/* ---- Required ---- */

/* Early. 1 if the image is in this plugin's format, else 0. It should not start a driver. */
int32_t __tgt_rtl_is_valid_binary(__tgt_device_image *image);
/* Early. With no device, last_error should say why. */
int32_t __tgt_rtl_number_of_devices(void);
int32_t __tgt_rtl_init_device(int32_t device);
/* Gives one entry for each of the image's, in the same order, with a null address where the image lacks the symbol.
 * A kernel's address is any handle that the launch functions take. Null on failure. */
__tgt_target_table *__tgt_rtl_load_binary(int32_t device, __tgt_device_image *image);
/* Null on failure. `host` is the data that the block will mirror, or null. The runtime pools what it gets here. */
void *__tgt_rtl_data_alloc(int32_t device, int64_t size, void *host, int32_t kind);
int32_t __tgt_rtl_data_submit(int32_t device, void *to_device, void *from_host, int64_t size);
int32_t __tgt_rtl_data_retrieve(int32_t device, void *to_host, void *from_device, int64_t size);
/* Frees a block of any kind. */
int32_t __tgt_rtl_data_delete(int32_t device, void *block);
/* The kernel's argument i is args[i] + offsets[i]. */
int32_t __tgt_rtl_run_target_region(int32_t device, void *kernel, void **args, ptrdiff_t *offsets, int32_t count);
/* 0 for teams, threads or trips means that the program gave none. */
int32_t __tgt_rtl_run_target_team_region(int32_t device, void *kernel, void **args, ptrdiff_t *offsets, int32_t count,
                                         int32_t teams, int32_t threads, uint64_t trips);

/* ---- Optional: queues. None is used without synchronize. ----
 * Host data stays valid until the queue is synchronised; argument arrays and descriptions only until the call returns. */

/* Waits for the queue's work and sets `queue` to null, also on failure. */
int32_t __tgt_rtl_synchronize(int32_t device, __tgt_async_info *async);
int32_t __tgt_rtl_data_submit_async(int32_t device, void *to_device, void *from_host, int64_t size,
                                    __tgt_async_info *async);
int32_t __tgt_rtl_data_retrieve_async(int32_t device, void *to_host, void *from_device, int64_t size,
                                      __tgt_async_info *async);
/* The queue is the source device's. */
int32_t __tgt_rtl_data_exchange_async(int32_t from_device, void *from, int32_t to_device, void *to, int64_t size,
                                      __tgt_async_info *async);
int32_t __tgt_rtl_run_target_region_async(int32_t device, void *kernel, void **args, ptrdiff_t *offsets, int32_t count,
                                          __tgt_async_info *async);
int32_t __tgt_rtl_run_target_team_region_async(int32_t device, void *kernel, void **args, ptrdiff_t *offsets,
                                               int32_t count, int32_t teams, int32_t threads, uint64_t trips,
                                               __tgt_async_info *async);
/* An event marks a point in a queue. wait_event holds a queue's later work back until that point, without blocking the
 * host. An event may be recorded again, which does not change the waits for it that are queued already. The runtime uses
 * events only for TGT_DEVICE_PINNED_COPIES, and with calls_host. */
int32_t __tgt_rtl_create_event(int32_t device, void **event);
int32_t __tgt_rtl_record_event(int32_t device, void *event, __tgt_async_info *async);
int32_t __tgt_rtl_wait_event(int32_t device, void *event, __tgt_async_info *async);
int32_t __tgt_rtl_sync_event(int32_t device, void *event);
int32_t __tgt_rtl_destroy_event(int32_t device, void *event);

/* ---- Optional: the rest of LLVM 14's interface ---- */

/* Early. Tells the program's TGT_REQUIRES_ bits, and returns them. */
int64_t __tgt_rtl_init_requires(int64_t flags);
/* 1 if data_exchange can copy between the two devices, which may be the same. Else, and if data_exchange fails, the
 * runtime copies through the host. */
int32_t __tgt_rtl_is_data_exchangable(int32_t from_device, int32_t to_device);
int32_t __tgt_rtl_data_exchange(int32_t from_device, void *from, int32_t to_device, void *to, int64_t size);
/* Early. A binary that has an image for this plugin comes or goes. */
int32_t __tgt_rtl_register_lib(__tgt_bin_desc *binary);
int32_t __tgt_rtl_unregister_lib(__tgt_bin_desc *binary);
/* Early. 1 if load_binary wants images that have no entries. */
int32_t __tgt_rtl_supports_empty_images(void);
/* Early. The bits of LIBOMPTARGET_INFO. */
void __tgt_rtl_set_info_flag(uint32_t bits);
/* Describes the device on standard output. */
void __tgt_rtl_print_device_info(int32_t device);
/* Native handles for `interop`, used where create_interop is missing. */
int32_t __tgt_rtl_init_async_info(int32_t device, __tgt_async_info **async);
int32_t __tgt_rtl_release_async_info(int32_t device, __tgt_async_info *async);
int32_t __tgt_rtl_init_device_info(int32_t device, __tgt_device_info *info, const char **error);

/* ---- Optional: this runtime's additions ---- */

/* Names the ELF machines whose images the plugin takes (0: images that are not ELF). The runtime reads the list from
 * the file, and loads the plugin only for a program that has such an image. Without it the plugin is always loaded. */
#define TGT_MACHINES_SECTION ".omptarget.machines"
#define TGT_PLUGIN_MACHINES(...) \
  __attribute__((section(TGT_MACHINES_SECTION))) const uint16_t __tgt_rtl_machines[] = {__VA_ARGS__}

/* Early. Why this thread's last call failed, or null. Valid until the thread's next call. */
const char *__tgt_rtl_last_error(void);
/* Early. The address that the kernel touched, if this thread's last failure was a memory fault with a known address;
 * else null. */
void *__tgt_rtl_last_fault_address(void);

enum {
  TGT_DEVICE_CPU = 0x1,              /* numbered after the accelerators */
  TGT_DEVICE_SEES_HOST = 0x2,        /* kernels can use any host address */
  TGT_DEVICE_EXACT_BLOCKS = 0x4,     /* no pool: one data_alloc of the exact size a block, aligned like `host` */
  TGT_DEVICE_NO_SHARED_MEMORY = 0x8, /* cannot run a program that requires unified_shared_memory */
  TGT_DEVICE_PLAIN_MEMORY = 0x10,    /* its blocks are this process's memory: the core may make small copies itself */
  TGT_DEVICE_KEEPS_IMAGES = 0x20,    /* at exit, only an image with destructors or profile counters needs unload_binary */
  /* With staging_bytes: large and strided transfers also pass through TGT_ALLOC_HOST buffers, unless is_pinned accepts
   * their host side. With events, the runtime fills one buffer while the device empties another. The plugin must still
   * copy other host memory correctly, if slowly. */
  TGT_DEVICE_PINNED_COPIES = 0x40,
  /* With TGT_DEVICE_SEES_HOST: the runtime maps without copying, as under unified_shared_memory, though the program
   * does not require that. */
  TGT_DEVICE_ZERO_COPY = 0x80
};

typedef struct __tgt_device_properties {
  uint32_t size;
  uint32_t flags;
  uint64_t memory_bytes;
  /* If not 0, the runtime allocates a construct's small mappings side by side and packs small transfers into buffers
   * of this size, which it takes from TGT_ALLOC_HOST memory. For devices where each transfer has a high fixed cost. */
  uint64_t staging_bytes;
  /* The most that the runtime's pool may hold unused, for device, host and shared memory. 0: its default. */
  uint64_t spare_bytes[3];
  char name[128];
  char vendor[32];       /* as in OpenMP's `vendor` trait */
  char architecture[32]; /* as in the compiler's --offload-arch */
  uint64_t group_memory_bytes; /* the most dynamic shared memory that a team can get */
} __tgt_device_properties;

/* Early. The caller zeroes the structure and sets its size. */
int32_t __tgt_rtl_get_properties(int32_t device, __tgt_device_properties *properties);
/* Early. A text that names this device in every run and no other device, or null. Valid until the thread's next call. */
const char *__tgt_rtl_get_uid(int32_t device);
/* Early. 0 if the device cannot run an image that is_valid_binary took, and last_error says why. Of a binary's images,
 * the one with the highest rank is loaded. */
int32_t __tgt_rtl_rank_binary(int32_t device, __tgt_device_image *image);
/* Early, just before init_device. The device's OpenMP number, and how many devices the program has. */
void __tgt_rtl_set_device_number(int32_t device, int32_t number, int32_t count);
/* Runs the image's own destructors and unloads it. `table` came from load_binary. */
int32_t __tgt_rtl_unload_binary(int32_t device, __tgt_target_table *table);

/* Like synchronize if the queue's work is done; else it returns at once and leaves `queue` set. */
int32_t __tgt_rtl_query_async(int32_t device, __tgt_async_info *async);
/* The thread is about to return to the program, though the queue has work. Any thread may go on with it. From a queue's
 * first call until this one, query_async or synchronize, a thread runs none of the program's code, so the plugin may rely
 * on what it has told the driver about that thread, such as the current context. */
void __tgt_rtl_flush(int32_t device, __tgt_async_info *async);

enum {
  TGT_LAUNCH_TEAMS = 0x1,            /* the region has a teams construct */
  TGT_LAUNCH_BARE = 0x2,             /* take teams and threads as they are */
  TGT_LAUNCH_ARGUMENT_ARRAY = 0x4,   /* a CPU kernel takes one `void **` that points at each argument (Clang 23) */
  TGT_LAUNCH_PACKED = 0x8,           /* `arguments` is `count` bytes, laid out as the kernel's parameters */
  TGT_LAUNCH_SHARED_OR_NULL = 0x10,  /* if dynamic_shared_bytes do not fit, launch without them */
  TGT_LAUNCH_SHARED_OR_GLOBAL = 0x20, /* if they do not fit, take them from device memory */
  TGT_LAUNCH_NO_THREAD_LIMIT = 0x40   /* `threads` comes only from clauses of teams and parallel, not of target */
};

typedef struct __tgt_launch {
  uint32_t size;
  uint32_t flags;
  uint64_t *arguments; /* the plugin may overwrite them */
  uint32_t count;
  int32_t environment_index; /* the argument, now null, that takes a GPU's launch environment; -1 if there is none */
  uint32_t teams[3];         /* 0: not given */
  uint32_t threads[3];
  uint32_t dynamic_shared_bytes;
  uint64_t trips; /* of the distributed loop; 0: unknown */
} __tgt_launch;

/* Replaces the run_target functions. With `async`, as in the three functions below, the plugin may defer the work if it
 * exports synchronize. */
int32_t __tgt_rtl_run_kernel(int32_t device, void *kernel, __tgt_launch *launch, __tgt_async_info *async);

/* 0 if the kernel surely does not print, exit or call the host in another way, else 1. With the event functions, it
 * allows run-ahead: a queue then outlasts its construct, passes from thread to thread, and holds hundreds of kernels. */
int32_t __tgt_rtl_calls_host(int32_t device, void *kernel);
/* Waits for all work on the device, also other libraries'. The runtime calls it before it reuses memory whose address
 * the program was given. */
int32_t __tgt_rtl_synchronize_device(int32_t device);

enum { TGT_TO_DEVICE = 0, TGT_TO_HOST = 1, TGT_WITHIN_DEVICE = 2 };

typedef struct __tgt_copy {
  void *to;
  const void *from;
  uint64_t size;
} __tgt_copy;

/* Copies that may run in any order among themselves. */
int32_t __tgt_rtl_data_copy_batch(int32_t device, int32_t direction, const __tgt_copy *copies, uint64_t count,
                                  __tgt_async_info *async);

/* `rows` copies of `width` bytes; row r goes from `from + r * from_pitch` to `to + r * to_pitch`. No pitch is less
 * than `width`. */
typedef struct __tgt_strided_copy {
  void *to;
  const void *from;
  uint64_t width, rows, to_pitch, from_pitch;
} __tgt_strided_copy;

int32_t __tgt_rtl_data_copy_strided(int32_t device, int32_t direction, const __tgt_strided_copy *copy,
                                    __tgt_async_info *async);
int32_t __tgt_rtl_data_fill(int32_t device, void *to, uint8_t byte, int64_t size, __tgt_async_info *async);

/* Page-locks host memory and gives the address by which the device reaches it. The runtime counts nested locks, so
 * each range is locked once. */
int32_t __tgt_rtl_data_lock(int32_t device, void *host, int64_t size, void **device_address);
int32_t __tgt_rtl_data_unlock(int32_t device, void *host);
/* 1 if kernels can use the range without a mapping, else 0. */
int32_t __tgt_rtl_is_accessible(int32_t device, const void *address, int64_t size);
/* 1 if the device copies to and from the host range at full speed, else 0. See TGT_DEVICE_PINNED_COPIES. */
int32_t __tgt_rtl_is_pinned(int32_t device, const void *host, int64_t size);

enum { TGT_RPC_SUCCESS = 0, TGT_RPC_UNHANDLED = 0x1001 };

/* Serves a kernel's call of the host. `port` is an open rpc::Server::Port of LLVM 23, which the caller closes, and
 * `lanes` is the warp's size. Any status but the two above is a failure. */
typedef uint32_t (*__tgt_rpc_handler)(void *port, uint32_t lanes);

/* Early. A plugin that serves LLVM's RPC offers each call to `handler` first, which tries the callbacks that the program
 * has given to __tgt_register_rpc_callback. */
void __tgt_rtl_set_rpc_handler(__tgt_rpc_handler handler);

/* What an `interop` object hands to a foreign runtime. The numbers are those of OpenMP's Additional Definitions. */
typedef struct __tgt_interop {
  uint32_t size;
  int32_t runtime_id; /* omp_ifr_cuda is 1, omp_ifr_cuda_driver 2, omp_ifr_level_zero 6; 0: none */
  int32_t vendor_id;
  const char *runtime_name, *vendor_name; /* static texts */
  void *platform, *device, *context;
  void *queue; /* null unless asked for; the same until destroy_interop */
  const char *platform_type, *device_type, *context_type, *queue_type; /* the handles' C types, or null */
} __tgt_interop;

/* All three or none. `preferred_runtime` is a runtime_id or 0. sync_interop waits for the queue's foreign work. */
int32_t __tgt_rtl_create_interop(int32_t device, int32_t preferred_runtime, int32_t with_queue, __tgt_interop *interop);
int32_t __tgt_rtl_sync_interop(int32_t device, __tgt_interop *interop);
int32_t __tgt_rtl_destroy_interop(int32_t device, __tgt_interop *interop);

#ifdef __cplusplus
}
#endif

#endif
