/* The data that Clang 13 to 23, Flang and libomp hand to the runtime. */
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

#endif
