// What the runtime asks of a plugin, counted.
// NEEDS: mock
#include "cases.h"
#include "mock.h"

static uint64_t transfers(void) {
  return MOCK(calls)("copy") + MOCK(calls)("copy_batch") + MOCK(calls)("copy_strided");
}

static void increment(int *a, int count, int device) {
#pragma omp target map(tofrom : a[0:count]) device(device)
  a[count - 1] += 1 - omp_is_initial_device();
}

CASE(a_device_starts_when_it_is_first_used) {
  EXPECT(omp_get_num_devices(), 2);
  EXPECT(MOCK(calls)("open"), 0);
  int x = 0;
  for (int round = 0; round < 3; round++) increment(&x, 1, 1);
  CHECK(x == 3 && MOCK(calls)("open") == 1 && MOCK(calls)("load") == 1);
}

CASE(a_launch_on_resident_data_is_one_launch_and_one_wait) {
  int x = 0;
#pragma omp target data map(tofrom : x)
  {
    EXPECT(GROWTH(MOCK(calls)("launch"), increment(&x, 1, 0)), 1);
    EXPECT(GROWTH(MOCK(calls)("synchronize"), increment(&x, 1, 0)), 1);
    EXPECT(GROWTH(transfers() + MOCK(calls)("allocate"), increment(&x, 1, 0)), 0);
  }
  EXPECT(x, 3);
}

CASE(blocks_are_used_again) {
  int *a = zeroed_ints(1 << 20);
  for (int count = 1; count <= 1 << 20; count *= 32) {
    increment(a, count, 0);
    EXPECT(GROWTH(MOCK(calls)("allocate"), increment(a, count, 0)), 0);
    EXPECT(a[count - 1], 2);
  }
}

// RUN: LIBOMPTARGET_POOL_SIZE=0
// RUN: LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD=1M
CASE(a_block_past_the_pools_limits_goes_straight_back) {
  int *a = zeroed_ints(1 << 20);
  increment(a, 1 << 20, 0);
  EXPECT(GROWTH(MOCK(calls)("free"), increment(a, 1 << 20, 0)), 1);
}

// ENV: MOCK_MEMORY_BYTES=16M
CASE(spare_blocks_go_back_when_memory_runs_out) {
  int *a = zeroed_ints(14 << 18);
  for (int megabytes = 1; megabytes <= 14; megabytes++) {
    increment(a, megabytes << 18, 0);
    EXPECT(a[(megabytes << 18) - 1], 1);
  }
}

// A size class must not make a block that fits too large.
// ENV: MOCK_MEMORY_BYTES=9000000
CASE(a_block_may_fill_the_device) {
  int *a = zeroed_ints(8990000 / 4);
  increment(a, 8990000 / 4, 0);
  EXPECT(a[8990000 / 4 - 1], 1);
}

CASE(a_pause_gives_back_spare_blocks) {
  int *a = zeroed_ints(1 << 20);
  increment(a, 1 << 20, 0);
  int64_t live = MOCK(live_blocks)();
  EXPECT(omp_pause_resource(omp_pause_soft, 0), 0);
  CHECK(MOCK(live_blocks)() < live);
}

typedef struct {
  int count, *values;
} row;
#pragma omp declare mapper(row r) map(r, r.values[0:r.count])

static void deep_copy(row *rows, int count) {
#pragma omp target map(tofrom : rows[0:count])
  for (int i = 0; i < count; i++) rows[i].values[1] += 1 - omp_is_initial_device();
}

static row *make_rows(int count) {
  row *rows = until_exit(malloc(count * sizeof *rows));
  for (int i = 0; i < count; i++) rows[i] = (row){2, sequence(2, i)};
  return rows;
}

// ENV: MOCK_STAGING_BYTES=1M
CASE(small_transfers_are_packed) {
  row *rows = make_rows(1000);
  deep_copy(rows, 1000);
  CHECK(GROWTH(transfers(), deep_copy(rows, 1000)) <= 10);
  EXPECT(GROWTH(MOCK(calls)("allocate"), deep_copy(rows, 1000)), 0);
  for (int i = 0; i < 1000; i++) EXPECT(rows[i].values[1], i + 4);
}

enum { LARGE = 9 << 20 };

static void map_large(char *bytes) {
  bytes[0] = bytes[LARGE - 1] = 1;
#pragma omp target map(tofrom : bytes[0:LARGE])
  bytes[0] = bytes[LARGE - 1] += 1 - omp_is_initial_device();
  CHECK(bytes[0] == 2 && bytes[LARGE - 1] == 2);
}

// RUN: MOCK_STAGING_BYTES=16K MOCK_PINNED_COPIES=1
// RUN: MOCK_STAGING_BYTES=1M MOCK_PINNED_COPIES=1
CASE(large_transfers_overlap_in_a_ring_of_pinned_buffers) {
  char *pageable = until_exit(calloc(LARGE, 1)), *pinned = ROUTINE(llvm_omp_target_alloc_host)(LARGE, 0);
  map_large(pageable);
  int64_t objects = MOCK(live_objects)();
  EXPECT(GROWTH(transfers(), map_large(pageable)), 18);
  EXPECT(GROWTH(MOCK(calls)("synchronize"), map_large(pageable)), 1);
  EXPECT(GROWTH(MOCK(calls)("allocate") + MOCK(calls)("pageable"), map_large(pageable)), 0);
  EXPECT(GROWTH(transfers() + MOCK(calls)("record_event"), map_large(pinned)), 2);
  EXPECT(MOCK(live_objects)(), objects);
  ROUTINE(llvm_omp_target_free_host)(pinned, 0);
}

