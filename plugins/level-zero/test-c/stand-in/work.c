// What reaches the driver. The stand-in's kernels have subgroups of 16 and at most 512 threads, and 1024 teams are the
// default on its discrete device.
// FLAGS: -fopenmp-extensions
#include "routines.h"
#include "trace.h"

#define LAUNCHED(geometry) (EXPECT(traced("launch * " geometry), 1), forget())

static void increment(int *values, long count) {
#pragma omp target teams distribute parallel for map(values[0:count])
  for (long i = 0; i < count; i++)
    values[i]++;
}

static double sum_up_to(int count) {
  double sum = 0;
#pragma omp target teams distribute parallel for reduction(+ : sum)
  for (int i = 1; i <= count; i++)
    sum += i;
  return sum;
}

// RUN: ZE_STAND_IN_QUIRKS=none
// RUN: ZE_STAND_IN_QUIRKS=old
CASE(geometry) {
  int *values = sequence(1 << 20, 0);
  increment(values, 100);
  LAUNCHED("teams 4,1,1 threads 32,1,1");
  increment(values, 1 << 20);
  LAUNCHED("teams 1024,1,1 threads 256,1,1");
#pragma omp target map(values[0:1])
  values[0]++;
  LAUNCHED("teams 1,1,1 threads 256,1,1");
  int limit = 2000 + (values[0] != 3);
#pragma omp target teams distribute parallel for num_teams(7) thread_limit(2000) map(values[0:1])
  for (int i = 0; i < 1; i++)
    values[0] = limit;
  LAUNCHED("teams 7,1,1 threads 512,1,1");
  // The main thread has a subgroup of its own.
#pragma omp target teams num_teams(3) thread_limit(limit / 50)
  ;
  LAUNCHED("teams 3,1,1 threads 56,1,1");
#pragma omp target teams ompx_bare num_teams(2, 3, 4) thread_limit(5, 6, 7)
  ;
  LAUNCHED("teams 2,3,4 threads 5,6,7");
  EXPECT(values[0], 2000);
}

// ENV: OMP_NUM_TEAMS=5 OMP_TEAMS_THREAD_LIMIT=48
CASE(geometry_within_settings) {
  increment(sequence(1 << 20, 0), 1 << 20);
  LAUNCHED("teams 5,1,1 threads 48,1,1");
}

// RUN: ZE_STAND_IN_DEVICES=discrete
// RUN: ZE_STAND_IN_DEVICES=integrated
CASE(reductions_reuse_their_scratch) {
  EXPECT(sum_up_to(1000), 500500);
  forget();
  EXPECT(sum_up_to(100), 5050);
  EXPECT(traced("reduction 8192"), 1);
  EXPECT(traced("allocate *"), 0);
}

CASE(a_small_construct_stays_on_one_engine_and_waits_once) {
  int *values = sequence(100, 0);
  increment(values, 100);
  forget();
  increment(values, 100);
  EXPECT(values[99], 101);
  EXPECT(traced("copy *"), 2);
  EXPECT(traced("copy * on compute"), 2);
  EXPECT(traced("synchronize"), 1);
  EXPECT(traced("create *"), 0);
}

// RUN: ENGINE=copy
// RUN: ENGINE=compute LIBOMPTARGET_LEVEL_ZERO_COPY_ENGINE=" Off"
CASE(large_copies_are_pinned_and_take_the_copy_engine) {
  int *values = sequence(1 << 21, 0);
  increment(values, 1);
  forget();
  increment(values, 1 << 21);
  EXPECT(values[(1 << 21) - 1], 1 << 21);
  CHECK(traced("copy *") >= 2);
  EXPECT(traced(strcmp(getenv("ENGINE"), "copy") ? "copy * on compute" : "copy * on copy"), traced("copy *"));
}

CASE(small_mappings_share_a_pinned_buffer) {
  int a[10] = {1}, b[20] = {2}, c[30] = {3};
  for (int round = 0; round < 2; round++) {
    forget();
#pragma omp target map(to : a, b) map(c)
    c[0] += a[0]++ + b[0]++;
  }
  EXPECT(c[0], 9);
  EXPECT(traced("copy * on compute"), 2);
}

