// Each call that a routine makes to its plugin fails in turn. The routine reports it or recovers, and leaks nothing.
// The blocks are exact, so that the runtime keeps none for later.
// NEEDS: mock
// ENV: MOCK_EXACT_BLOCKS=1
// STDERR: ...
#include "cases.h"
#include "mock.h"

enum { COUNT = 1200 * 1000, BYTES = COUNT * sizeof(int) };
static int *in, *out, *blocks[2];

static bool failure_came;

// Ends the part of an attempt in which a call may fail.
static void disarm(void) { failure_came &= !MOCK(fail)("", 0); }

// `attempt` gives whether its routine claimed success, and checks the result if so.
static void fail_each_call(bool (*attempt)(void)) {
  in = sequence(COUNT, 1), out = sequence(COUNT, 0);
  for (int device = 0; device < 2; device++) blocks[device] = omp_target_alloc(BYTES, device);
  EXPECT(omp_target_memcpy(blocks[0], in, BYTES, 0, 0, 0, HOST), 0);
  CHECK(attempt());
  int64_t live_blocks = MOCK(live_blocks)(), live_objects = MOCK(live_objects)();
  failure_came = true;
  for (int number = 1; failure_came; number++) {
    MOCK(fail)("", number);
    bool succeeded = attempt();
    disarm();
    CHECK(failure_came || (succeeded && number > 1));
    CHECK(attempt());
    EXPECT(MOCK(live_blocks)(), live_blocks);
    EXPECT(MOCK(live_objects)(), live_objects);
  }
}

static void fetch(int device) {
  disarm();
  EXPECT(omp_target_memcpy(out, blocks[device], BYTES, 0, 0, HOST, device), 0);
}

static bool allocate(void) {
  void *block = omp_target_alloc(100, 1);
  disarm();
  omp_target_free(block, 1);
  return block != NULL;
}

static bool download(void) {
  out[COUNT - 1] = 0;
  if (omp_target_memcpy(out, blocks[0], BYTES, 0, 0, HOST, 0) != 0) return false;
  EXPECT(out[COUNT - 1], COUNT);
  return true;
}

static bool upload(void) {
  in[7]++;
  if (omp_target_memcpy(blocks[1], in, BYTES, 0, 0, 1, HOST) != 0) return false;
  fetch(1);
  EXPECT(out[7], in[7]);
  return true;
}

static bool exchange(void) {
  static int shift;
  shift++;
  if (omp_target_memcpy(blocks[1], blocks[0] + shift, BYTES - 4000, 0, 0, 1, 0) != 0) return false;
  fetch(1);
  for (int i = 0; i < COUNT - 1000; i += 997) EXPECT(out[i], i + 1 + shift);
  return true;
}

static bool copy_a_box(void) {
  static size_t from_at[] = {0, 0, 0};
  const size_t volume[] = {2, 2, 3}, to_at[] = {0, 0, 0}, shape[] = {10, 10, 1000};
  from_at[2]++;
  if (omp_target_memcpy_rect(blocks[1], blocks[0], 4, 3, volume, to_at, from_at, shape, shape, 1, 0) != 0) return false;
  fetch(1);
  CHECK(out[0] == 1 + (int)from_at[2] && out[11002] == 11003 + (int)from_at[2]);
  return true;
}

static bool fill(void) {
  static int byte;
  if (!ROUTINE(omp_target_memset)(blocks[1], ++byte, BYTES, 1)) return false;
  fetch(1);
  EXPECT(out[COUNT - 1], byte * 0x01010101);
  return true;
}

static bool lock(void) {
  if (!ROUTINE(llvm_omp_target_lock_mem)(in, BYTES, 0)) return false;
  disarm();
  ROUTINE(llvm_omp_target_unlock_mem)(in, 0);
  return true;
}

CASE(in_omp_target_alloc) { fail_each_call(allocate); }

// STDERR: ^omptarget error: && injected failure
CASE(in_a_copy_to_the_host) { fail_each_call(download); }

// STDERR: ^omptarget error: && injected failure
CASE(in_a_copy_to_a_device) { fail_each_call(upload); }

// ENV: MOCK_STAGING_BYTES=16K MOCK_PINNED_COPIES=1
// STDERR: ^omptarget error: && injected failure
CASE(in_a_staged_copy_to_the_host) { fail_each_call(download); }

// ENV: MOCK_STAGING_BYTES=16K MOCK_PINNED_COPIES=1
// STDERR: ^omptarget error: && injected failure
CASE(in_a_staged_copy_to_a_device) { fail_each_call(upload); }

CASE(in_a_copy_between_peers) { fail_each_call(exchange); }

// ENV: MOCK_PEERS=0
// STDERR: ^omptarget error: && injected failure
CASE(in_a_copy_through_the_host) { fail_each_call(exchange); }

CASE(in_a_rectangle_between_peers) { fail_each_call(copy_a_box); }

// ENV: MOCK_PEERS=0
// STDERR: ^omptarget error: && injected failure
CASE(in_a_rectangle_through_the_host) { fail_each_call(copy_a_box); }

// STDERR: ^omptarget error: && injected failure
CASE(in_omp_target_memset) { fail_each_call(fill); }

// STDERR: ^omptarget error: && injected failure
CASE(in_llvm_omp_target_lock_mem) { fail_each_call(lock); }

// A construct has no way to fail but to end the program.
// EXIT: abort
// STDERR: ^omptarget error: && injected failure
// STDERR: {fatal}
// RUN: MOCK_FAIL=create_interop:1
// RUN: MOCK_FAIL=sync_interop:1
// RUN: MOCK_FAIL=destroy_interop:1
CASE(in_the_interop_construct) {
  omp_interop_t object = omp_interop_none;
#pragma omp interop init(targetsync : object)
#pragma omp interop destroy(object)
}

// EXIT: abort
// STDERR: ^omptarget error: && injected failure
// STDERR: {fatal}
// RUN: MOCK_FAIL=launch:1
// RUN: MOCK_FAIL=synchronize:1
CASE(in_a_nowait_construct) {
  int x = 0;
#pragma omp target nowait map(tofrom : x)
  x = 1;
#pragma omp taskwait
}