// ENV: MOCK_STAGING_BYTES=1M MOCK_PINNED_COPIES=1
// RUN: LIBOMPTARGET_PLUGIN_PATH={mocks}/without-record_event MOCK_PLUGIN={mocks}/without-record_event/libomptarget.rtl.mock.so
// RUN: LIBOMPTARGET_PLUGIN_PATH={mocks}/without-sync_event MOCK_PLUGIN={mocks}/without-sync_event/libomptarget.rtl.mock.so
CASE(without_events_the_full_ring_is_drained) {
  char *pageable = until_exit(calloc(LARGE, 1));
  map_large(pageable);
  EXPECT(GROWTH(MOCK(calls)("synchronize"), map_large(pageable)), 5);
}

// ENV: MOCK_STAGING_BYTES=1M
CASE(large_transfers_go_straight_to_a_plugin_that_does_not_ask) {
  char *pageable = until_exit(calloc(LARGE, 1));
  map_large(pageable);
  EXPECT(GROWTH(transfers(), map_large(pageable)), 2);
  EXPECT(MOCK(calls)("create_event"), 0);
}

// ENV: MOCK_EXACT_BLOCKS=1
CASE(constructs_leak_nothing) {
  row *rows = make_rows(20);
  deep_copy(rows, 20);
  int64_t blocks = MOCK(live_blocks)(), objects = MOCK(live_objects)();
  int private[100] = {0};
#pragma omp target data map(to : rows[0:10])
  {
    CHECK(MOCK(live_blocks)() > blocks);
#pragma omp target firstprivate(private) map(to : rows[12:3]) nowait
    private[0]++;
#pragma omp taskwait
#pragma omp target exit data map(delete : rows[0:10])
  }
  CHECK(MOCK(live_blocks)() == blocks && MOCK(live_objects)() == objects);
}

CASE(a_strided_update_is_one_transfer) {
  static int a[500][8];
#pragma omp target data map(to : a)
  {
    uint64_t before = transfers();
#pragma omp target update from(a[0:500][2:3])
    EXPECT(transfers() - before, 1);
  }
}

// RUN: MOCK_PEERS=1
// RUN: MOCK_PEERS=0
// RUN: MOCK_PEERS=1 MOCK_FAIL=copy_to_peer:1
CASE(a_copy_between_devices_tries_the_plugin_and_then_the_host) {
  enum { BYTES = 64 << 20 };
  char *source = omp_target_alloc(BYTES, 0), *target = omp_target_alloc(BYTES, 1), last = 0;
  ROUTINE(omp_target_memset)(source, 7, BYTES, 0);
  uint64_t copies = GROWTH(transfers(), EXPECT(omp_target_memcpy(target, source, BYTES, 0, 0, 1, 0), 0));
  int peers = atoi(getenv("MOCK_PEERS"));
  EXPECT(MOCK(calls)("copy_to_peer"), peers);
  // Through the host it goes in several pieces.
  CHECK(peers && !getenv("MOCK_FAIL") ? copies == 0 : copies >= 4);
  omp_target_memcpy(&last, target, 1, 0, BYTES - 1, HOST, 1);
  EXPECT(last, 7);
}

CASE(nested_locks_lock_once) {
  int *a = sequence(100, 0);
  for (int i = 0; i < 2; i++) ROUTINE(llvm_omp_target_lock_mem)(a, 400, 0);
  ROUTINE(llvm_omp_target_unlock_mem)(a, 0);
  CHECK(MOCK(calls)("lock") == 1 && MOCK(calls)("unlock") == 0);
  ROUTINE(llvm_omp_target_unlock_mem)(a, 0);
  EXPECT(MOCK(calls)("unlock"), 1);
}

CASE(interop_hands_over_the_plugins_handles) {
  omp_interop_t object = omp_interop_none;
#pragma omp interop init(targetsync : object) device(1)
  int64_t objects = MOCK(live_objects)();
  CHECK(strcmp(omp_get_interop_str(object, omp_ipr_fr_name, NULL), "mock") == 0);
  CHECK(strcmp(omp_get_interop_type_desc(object, omp_ipr_targetsync), "struct mock_queue *") == 0);
  CHECK(omp_get_interop_ptr(object, omp_ipr_targetsync, NULL) && omp_get_interop_ptr(object, omp_ipr_device, NULL));
#pragma omp interop use(object)
  EXPECT(MOCK(calls)("sync_interop"), 1);
#pragma omp interop destroy(object)
  CHECK(MOCK(calls)("sync_interop") == 2 && MOCK(live_objects)() == objects - 1);
}