// ENV: ZE_STAND_IN_DEVICES=integrated
CASE(an_integrated_device_needs_no_copy_commands) {
  int *values = sequence(1 << 20, 0);
  increment(values, 1);
  forget();
  increment(values, 1 << 20);
  increment(values, 10);
  EXPECT(values[0], 3);
  EXPECT(traced("launch *"), 2);
  EXPECT(traced("copy *") + traced("allocate device *"), 0);
}

// The kernel's argument lies before the block, so the driver cannot tell that the kernel uses it.
// RUN: ZE_STAND_IN_DEVICES=discrete
// RUN: ZE_STAND_IN_DEVICES=integrated
CASE(mapped_blocks_are_resident) {
  int *values = sequence(1 << 20, 0);
#pragma omp target map(values[500000:10])
  values[500000]++;
  EXPECT(values[500000], 500001);
  CHECK(traced("resident *") > 0);
  EXPECT(traced("resident *"), traced("allocate *"));
}

// A kernel may reach them only through a pointer in another block.
CASE(so_are_host_and_shared_blocks) {
  increment(sequence(1, 0), 1);
  forget();
  CHECK(ROUTINE(llvm_omp_target_alloc_host)(4 << 20, 0) && ROUTINE(llvm_omp_target_alloc_shared)(4 << 20, 0));
  CHECK(traced("resident host") == 1 && traced("resident shared") == 1);
}

CASE(shared_blocks_may_exceed_the_devices_memory) {
  const size_t GIB = 1 << 30;
  CHECK(omp_target_alloc(GIB + GIB / 2, 0) && ROUTINE(llvm_omp_target_alloc_shared)(GIB, 0));
}

// ENV: ZE_STAND_IN_QUIRKS=long-kernels
// RUN: OMP_WAIT_POLICY= SPINS=0
// RUN: OMP_WAIT_POLICY=passive SPINS=0
// RUN: OMP_WAIT_POLICY=active SPINS=1
CASE(long_waits_sleep_unless_the_policy_is_active) {
  int *values = sequence(100, 0);
  increment(values, 100);
  forget();
  increment(values, 100);
  EXPECT(values[99], 101);
  EXPECT(traced("spin"), atoi(getenv("SPINS")));
}

CASE(a_strided_update_is_one_command) {
  static int grid[500][1000];
#pragma omp target data map(to : grid)
  {
    memset(grid, 1, sizeof grid);
    forget();
#pragma omp target update from(grid[0:500][10:100])
    EXPECT(traced("copy *"), 1);
    EXPECT(traced("copy 400 x 500 *"), 1);
  }
  EXPECT(grid[499][109], 0);
  EXPECT(grid[499][110], 0x01010101);
}

// RUN: PEER_COPIES=1
// RUN: PEER_COPIES=0 ZE_STAND_IN_QUIRKS=no-peers
// RUN: PEER_COPIES=0 ZE_STAND_IN_DEVICES=integrated,discrete
CASE(copies_between_devices) {
  int *values = sequence(10000, 5), *first = omp_target_alloc(40000, 0), *second = omp_target_alloc(40000, 1);
  EXPECT(omp_target_memcpy(first, values, 40000, 0, 0, 0, HOST), 0);
  EXPECT(omp_target_memcpy(second, first, 40000, 0, 0, 1, 0), 0);
  EXPECT(omp_target_memcpy(values, second, 4, 0, 39996, HOST, 1), 0);
  EXPECT(values[0], 10004);
  EXPECT(traced("copy * to peer"), atoi(getenv("PEER_COPIES")));
}

// The stand-in has 2 GiB, and takes blocks above 64 MiB only with relaxed limits.
// STDERR: omp_target_alloc && out of device memory \(zeContextMakeMemoryResident
// STDERR: omp_target_alloc && the device has 2147483648 bytes in all
CASE(large_blocks_and_running_out) {
  const size_t GIB = 1 << 30;
  void *first = omp_target_alloc(GIB + GIB / 4, 0);
  CHECK(first);
  CHECK(!omp_target_alloc(GIB, 0));
  CHECK(!omp_target_alloc(3 * GIB, 0));
  omp_target_free(first, 0);
  CHECK(omp_target_alloc(GIB + GIB / 2, 0));
  EXPECT(traced("allocate device *") - traced("free device *"), 1);
}

