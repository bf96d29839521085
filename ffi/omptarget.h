/* The runtime's entry points, and the data that Clang 13 to 23, Flang and libomp hand to them. */
#ifndef OMPTARGET_H
#define OMPTARGET_H

#include "SourceInfo.h"
#include "omptarget_plugin.h" /* descriptors, images and the 32-byte entry, which plugins see too */

/* The entry of Clang 20 and later. The pointers in a descriptor then point at these. */
typedef struct __tgt_offload_entry_v1 {
  uint64_t reserved; /* 0 */
  uint16_t version;  /* 1 */
  uint16_t kind;
  uint32_t flags;
  void *address;
  const char *name;
  uint64_t size;
  uint64_t data;
  void *auxiliary;
} __tgt_offload_entry_v1;

enum { TGT_ENTRY_KIND_OPENMP = 1 };

/* The container round an image of Clang 15 to 17, and an Intel image of Clang 23. Offsets count from the magic. */
typedef struct __tgt_container_header {
  uint8_t magic[4]; /* 10 FF 10 AD */
  uint32_t version;
  uint64_t size;
  uint64_t entry_offset;
  uint64_t entry_size; /* in version 2, the number of entries */
} __tgt_container_header;

typedef struct __tgt_container_entry {
  uint16_t image_kind;
  uint16_t offload_kind;
  uint32_t flags;
  uint64_t strings_offset; /* 64-bit offsets of a key and its value; in version 2, then the value's size */
  uint64_t string_count;
  uint64_t image_offset;
  uint64_t image_size;
} __tgt_container_entry;

enum __tgt_map_type : uint64_t {
  TGT_MAP_TO = 0x1,
  TGT_MAP_FROM = 0x2,
  TGT_MAP_ALWAYS = 0x4,
  TGT_MAP_DELETE = 0x8,
  TGT_MAP_PTR_AND_OBJ = 0x10,
  TGT_MAP_TARGET_PARAM = 0x20,
  TGT_MAP_RETURN_PARAM = 0x40,
  TGT_MAP_PRIVATE = 0x80,
  TGT_MAP_LITERAL = 0x100,
  TGT_MAP_IMPLICIT = 0x200,
  TGT_MAP_CLOSE = 0x400,
  TGT_MAP_PRESENT = 0x1000,
  TGT_MAP_OMPX_HOLD = 0x2000,
  TGT_MAP_ATTACH = 0x4000,
  TGT_MAP_FB_NULLIFY = 0x8000,
  TGT_MAP_NON_CONTIG = 0x100000000000,
  TGT_MAP_MEMBER_OF = 0xffff000000000000,
};

/* A user-defined mapper: calls __tgt_push_mapper_component(handle, ...) for each part of the item. */
typedef void (*__tgt_mapper_fn)(void *handle, void *base, void *begin, int64_t size, int64_t type, map_name_t name);

/* One dimension of a strided update. */
typedef struct __tgt_non_contig {
  uint64_t offset;
  uint64_t count;
  uint64_t stride;
} __tgt_non_contig;

/* The launch arguments of Clang 15. Later versions begin the same way. */
typedef struct __tgt_kernel_arguments_v1 {
  uint32_t version;
  uint32_t count;
  void **bases;
  void **begins;
  int64_t *sizes;
  int64_t *types;
  map_name_t *names;
  __tgt_mapper_fn *mappers;
  uint64_t trips;
} __tgt_kernel_arguments_v1;

/* Versions 2, 3 and 5. */
typedef struct __tgt_kernel_arguments {
  __tgt_kernel_arguments_v1 common;
  uint64_t flags;
  uint32_t teams[3];
  uint32_t threads[3];
  uint32_t dynamic_shared_bytes;
} __tgt_kernel_arguments;

enum __tgt_kernel_flags : uint64_t {
  TGT_KERNEL_NOWAIT = 0x1,
  TGT_KERNEL_SHARED_OR_NULL = 0x4,
  TGT_KERNEL_SHARED_OR_GLOBAL = 0x8,
  TGT_KERNEL_BARE = 0x40,
};

