// `nowait` constructs and the asynchronous routines.
#include "cases.h"
#include "routines.h"
#include <time.h>
#include <unistd.h>

CASE(chains_of_dependences) {
  enum { CHAINS = 12, LINKS = 20 };
  int *values = zeroed_ints(CHAINS);
  for (int chain = 0; chain < CHAINS; chain++) {
    int *v = values + chain;
#pragma omp target enter data map(to : v[0:1]) nowait depend(out : v[0])
    for (int link = 0; link < LINKS; link++) {
#pragma omp target map(alloc : v[0:1]) nowait depend(inout : v[0])
      v[0] = v[0] == link ? link + 1 : -1;
    }
#pragma omp target update from(v[0:1]) nowait depend(inout : v[0])
#pragma omp target map(alloc : v[0:1]) nowait depend(inout : v[0])
    v[0] = -2;
#pragma omp target exit data map(release : v[0:1]) nowait depend(inout : v[0])
  }
#pragma omp taskwait
  for (int chain = 0; chain < CHAINS; chain++) CHECK(values[chain] == LINKS && !PRESENT(values + chain));
}

CASE(host_tasks_and_kernels_take_turns) {
  int x = 0;
#pragma omp parallel num_threads(2)
#pragma omp single
  for (int round = 0; round < 20; round++) {
#pragma omp task depend(inout : x) shared(x)
    x = x == 2 * round ? x + 1 : -1;
#pragma omp target nowait map(tofrom : x) depend(inout : x)
    x += 1 - omp_is_initial_device();
  }
  EXPECT(x, 40);
}

CASE(a_barrier_and_a_taskgroup_wait_for_the_copies_back) {
  int results[4] = {0};
#pragma omp parallel num_threads(2)
  {
    int *mine = results + omp_get_thread_num();
#pragma omp target nowait map(from : mine[0:1])
    *mine = 1 - omp_is_initial_device();
#pragma omp barrier
    CHECK(results[0] && results[1]);
    mine += 2;
#pragma omp taskgroup
    {
#pragma omp target nowait map(from : mine[0:1])
      *mine = 2;
    }
    EXPECT(*mine, 2);
  }
}

// Each kernel has its own original, as Clang passes its address and leaves the copying to the deferred task.
CASE(private_copies_last_until_the_kernel_ends) {
  int results[2], first[64], second[64];
  for (int round = 0; round < 16; round++) {
    first[63] = round, second[63] = -round;
#pragma omp target nowait firstprivate(first) map(from : results[0:1])
    results[0] = first[63]++ - omp_is_initial_device();
#pragma omp target nowait firstprivate(second) map(from : results[1:1])
    results[1] = second[63]++;
#pragma omp taskwait
    CHECK(results[0] == round && results[1] == -round && first[63] == round);
  }
}

// Each construct may find a transfer that another, not yet finished, began.
CASE(unordered_constructs_share_a_mapping) {
  enum { COUNT = 50000, KERNELS = 40 };
  int *table = sequence(COUNT, 0), results[KERNELS];
  for (int i = 0; i < KERNELS; i++) {
    int *result = results + i;
#pragma omp target nowait map(to : table[0:COUNT]) map(from : result[0:1])
    *result = table[COUNT - 1 - i] + omp_is_initial_device();
    if (i % 8 == 0) {
#pragma omp target map(to : table[0:COUNT])
      (void)table[0];
    }
  }
#pragma omp taskwait
  for (int i = 0; i < KERNELS; i++) EXPECT(results[i], COUNT - 1 - i);
  CHECK(!PRESENT(table));
}

CASE(pointers_are_restored_before_a_dependent_task_runs) {
  int *values = sequence(2, 0);
  struct {
    int *values;
    int sum;
  } s = {values, 0};
#pragma omp target nowait map(tofrom : s, s.values[0:2]) depend(out : s)
  s.sum = s.values[1] = 5 + omp_is_initial_device();
#pragma omp task depend(in : s) shared(s)
  CHECK(s.values == values && s.sum == 5 && values[1] == 5);
#pragma omp taskwait
}