static void hold_and_free(void *allocate(size_t, int), void release(void *, int), size_t bytes) {
  void *blocks[40];
  for (int i = 0; i < 40; i++)
    CHECK(blocks[i] = allocate(bytes, 0));
  for (int i = 0; i < 40; i++)
    release(blocks[i], 0);
}

static long held(const char *place) {
  FILE *file = fopen(getenv("ZE_STAND_IN_TRACE"), "r");
  long total = 0, bytes;
  for (char line[1024], verb[16], kind[16]; fgets(line, sizeof line, file);) {
    if (sscanf(line, "%15s %15s %ld", verb, kind, &bytes) == 3 && !strcmp(kind, place))
      total += !strcmp(verb, "allocate") ? bytes : !strcmp(verb, "free") ? -bytes : 0;
  }
  fclose(file);
  return total;
}

CASE(pools_keep_at_most_128_and_8_mib) {
#pragma omp parallel num_threads(8)
  for (int round = 0, *values = sequence(1 << 21, 0); round < 3; round++) {
#pragma omp barrier
    increment(values, 1 << 21);
  }
  hold_and_free(omp_target_alloc, omp_target_free, 8 << 20);
  hold_and_free(ROUTINE(llvm_omp_target_alloc_host), ROUTINE(llvm_omp_target_free_host), 1 << 20);
  CHECK(held("device") > 0 && held("device") <= 128 << 20);
  CHECK(held("host") > 0 && held("host") <= 8 << 20);
}

static void use_everything(void) {
  static int values[100000];
  values[0] = 0;
  increment(values, 100000);
  increment(values, 10);
  EXPECT(values[0] + sum_up_to(4), 12);
  omp_interop_t interop = omp_interop_none;
#pragma omp interop init(targetsync : interop)
#pragma omp interop destroy(interop)
}

// RUN: ZE_STAND_IN_DEVICES=discrete
// RUN: ZE_STAND_IN_DEVICES=integrated
CASE(nothing_leaks) {
  use_everything();
  forget();
  for (int round = 0; round < 100; round++)
    use_everything();
  EXPECT(traced("create *"), traced("destroy *"));
  EXPECT(traced("create *"), traced("create queue"));
}

// ENV: ZE_STAND_IN_DEVICES=integrated,discrete,discrete
CASE(discrete_devices_come_first_and_uids_are_uuids) {
  EXPECT(omp_get_num_devices(), 3);
  CHECK(!strcmp(ROUTINE(omp_get_uid_from_device)(0), "level_zero-86800000-0000-0000-0000-000000000001"));
  EXPECT(ROUTINE(omp_get_device_from_uid)("level_zero-86800000-0000-0000-0000-000000000000"), 2);
  EXPECT(traced("create *"), 0);
}

// STDOUT: Stand-in discrete GPU
// STDOUT: PCI ID +8086:f002
// STDOUT: Subgroup sizes +\[16\]
CASE(device_info) { ROUTINE(__tgt_print_device_info)(0); }

CASE(interop_gives_level_zeros_handles) {
  omp_interop_t interop = omp_interop_none;
#pragma omp interop init(targetsync : interop)
  int status;
  EXPECT(omp_get_interop_int(interop, omp_ipr_fr_id, &status), omp_ifr_level_zero);
  CHECK(!strcmp(omp_get_interop_str(interop, omp_ipr_vendor_name, &status), "intel"));
  CHECK(omp_get_interop_ptr(interop, omp_ipr_platform, &status));
  CHECK(omp_get_interop_ptr(interop, omp_ipr_device, &status));
  CHECK(omp_get_interop_ptr(interop, omp_ipr_device_context, &status));
  // The stand-in checks that this is a live queue.
  int (*synchronize)(void *, uint64_t) = dlsym(dlopen("libze_loader.so.1", RTLD_NOW), "zeCommandQueueSynchronize");
  EXPECT(synchronize(omp_get_interop_ptr(interop, omp_ipr_targetsync, &status), UINT64_MAX), 0);
  forget();
#pragma omp interop use(interop)
  EXPECT(traced("wait for queue"), 1);
#pragma omp interop destroy(interop)
  EXPECT(traced("destroy queue"), 1);
}