/* A launch in the kernel language (kernel<<<grid, block>>>). */
typedef struct __tgt_dim3 {
  uint32_t x, y, z;
} __tgt_dim3;

/* Of Clang 20 to 22. Clang 23 passes a 32-bit count, and a pointer to the address of each argument. */
typedef struct __tgt_packed_arguments {
  uint64_t size;   /* with padding at the end */
  void *data;      /* the arguments, laid out as a struct */
  void **pointers; /* null */
} __tgt_packed_arguments;

/* Flang's descriptor of a scalar (CFI_cdesc_t without dimensions). */
typedef struct __tgt_fortran_scalar {
  const void *address;
  size_t length;
  int32_t version;
  uint8_t rank;
  int8_t type;
  uint8_t attribute;
  uint8_t extra;
} __tgt_fortran_scalar;

enum { TGT_CFI_VERSION = 20240719, TGT_CFI_TYPE_CHAR = 40, TGT_CFI_ATTRIBUTE_POINTER = 1 };

/* A dependence as libomp records it. An omp_depend_t points at one or more. */
typedef struct kmp_depend_info {
  intptr_t address;
  uint64_t length;
  uint8_t flags;
} kmp_depend_info;

/* The start of a task that libomp allocates. */
typedef struct kmp_task {
  void *shareds;
  int32_t (*routine)(int32_t gtid, struct kmp_task *task);
  int32_t part_id;
  void *destructors;
  void *priority;
} kmp_task;

/* The arguments of the interop entry points that LLVM 22 added. */
typedef struct __tgt_interop_preference {
  int32_t runtime;
  uint32_t in_order;
  int64_t attributes;
} __tgt_interop_preference;

typedef struct __tgt_interop_context {
  uint32_t version;
  uint32_t flags; /* 1 implicit, 2 nowait */
  int32_t gtid;
} __tgt_interop_context;

typedef struct __tgt_dependences {
  int32_t count;
  int32_t noalias_count;
  kmp_depend_info *list;
  kmp_depend_info *noalias_list;
} __tgt_dependences;

/* ---- Entry points ----
 * The build fails unless the core defines each with this signature. They are declared only on request, since omp.h and
 * the compilers declare many of them too, with types that vary by release. */
#ifdef TGT_DECLARE_ENTRY_POINTS

#include "ompt.h"

void __tgt_register_lib(const __tgt_bin_desc *descriptor);
void __tgt_unregister_lib(const __tgt_bin_desc *descriptor);
void __tgt_register_requires(int64_t flags);
void __tgt_rtl_init(void);
void __tgt_rtl_deinit(void);
void __tgt_init_all_rtls(void);
int tgt_pause_resource(int kind, int device);
void __tgt_register_rpc_callback(__tgt_rpc_handler callback);
void __tgt_set_info_flag(uint32_t bits);
int __tgt_print_device_info(int64_t device);
void ompx_dump_mapping_tables(void);
void ompt_libomptarget_connect(ompt_start_result *result);
/* These always fail, and read no argument. */
int __tgt_activate_record_replay(void);
int __tgt_target_kernel_replay(void);

/* Constructs. A launch returns 0 if it ran on a device. Some releases pass four more arguments to the nowait forms, for
 * dependences that libomp has already honoured. */
#define TGT_ITEMS uint32_t count, void **bases, void **begins, int64_t *sizes, int64_t *types
#define TGT_NAMED_ITEMS TGT_ITEMS, map_name_t *names, __tgt_mapper_fn *mappers
#define TGT_DATA_CONSTRUCT(name)        \
  void name(int64_t device, TGT_ITEMS); \
  void name##_mapper(const ident_t *location, int64_t device, TGT_NAMED_ITEMS)
