// The entry points that no compiler in the tests calls, called by hand. Release 14's kernels take no hidden argument.
// RELEASES: 14
// NEEDS: loader
#include "abi.h"
#include "cases.h"
#include <sys/mman.h>
#include <unistd.h>

#define ITEMS int32_t count, void **bases, void **begins, int64_t *sizes, int64_t *types
#define DEPENDENCES int32_t ndeps, void *deps, int32_t n_noalias, void *noalias
typedef void data_call(int64_t device, ITEMS);
typedef void data_call_nowait(int64_t device, ITEMS, DEPENDENCES);
data_call __tgt_target_data_begin, __tgt_target_data_update, __tgt_target_data_end;
data_call_nowait __tgt_target_data_begin_nowait, __tgt_target_data_update_nowait, __tgt_target_data_end_nowait;
int __tgt_target(int64_t device, void *region, ITEMS);
int __tgt_target_nowait(int64_t device, void *region, ITEMS, DEPENDENCES);
int __tgt_target_teams(int64_t device, void *region, ITEMS, int32_t teams, int32_t threads);
int __tgt_target_teams_nowait(int64_t device, void *region, ITEMS, int32_t teams, int32_t threads, DEPENDENCES);
void __kmpc_push_target_tripcount(int64_t device, uint64_t trips);
int __tgt_target_kernel(ident_t *, int64_t device, int32_t teams, int32_t threads, void *region, void *arguments);

unsigned __llvmPushCallConfiguration(__tgt_dim3 grid, __tgt_dim3 block, size_t shared, void *stream);
unsigned __llvmPopCallConfiguration(__tgt_dim3 *grid, __tgt_dim3 *block, size_t *shared, void **stream);
unsigned llvmLaunchKernel(void *kernel, __tgt_dim3 grid, __tgt_dim3 block, void *arguments, size_t shared,
                          void *stream);

omp_interop_t __tgt_interop_get(ident_t *, int32_t type, int64_t device, int32_t preferences,
                                __tgt_interop_preference *, __tgt_interop_context *, __tgt_dependences *);
int __tgt_interop_use60(ident_t *, omp_interop_t, __tgt_interop_context *, __tgt_dependences *);
int __tgt_interop_release(ident_t *, omp_interop_t, __tgt_interop_context *, __tgt_dependences *);
int ompx_interop_add_completion_callback(omp_interop_t, void (*)(omp_interop_t, void *), void *);
void __tgt_target_sync(ident_t *, int gtid, void *task, void *event);
int32_t __kmpc_global_thread_num(ident_t *);

// The file's one kernel, and so its one entry.
void add(int *target, long amount) {
#pragma omp target
  *target += amount;
}
extern __tgt_offload_entry __start_omp_offloading_entries[];
#define KERNEL (__start_omp_offloading_entries[0].addr)

static int x = 1;
static void *addresses[] = {&x, (void *)10};
static int64_t sizes[] = {sizeof x, sizeof(long)};
#define X(type) 1, addresses, addresses, sizes, (int64_t[]){type}
#define X_AND_TEN \
  2, addresses, addresses, sizes, (int64_t[]){TGT_MAP_TARGET_PARAM, TGT_MAP_TARGET_PARAM | TGT_MAP_LITERAL}
#define NO_DEPENDENCES 0, NULL, 0, NULL

CASE(legacy_calls) {
  __tgt_target_data_begin(-1, X(TGT_MAP_TO));
  EXPECT(__tgt_target(-1, KERNEL, X_AND_TEN), 0);
  __kmpc_push_target_tripcount(-1, 5);
  EXPECT(__tgt_target_teams(0, KERNEL, X_AND_TEN, 1, 1), 0);
  EXPECT(x, 1);
  __tgt_target_data_update(0, X(TGT_MAP_FROM));
  EXPECT(x, 21);
  x = 0;
  __tgt_target_data_end(-1, X(TGT_MAP_FROM));
  CHECK(x == 21 && !PRESENT(&x));
  // Non-zero tells the caller to run the host's version.
  CHECK(__tgt_target(HOST, KERNEL, X_AND_TEN) != 0 && x == 21);
}

CASE(legacy_nowait_calls) {
  __tgt_target_data_begin_nowait(-1, X(TGT_MAP_TO), NO_DEPENDENCES);
  EXPECT(__tgt_target_nowait(-1, KERNEL, X_AND_TEN, NO_DEPENDENCES), 0);
  EXPECT(__tgt_target_teams_nowait(0, KERNEL, X_AND_TEN, 1, 1, NO_DEPENDENCES), 0);
  EXPECT(x, 1);
  __tgt_target_data_update_nowait(0, X(TGT_MAP_FROM), NO_DEPENDENCES);
  RUNTIME(__tgt_target_sync)(NULL, __kmpc_global_thread_num(NULL), NULL, NULL);
  EXPECT(x, 21);
  x = 0;
  __tgt_target_data_end_nowait(-1, X(TGT_MAP_FROM), NO_DEPENDENCES);
  CHECK(x == 21 && !PRESENT(&x));
}

