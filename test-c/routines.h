/* The runtime's routines that some release's omp.h or libomptarget lacks. A program links against its own release's
 * library, so ROUTINE(name) looks the function up when the program runs, and gives it its type. */
#ifndef ROUTINES_H
#define ROUTINES_H

#include "check.h"
#include <dlfcn.h>

static inline void *runtime_symbol(const char *name) {
  void *address = dlsym(dlopen("libomptarget.so", RTLD_NOW), name);
  if (!address) {
    printf("the runtime lacks %s\n", name);
    exit(1);
  }
  return address;
}

#define ROUTINE(name) ((name##_type *)runtime_symbol(#name))

typedef void *omp_get_mapped_ptr_type(const void *, int);
typedef int omp_target_is_accessible_type(const void *, size_t, int);
typedef void *omp_target_memset_type(void *, int, size_t, int);
typedef void *omp_target_memset_async_type(void *, int, size_t, int, int, omp_depend_t *);
typedef int omp_target_memcpy_async_type(void *, const void *, size_t, size_t, size_t, int, int, int, omp_depend_t *);
typedef int omp_target_memcpy_rect_async_type(void *, const void *, size_t, int, const size_t *, const size_t *,
                                              const size_t *, const size_t *, const size_t *, int, int, int,
                                              omp_depend_t *);
typedef const char *omp_get_uid_from_device_type(int);
typedef int omp_get_device_from_uid_type(const char *);
typedef size_t omp_get_gprivate_limit_type(int, int);

typedef void *llvm_omp_target_alloc_device_type(size_t, int);
typedef void *llvm_omp_target_alloc_host_type(size_t, int);
typedef void *llvm_omp_target_alloc_shared_type(size_t, int);
typedef void llvm_omp_target_free_device_type(void *, int);
typedef void llvm_omp_target_free_host_type(void *, int);
typedef void llvm_omp_target_free_shared_type(void *, int);
typedef void *llvm_omp_target_lock_mem_type(void *, size_t, int);
typedef void llvm_omp_target_unlock_mem_type(void *, int);

typedef void __tgt_init_all_rtls_type(void);
typedef void __tgt_register_rpc_callback_type(unsigned (*)(void *, unsigned));
typedef void __tgt_rtl_init_type(void);
typedef void __tgt_rtl_deinit_type(void);
typedef int __tgt_print_device_info_type(int64_t);
typedef void __tgt_set_info_flag_type(uint32_t);
typedef void ompx_dump_mapping_tables_type(void);

#endif