#define TGT_LOOSE_LAUNCH(name, ...)                                         \
  int32_t name(int64_t device, const void *region, TGT_ITEMS, ##__VA_ARGS__); \
  int32_t name##_mapper(const ident_t *location, int64_t device, const void *region, TGT_NAMED_ITEMS, ##__VA_ARGS__)

TGT_DATA_CONSTRUCT(__tgt_target_data_begin);
TGT_DATA_CONSTRUCT(__tgt_target_data_begin_nowait);
TGT_DATA_CONSTRUCT(__tgt_target_data_end);
TGT_DATA_CONSTRUCT(__tgt_target_data_end_nowait);
TGT_DATA_CONSTRUCT(__tgt_target_data_update);
TGT_DATA_CONSTRUCT(__tgt_target_data_update_nowait);
TGT_LOOSE_LAUNCH(__tgt_target);
TGT_LOOSE_LAUNCH(__tgt_target_nowait);
TGT_LOOSE_LAUNCH(__tgt_target_teams, int32_t teams, int32_t threads);
TGT_LOOSE_LAUNCH(__tgt_target_teams_nowait, int32_t teams, int32_t threads);
int32_t __tgt_target_kernel(const ident_t *location, int64_t device, int32_t teams, int32_t threads, const void *region,
                            const __tgt_kernel_arguments *arguments);
int32_t __tgt_target_kernel_nowait(const ident_t *location, int64_t device, int32_t teams, int32_t threads,
                                   const void *region, const __tgt_kernel_arguments *arguments);
void __kmpc_push_target_tripcount(int64_t device, uint64_t trips);
void __kmpc_push_target_tripcount_mapper(const ident_t *location, int64_t device, uint64_t trips);
int64_t __tgt_mapper_num_components(void *handle);
void __tgt_push_mapper_component(void *handle, const void *base, const void *begin, int64_t size, int64_t type,
                                 map_name_t name);
void __tgt_target_nowait_query(void **handle);

/* The kernel language. */
int32_t __llvmPushCallConfiguration(__tgt_dim3 grid, __tgt_dim3 block, size_t shared_bytes, void *stream);
int32_t __llvmPopCallConfiguration(__tgt_dim3 *grid, __tgt_dim3 *block, size_t *shared_bytes, void **stream);
int32_t llvmLaunchKernel(const void *kernel, __tgt_dim3 grid, __tgt_dim3 block, const __tgt_packed_arguments *arguments,
                         size_t shared_bytes, void *stream);

/* Devices. Fortran calls the names that end with an underscore. */
int __tgt_get_num_devices(void);
int omp_get_num_devices(void);
int omp_get_initial_device(void);
int omp_get_device_num(void);
const char *omp_get_uid_from_device(int device);
int omp_get_device_from_uid(const char *uid);
void omp_get_uid_from_device_(__tgt_fortran_scalar *result, const int32_t *device);
void omp_get_uid_from_device_8_(__tgt_fortran_scalar *result, const int64_t *device);
int omp_get_device_from_uid_(const uint8_t *uid, size_t length);
size_t omp_get_gprivate_limit(int device, int access_group);

/* Device memory. */
void *omp_target_alloc(size_t size, int device);
void *llvm_omp_target_alloc_device(size_t size, int device);
void *llvm_omp_target_alloc_host(size_t size, int device);
void *llvm_omp_target_alloc_shared(size_t size, int device);
void omp_target_free(void *block, int device);
void llvm_omp_target_free_device(void *block, int device);
void llvm_omp_target_free_host(void *block, int device);
void llvm_omp_target_free_shared(void *block, int device);
int omp_target_is_present(const void *host, int device);
void *omp_get_mapped_ptr(const void *host, int device);
int omp_target_is_accessible(const void *pointer, size_t size, int device);
int omp_target_associate_ptr(const void *host, const void *block, size_t size, size_t offset, int device);
int omp_target_disassociate_ptr(const void *host, int device);
void *llvm_omp_target_lock_mem(void *host, size_t size, int device);
void llvm_omp_target_unlock_mem(void *host, int device);

#define TGT_LINEAR_COPY \
  void *to, const void *from, size_t size, size_t to_offset, size_t from_offset, int to_device, int from_device
#define TGT_RECTANGULAR_COPY                                                                                  \
  void *to, const void *from, size_t element, int dimensions, const size_t *volume, const size_t *to_offsets, \
      const size_t *from_offsets, const size_t *to_extents, const size_t *from_extents, int to_device, int from_device
#define TGT_DEPEND_OBJECTS int count, const kmp_depend_info *const *objects

int omp_target_memcpy(TGT_LINEAR_COPY);
int omp_target_memcpy_async(TGT_LINEAR_COPY, TGT_DEPEND_OBJECTS);
int omp_target_memcpy_rect(TGT_RECTANGULAR_COPY);
int omp_target_memcpy_rect_async(TGT_RECTANGULAR_COPY, TGT_DEPEND_OBJECTS);
void *omp_target_memset(void *to, int byte, size_t size, int device);
void *omp_target_memset_async(void *to, int byte, size_t size, int device, TGT_DEPEND_OBJECTS);

/* Interop. `object` is an omp_interop_t. */
void __tgt_interop_init(const ident_t *location, int32_t gtid, void **object, int32_t kind, int32_t device,
                        int32_t count, const kmp_depend_info *dependences);
void __tgt_interop_use(const ident_t *location, int32_t gtid, void **object, int32_t device, int32_t count,
                       const kmp_depend_info *dependences);
void __tgt_interop_destroy(const ident_t *location, int32_t gtid, void **object, int32_t device, int32_t count,
                           const kmp_depend_info *dependences);
void *__tgt_interop_get(const ident_t *location, int32_t kind, int64_t device, int32_t count,
                        const __tgt_interop_preference *preferences, const __tgt_interop_context *context,
                        const __tgt_dependences *dependences);
int __tgt_interop_use60(const ident_t *location, void *object, const __tgt_interop_context *context,
                        const __tgt_dependences *dependences);
int __tgt_interop_release(const ident_t *location, void *object, const __tgt_interop_context *context,
                          const __tgt_dependences *dependences);
void __tgt_target_sync(const ident_t *location, int gtid, void *task, void *event);
int ompx_interop_add_completion_callback(void *object, void (*callback)(void *object, void *data), void *data);
int omp_get_num_interop_properties(void *object);
intptr_t omp_get_interop_int(void *object, int property, int *code);
void *omp_get_interop_ptr(void *object, int property, int *code);
const char *omp_get_interop_str(void *object, int property, int *code);
const char *omp_get_interop_name(void *object, int property);
const char *omp_get_interop_type_desc(void *object, int property);
const char *omp_get_interop_rc_desc(void *object, int code);
const char *omp_get_interop_rec_desc(void *object, int code);

/* Looking it up runs a device's start under the loader's lock. It is not for programs, and is defined in C. */
extern const char __tgt_under_loader_lock;

/* The host's versions of functions that kernels call. */
void *__llvm_omp_indirect_call_lookup(void *address);
void *llvm_omp_target_dynamic_shared_alloc(void);
void *llvm_omp_get_dynamic_shared(void);
/* Only names, so that a Fortran kernel links. The CPU plugin binds each to its own function; here they abort. */
void __kmpc_target_init(void), __kmpc_target_deinit(void), __kmpc_parallel_51(void), __kmpc_parallel_60(void),
    __kmpc_alloc_shared(void), __kmpc_free_shared(void), __kmpc_get_shared_variables(void),
    __kmpc_for_static_loop_4u(void), __kmpc_for_static_loop_8u(void), __kmpc_distribute_static_loop_4u(void),
    __kmpc_distribute_static_loop_8u(void), __kmpc_distribute_for_static_loop_4u(void),
    __kmpc_distribute_for_static_loop_8u(void);

#endif

#endif