// Version 1 ends where the readable memory does. There is no place, name or mapper.
CASE(the_shortest_kernel_arguments) {
  long page = sysconf(_SC_PAGESIZE);
  char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(pages + page, page, PROT_NONE);
  __tgt_kernel_arguments_v1 *arguments = (__tgt_kernel_arguments_v1 *)(pages + page) - 1;
  *arguments = (__tgt_kernel_arguments_v1){1, X_AND_TEN};
  __tgt_target_data_begin(-1, X(TGT_MAP_TO));
  EXPECT(RUNTIME(__tgt_target_kernel)(NULL, -1, -1, 0, KERNEL, arguments), 0);
  EXPECT(x, 1);
  __tgt_target_data_end(-1, X(TGT_MAP_FROM));
  EXPECT(x, 11);
}

CASE(a_private_pointer_that_is_attached) {
  // The kernel adds to the pointer's private copy, so the host sees nothing.
  int *pointer = &x;
  int64_t types[] = {TGT_MAP_TARGET_PARAM | TGT_MAP_PRIVATE | TGT_MAP_ATTACH, TGT_MAP_TARGET_PARAM | TGT_MAP_LITERAL};
  __tgt_target_data_begin(-1, X(TGT_MAP_TO));
  EXPECT(__tgt_target(-1, KERNEL, 2, (void *[]){&pointer, (void *)10}, addresses, (int64_t[]){8, 8}, types), 0);
  CHECK(pointer == &x && !PRESENT(&pointer));
}

CASE(fb_nullify) {
  for (int mapped = 0; mapped < 2; mapped++) {
    void *base = &x;
    if (mapped) __tgt_target_data_begin(-1, X(TGT_MAP_TO));
    __tgt_target_data_begin(-1, 1, &base, addresses, (int64_t[]){0},
                            (int64_t[]){TGT_MAP_RETURN_PARAM | TGT_MAP_FB_NULLIFY});
    CHECK(base == ROUTINE(omp_get_mapped_ptr)(&x, DEVICE) && (base != NULL) == mapped);
  }
}

// NEEDS: cpu
// STDERR: ^omptarget error: && kernel-language
CASE(a_cpu_refuses_a_kernel_language_launch) {
  long values[2] = {0};
  __tgt_packed_arguments packed = {sizeof values, values, (void *[]){values, values + 1}};
  CHECK(RUNTIME(llvmLaunchKernel)(KERNEL, (__tgt_dim3){1, 1, 1}, (__tgt_dim3){1, 1, 1}, &packed, 0, NULL) != 0);
}

// NEEDS: mock
// RUN: LIBOMPTARGET_RUN_AHEAD=0
// RUN: LIBOMPTARGET_RUN_AHEAD=all
CASE(a_kernel_language_launch) {
  __tgt_dim3 grid, block;
  size_t shared;
  void *stream;
  EXPECT(RUNTIME(__llvmPushCallConfiguration)((__tgt_dim3){2, 3, 4}, (__tgt_dim3){5, 6, 7}, 8, &x), 0);
  EXPECT(RUNTIME(__llvmPopCallConfiguration)(&grid, &block, &shared, &stream), 0);
  CHECK(grid.x == 2 && grid.z == 4 && block.y == 6 && shared == 8 && stream == &x);

  __tgt_target_data_begin(-1, X(TGT_MAP_TO));
  struct {
    int *target;
    long amount;
  } values = {ROUTINE(omp_get_mapped_ptr)(&x, DEVICE), 30};
  __tgt_packed_arguments packed = {sizeof values, &values, (void *[]){&values.target, &values.amount}};
  add(&x, 100);
  EXPECT(RUNTIME(llvmLaunchKernel)(KERNEL, (__tgt_dim3){1, 1, 1}, (__tgt_dim3){1, 1, 1}, &packed, 0, NULL), 0);
  CHECK(x == 1 && *values.target == 131);
  __tgt_target_data_end(-1, X(TGT_MAP_FROM));
  EXPECT(x, 131);
}

static void count_call(omp_interop_t object, void *calls) { ++*(int *)calls; }

CASE(the_interop_calls_of_release_22) {
  enum { TARGETSYNC = 1 };
  __tgt_interop_context context = {.gtid = __kmpc_global_thread_num(NULL)};
  omp_interop_t object = RUNTIME(__tgt_interop_get)(NULL, TARGETSYNC, 1, 0, NULL, &context, NULL);
  EXPECT(omp_get_interop_int(object, omp_ipr_device_num, NULL), 1);
  int calls = 0;
  EXPECT(RUNTIME(ompx_interop_add_completion_callback)(object, count_call, &calls), 0);
  EXPECT(RUNTIME(__tgt_interop_use60)(NULL, object, &context, NULL), 0);
  EXPECT(calls, 1);
  EXPECT(RUNTIME(__tgt_interop_release)(NULL, object, &context, &(__tgt_dependences){0}), 0);
  EXPECT(calls, 1);
}