#ifndef FOR_GPU // whose kernels have no clock
// One of libomp's two helper threads runs tasks. The kernel waits for an update that only that thread can start.
// RELEASES: 16-
// NEEDS: cpu
// ENV: LIBOMP_NUM_HIDDEN_HELPER_THREADS=2
CASE(a_running_kernel_does_not_hold_the_helper_thread) {
  int started = 0, released = 0, saw_release = 0;
#pragma omp target enter data map(to : started, released)
#pragma omp target nowait map(alloc : started, released) map(from : saw_release)
  {
    __atomic_store_n(&started, 1, __ATOMIC_SEQ_CST);
    for (time_t end = time(NULL) + 20; !__atomic_load_n(&released, __ATOMIC_SEQ_CST) && time(NULL) < end;) usleep(100);
    saw_release = released - omp_is_initial_device();
  }
  while (!__atomic_load_n(&started, __ATOMIC_SEQ_CST)) {
    usleep(100);
#pragma omp target update from(started)
  }
  released = 1;
#pragma omp target update to(released) nowait
#pragma omp taskwait
  EXPECT(saw_release, 1);
}
#endif

CASE(asynchronous_routines_honour_their_dependences) {
  int in[4] = {0}, out[4] = {0}, *block = omp_target_alloc(sizeof in, DEVICE);
  omp_depend_t reads_in = {0}, on_block = {0}, writes_out = {0};
#pragma omp depobj(reads_in) depend(in : in)
#pragma omp depobj(on_block) depend(inout : block)
#pragma omp depobj(writes_out) depend(out : out)
#pragma omp parallel num_threads(2)
#pragma omp single
  for (int round = 1; round <= 3; round++) {
#pragma omp task depend(out : in) shared(in)
    {
      usleep(10000);
      for (int i = 0; i < 4; i++) in[i] = 10 * round + i;
    }
    omp_depend_t upload[] = {reads_in, on_block}, download[] = {on_block, writes_out};
    EXPECT(ROUTINE(omp_target_memcpy_async)(block, in, sizeof in, 0, 0, DEVICE, HOST, 2, upload), 0);
    CHECK(ROUTINE(omp_target_memset_async)(block + 1, 0, 4, DEVICE, 1, &on_block) == block + 1);
#pragma omp target nowait is_device_ptr(block) depend(inout : block)
    block[2] += block[0] + block[1] + omp_is_initial_device();

    // The arrays that describe the copy need not outlive the call.
    size_t volume[] = {1, 3}, origin[] = {0, 0}, shape[] = {1, 4};
    EXPECT(ROUTINE(omp_target_memcpy_rect_async)(out, block, 4, 2, volume, origin, origin, shape, shape, HOST, DEVICE,
                                                 2, download), 0);
    memset(volume, 0, sizeof volume);
    memset(download, 0, sizeof download);
#pragma omp task depend(in : out) shared(out)
    CHECK(out[0] == 10 * round && out[1] == 0 && out[2] == 20 * round + 2 && out[3] == 0);
  }
  omp_target_free(block, DEVICE);
}

CASE(a_taskwait_waits_for_asynchronous_routines) {
  enum { COUNT = 1 << 20 };
  int *in = sequence(COUNT, 0), *out = zeroed_ints(COUNT), *block = omp_target_alloc(4 * COUNT, DEVICE);
  CHECK(HOST > 0);
  EXPECT(ROUTINE(omp_target_memcpy_async)(block, in, 4 * COUNT, 0, 0, DEVICE, HOST, 0, NULL), 0);
#pragma omp taskwait
  EXPECT(ROUTINE(omp_target_memcpy_async)(out, block, 4 * COUNT - 4, 0, 4, HOST, DEVICE, 0, NULL), 0);
#pragma omp taskwait
  CHECK(out[0] == 1 && out[COUNT - 2] == COUNT - 1 && out[COUNT - 1] == 0);
  CHECK(ROUTINE(omp_target_memcpy_rect_async)(NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, 0, HOST, 0, NULL) >= 3);
  omp_target_free(block, DEVICE);
}
