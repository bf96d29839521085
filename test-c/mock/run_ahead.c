// Run-ahead. The mock does nothing until it is waited for, so a missing wait gives a wrong value. Its memory is the
// process's, so reading through a device address stands for what another library would see.
// NEEDS: mock
// FLAGS: -g -pthread
// ENV: LIBOMPTARGET_RUN_AHEAD=1 MOCK_STAGING_BYTES=64K MOCK_REACHES_HOST=0
#include "cases.h"
#include "mock.h"
#include <pthread.h>
#include <semaphore.h>
#include <sys/wait.h>
#include <unistd.h>

enum { N = 64 };

static uint64_t waits(void) {
  return MOCK(calls)("synchronize") + MOCK(calls)("sync_event") + MOCK(calls)("synchronize_device");
}

static void increment(int *a) {
#pragma omp target teams distribute map(tofrom : a[0:N])
  for (int i = 0; i < N; i++) a[i] += 1 - omp_is_initial_device();
}

static void increment_at(int *address) {
#pragma omp target teams distribute is_device_ptr(address)
  for (int i = 0; i < N; i++) address[i] += 1 - omp_is_initial_device();
}

static int *resident(void) {
  int *a = zeroed_ints(N);
#pragma omp target enter data map(to : a[0:N])
  return a;
}

static int fetched(int *a) {
#pragma omp target update from(a[0:N])
  return a[N - 1];
}

static int *address_of(int *a) {
  int *address;
#pragma omp target data use_device_ptr(a)
  address = a;
  return address;
}

static int *pinned(void) { return memset(ROUTINE(llvm_omp_target_alloc_host)(N * sizeof(int), 0), 0, N * sizeof(int)); }

// RUN: LIBOMPTARGET_RUN_AHEAD=1
// RUN: LIBOMPTARGET_RUN_AHEAD=" All "
CASE(a_thousand_kernels_wait_a_few_times) {
  int *a = resident();
  uint64_t count = GROWTH(waits(), for (int i = 0; i < 1000; i++) increment(a));
  CHECK(count >= 3 && count <= 4);
  EXPECT(fetched(a), 1000);
}

// RUN: LIBOMPTARGET_RUN_AHEAD=Off
// RUN: LIBOMPTARGET_INFO=0x8000
// RUN: LIBOMPTARGET_RUN_AHEAD=some
// STDERR: LIBOMPTARGET_RUN_AHEAD="some" is not valid: it accepts 0, 1 or all
// RUN: LIBOMPTARGET_PLUGIN_PATH={mocks}/without-calls_host MOCK_PLUGIN={mocks}/without-calls_host/libomptarget.rtl.mock.so
// STDERR: LIBOMPTARGET_RUN_AHEAD is ignored on device 0: plugin mock does not support it
CASE(without_run_ahead_each_kernel_waits) {
  int *a = resident();
  EXPECT(GROWTH(waits(), for (int i = 0; i < 10; i++) increment(a)), 10);
  EXPECT(fetched(a), 10);
}

CASE(a_solver_waits_once_for_each_result) {
  int *a = resident();
  uint64_t before = waits();
  for (int step = 1; step <= 50; step++) {
    struct { int add[4]; } factors = {{1, 2, 3, step}};
    increment(a);
#pragma omp target teams distribute firstprivate(factors) map(tofrom : a[0:N])
    for (int i = 0; i < N; i++) a[i] += factors.add[3];
    int sum = 0;
#pragma omp target teams distribute reduction(+ : sum) map(tofrom : a[0:N], sum)
    for (int i = 0; i < N; i++) sum += a[i];
    EXPECT(sum, N * (step + step * (step + 1) / 2));
  }
  EXPECT(waits() - before, 50);
}

// The last size is too large to be staged.
// RUN: MOCK_PINNED_COPIES=0
// RUN: MOCK_PINNED_COPIES=1
// RUN: MOCK_STAGING_BYTES=0
CASE(an_upload_has_read_its_source) {
  for (int count = 1; count <= 1 << 20; count *= 16) {
    int *from_heap = sequence(count, 1), *from_pinned = ROUTINE(llvm_omp_target_alloc_host)(count * sizeof(int), 0);
    memcpy(from_pinned, from_heap, count * sizeof(int));
    for (int turn = 0; turn < 2; turn++) {
      int *a = turn ? from_pinned : from_heap;
      uint64_t before = waits();
#pragma omp target enter data map(to : a[0:count])
      EXPECT(waits() > before, count == 1 << 20);
      memset(a, 0, count * sizeof(int));
#pragma omp target exit data map(from : a[0:count])
      EXPECT(a[count - 1], count);
    }
  }
}

CASE(a_strided_update_has_read_its_source) {
  int grid[8][8] = {0};
#pragma omp target data map(tofrom : grid)
  {
    grid[7][2] = 5;
#pragma omp target update to(grid[0:8][2:1])
    grid[7][2] = 6;
  }
  EXPECT(grid[7][2], 5);
}

CASE(the_end_of_a_region_copies_back_what_kernels_wrote) {
  int *a = zeroed_ints(N);
#pragma omp target data map(tofrom : a[0:N])
  EXPECT(GROWTH(waits(), increment(a)), 0);
  EXPECT(a[0], 1);
}

// RUN: LIBOMPTARGET_RUN_AHEAD=1
// RUN: LIBOMPTARGET_RUN_AHEAD=all
CASE(kernels_on_memory_that_the_host_reaches_wait) {
  int *locked = zeroed_ints(N), *shared = memset(ROUTINE(llvm_omp_target_alloc_shared)(N * sizeof(int), 0), 0, N * sizeof(int));
  int *all[] = {pinned(), shared, ROUTINE(llvm_omp_target_lock_mem)(locked, N * sizeof(int), 0), MOCK(foreign_alloc)(N * sizeof(int))};
  for (int kind = 0; kind < 4; kind++) {
    int *p = all[kind];
    increment_at(p);
    EXPECT(p[0], 1);
#if __clang_major__ >= 16
#pragma omp target teams distribute
    for (int i = 0; i < N; i++) p[i]++;
    EXPECT(p[0], 2);
#endif
  }
}

// ENV: MOCK_SEES_HOST=1
CASE(a_device_that_sees_the_host_may_follow_any_pointer) {
  int *a = zeroed_ints(N);
  increment_at(a);
  EXPECT(a[0], 1);
}

// ENV: MOCK_ZERO_COPY=1
CASE(kernels_on_zero_copy_memory_wait) {
  int *a = resident();
  increment(a);
  EXPECT(a[0], 1);
}

CASE(a_device_address_comes_with_the_queued_work_done) {
  int *a = resident(), *b = resident();
  increment(a);
  EXPECT(address_of(a)[0], 1);
  increment(b);
  EXPECT(((int *)ROUTINE(omp_get_mapped_ptr)(b, 0))[0], 1);
}

CASE(work_on_a_mapping_whose_address_is_held_waits) {
  int *a = resident(), *other = resident(), *address = address_of(a);
  increment(a);
  EXPECT(address[0], 1);
  increment_at(address);
  EXPECT(address[0], 2);
  a[0] = 7;
#pragma omp target update to(a[0:N])
  EXPECT(address[0], 7);
#pragma omp target teams distribute map(tofrom : a[0:N], other[0:N])
  for (int i = 0; i < N; i++) a[i] = other[i];
  EXPECT(GROWTH(waits(), increment(other)), 0);
#pragma omp target exit data map(delete : a[0:N])
#pragma omp target enter data map(to : a[0:N])
  EXPECT(GROWTH(waits(), increment(a)), 0);
}

CASE(work_on_a_block_of_the_programs_waits) {
  int *block = omp_target_alloc(N * sizeof(int), 0), *a = sequence(N, 5);
  ROUTINE(omp_target_memset)(block, 0, N * sizeof(int), 0);
  EXPECT(block[0], 0);
  omp_target_memcpy(block, a, N * sizeof(int), 0, 0, 0, HOST);
  EXPECT(block[0], 5);
  increment_at(block);
  EXPECT(block[0], 6);
  omp_target_associate_ptr(a, block, N * sizeof(int), 0, 0);
  increment(a);
  EXPECT(block[0], 7);
}

CASE(a_new_block_has_no_queued_work) {
  enum { LARGE = 1 << 18 };
  int *a = zeroed_ints(LARGE);
#pragma omp target teams distribute map(alloc : a[0:LARGE])
  for (int i = 0; i < LARGE; i++) a[i] = 1;
  int *block = memset(omp_target_alloc(LARGE * sizeof(int), 0), 0, LARGE * sizeof(int));
  fetched(resident());
  EXPECT(block[LARGE / 2], 0);
}

typedef struct {
  int *values;
} Holder;

static void increment_through(Holder *holder) {
#pragma omp target teams distribute map(alloc : holder[0:1])
  for (int i = 0; i < N; i++) holder->values[i]++;
}

static Holder *attached_to(int *a) {
  Holder *holder = until_exit(malloc(sizeof *holder));
  holder->values = a;
#pragma omp target enter data map(to : holder[0:1])
#pragma omp target enter data map(to : holder->values[0:N])
  return holder;
}

CASE(a_struct_that_leads_to_a_held_address_is_waited_for) {
  int *early = resident(), *late = zeroed_ints(N), *address = address_of(early);
  Holder first = {early}, *second = attached_to(late);
#pragma omp target enter data map(to : first, first.values[0:N])
  increment_through(&first);
  EXPECT(address[0], 1);
  EXPECT(GROWTH(waits(), increment_through(second)), 0);
  address = address_of(late);
  increment_through(second);
  EXPECT(address[0], 2);
}

CASE(what_a_held_struct_leads_to_is_held) {
  int *early = zeroed_ints(N), *late = zeroed_ints(N), *third = zeroed_ints(N);
  Holder *address = ROUTINE(omp_get_mapped_ptr)(attached_to(early), 0), second = {late}, associated = {third};
  increment(early);
  EXPECT(address->values[0], 1);
#pragma omp target enter data map(to : second)
  address = ROUTINE(omp_get_mapped_ptr)(&second, 0);
#pragma omp target enter data map(to : second.values[0:N])
  increment(late);
  EXPECT(address->values[0], 1);
  address = omp_target_alloc(sizeof(Holder), 0);
  omp_target_associate_ptr(&associated, address, sizeof(Holder), 0, 0);
#pragma omp target enter data map(to : associated.values[0:N])
  increment(third);
  EXPECT(address->values[0], 1);
}

CASE(a_pinned_original_does_not_make_its_copy_visible) {
  Holder *holder = attached_to(pinned());
  EXPECT(GROWTH(waits(), increment_through(holder)), 0);
  EXPECT(fetched(holder->values), 1);
}

CASE(an_address_in_copied_data_is_followed) {
  Holder mapped = {pinned()}, private = {memset(omp_target_alloc(N * sizeof(int), 0), 0, N * sizeof(int))};
#pragma omp target enter data map(to : mapped)
  increment_through(&mapped);
  EXPECT(mapped.values[0], 1);
#pragma omp target teams distribute firstprivate(private)
  for (int i = 0; i < N; i++) private.values[i]++;
  EXPECT(private.values[0], 1);
}

CASE(an_address_that_a_kernel_stores_is_followed) {
  Holder by_loop = {0}, by_serial = {0};
  int *p = pinned(), *a = resident();
#pragma omp target enter data map(to : by_loop, by_serial)
#pragma omp target teams distribute is_device_ptr(p)
  for (int i = 0; i < 1; i++) by_loop.values = p;
  increment_through(&by_loop);
  EXPECT(p[0], 1);
#pragma omp target map(tofrom : a[0:N])
  by_serial.values = a;
  int *address = address_of(a);
  increment_through(&by_serial);
  EXPECT(address[0], 1);
  Holder *on_host = (Holder *)pinned();
  int *b = resident();
#pragma omp target is_device_ptr(on_host) map(tofrom : b[0:N])
  on_host->values = b;
  b[0] = 5;
#pragma omp target update to(b[0:N])
  EXPECT(on_host->values[0], 5);
}

CASE(an_address_that_a_kernel_sends_back_is_held) {
  int *a = resident();
  Holder answer;
#pragma omp target teams distribute map(from : answer) map(tofrom : a[0:N])
  for (int i = 0; i < 1; i++) answer.values = a;
  increment(a);
  EXPECT(answer.values[0], 1);
}

// ENV: LIBOMPTARGET_RUN_AHEAD=all
CASE(with_all_work_on_blocks_is_queued_too) {
  int *a = sequence(N, 5), *one = omp_target_alloc(N * sizeof(int), 0);
  fetched(resident());
  uint64_t before = waits();
  int *two = omp_target_alloc(N * sizeof(int), 0);
  ROUTINE(omp_target_memset)(one, 0, N * sizeof(int), 0);
  omp_target_memcpy(one, a, sizeof(int), 0, 0, 0, HOST);
  a[0] = -1;
  for (int i = 0; i < 100; i++) increment_at(one);
  omp_target_memcpy(two, one, N * sizeof(int), 0, 0, 0, 0);
  omp_target_free(one, 0);
  increment_at(two);
  EXPECT(waits() - before, 0);
  omp_target_memcpy(a, two, N * sizeof(int), 0, 0, HOST, 0);
  CHECK(a[0] == 106 && a[1] == 101);
  increment_at(two);
  omp_target_memcpy(two, two, 2 * sizeof(int), sizeof(int), 0, 0, 0);
  EXPECT(two[1], 107);
}

// ENV: LIBOMPTARGET_RUN_AHEAD=all
CASE(with_all_a_block_may_lead_to_pinned_memory) {
  Holder holder = {pinned()}, *block = omp_target_alloc(sizeof holder, 0);
  omp_target_memcpy(block, &holder, sizeof holder, 0, 0, 0, HOST);
#pragma omp target teams distribute is_device_ptr(block)
  for (int i = 0; i < N; i++) block->values[i]++;
  EXPECT(holder.values[0], 1);
}

// ENV: LIBOMPTARGET_RUN_AHEAD=all
CASE(with_all_use_device_ptr_synchronises) {
  int *a = resident(), *b = zeroed_ints(N), *block = memset(omp_target_alloc(N * sizeof(int), 0), 0, N * sizeof(int));
  omp_target_associate_ptr(b, block, N * sizeof(int), 0, 0);
  for (int round = 1; round <= 2; round++) {
    EXPECT(GROWTH(waits(), increment(a)), 0);
    EXPECT(address_of(a)[0], round);
    increment(b);
    EXPECT(address_of(b)[0], round);
  }
}

// ENV: LIBOMPTARGET_RUN_AHEAD=all
CASE(with_all_another_device_sees_finished_work) {
  int *here = omp_target_alloc(N * sizeof(int), 0), *there = omp_target_alloc(N * sizeof(int), 1);
  ROUTINE(omp_target_memset)(here, 0, N * sizeof(int), 0);
  ROUTINE(omp_target_memset)(there, 1, N * sizeof(int), 1);
  increment_at(here);
  omp_target_memcpy(there, here, N * sizeof(int), 0, 0, 1, 0);
  EXPECT(there[0], 1);
  increment_at(here);
#pragma omp target is_device_ptr(here, there) device(1)
  there[0] = here[0];
  EXPECT(there[0], 2);
}

// RELEASES: 15-
// ENV: LIBOMPTARGET_RUN_AHEAD=all
CASE(with_all_an_interop_construct_synchronises) {
#if __clang_major__ >= 15
  int *block = memset(omp_target_alloc(N * sizeof(int), 0), 0, N * sizeof(int));
  omp_interop_t object = omp_interop_none;
  increment_at(block);
#pragma omp interop init(targetsync : object)
  EXPECT(block[0], 1);
  increment_at(block);
#pragma omp interop use(object)
  EXPECT(block[0], 2);
#endif
}

// ENV: LIBOMPTARGET_POOL_SIZE=0
CASE(memory_is_not_freed_under_queued_work) {
  int *a = resident();
#pragma omp target exit data map(delete : a[0:N])
  EXPECT(fetched(resident()), 0);
}

// ENV: MOCK_MEMORY_BYTES=8M
CASE(a_lack_of_memory_waits_for_what_is_queued) {
  int *a = sequence(2 << 20, 0), *total = resident();
  for (int megabytes = 1; megabytes <= 6; megabytes++) {
#pragma omp target teams distribute map(alloc : a[0:megabytes << 18]) map(tofrom : total[0:N])
    for (int i = 0; i < N; i++) total[i] += a[i] = 1;
#pragma omp target data map(alloc : a[0:megabytes << 18])
    {
#pragma omp target update to(a[0:N])
    }
  }
  EXPECT(fetched(total), 6);
}

static void *increment_often(void *a) {
  for (int i = 0; i < 300; i++) increment(a);
  return NULL;
}

CASE(threads_and_tasks_are_ordered_without_a_wait) {
  int *a = resident();
  uint64_t before = waits();
  for (int turn = 0; turn < 20; turn++) {
#pragma omp target teams distribute nowait depend(inout : a[0]) map(tofrom : a[0:N])
    for (int i = 0; i < N; i++) a[i] = a[i] * 2 % 1000 + 1;
  }
#pragma omp taskwait
  EXPECT(waits() - before, 0);
  pthread_t thread;
  pthread_create(&thread, NULL, increment_often, a);
  pthread_join(thread, NULL);
  EXPECT(waits() - before, 1);
  EXPECT(fetched(a), 575 + 300);
}

static void *check_often(void *unused) {
  int *a = resident();
  for (int round = 1; round <= 300; round++) {
    increment(a);
    increment(a);
    EXPECT(fetched(a), 2 * round);
  }
  return unused;
}

CASE(threads_take_the_queue_from_each_other) {
  pthread_t threads[4];
  for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, check_often, NULL);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

static sem_t is_waiting, may_go_on;

static void block_first_wait(const char *call) {
  static bool has_blocked;
  if (strcmp(call, "synchronize") == 0 && !__atomic_exchange_n(&has_blocked, true, __ATOMIC_RELAXED))
    sem_post(&is_waiting), sem_wait(&may_go_on);
}

static void *fetch(void *a) { return fetched(a), NULL; }

// RUN: KERNELS=0
// RUN: KERNELS=1
CASE(work_follows_a_queue_that_another_thread_has_taken) {
  int *a = resident(), *other = resident(), kernels = atoi(getenv("KERNELS"));
  increment(a);
  sem_init(&is_waiting, 0, 0), sem_init(&may_go_on, 0, 0);
  MOCK(set_hook)(block_first_wait);
  pthread_t thread;
  pthread_create(&thread, NULL, fetch, other);
  sem_wait(&is_waiting);
  if (kernels) increment(a);
  EXPECT(fetched(a), 1 + kernels);
  sem_post(&may_go_on), pthread_join(thread, NULL);
}

static int *watched;

static void expect_finished(void) {
  if (watched[0] != 1) _exit(1);
  increment_at(watched);
  if (watched[0] != 2) _exit(1);
}

// ENV: LIBOMPTARGET_RUN_AHEAD=all
CASE(exit_finishes_the_queue_before_older_handlers_run) {
  atexit(expect_finished);
  watched = memset(omp_target_alloc(N * sizeof(int), 0), 0, N * sizeof(int));
  increment_at(watched);
  EXPECT(watched[0], 0);
}

static void exit_in_a_launch(const char *call) {
  if (strcmp(call, "launch") == 0) MOCK(set_hook)(NULL), exit(7);
}

static void offload_again(void) {
  int *a = zeroed_ints(N);
  increment(a);
  if (a[0] != 1) _exit(1);
}

// A signal handler may call exit at such a point too.
// EXIT: 7
CASE(exit_while_a_kernel_is_being_queued) {
  atexit(offload_again);
  int *a = resident();
  MOCK(set_hook)(exit_in_a_launch);
  increment(a);
}

// ENV: LIBOMPTARGET_RUN_AHEAD=all
CASE(fork_finishes_the_queue) {
  int *block = memset(omp_target_alloc(N * sizeof(int), 0), 0, N * sizeof(int)), status;
  increment_at(block);
  if (fork() == 0) _exit(block[0]);
  wait(&status);
  EXPECT(WEXITSTATUS(status), 1);
}

static void fail_late(int *a) {
  increment(a);
#pragma omp target map(tofrom : a[0:N])
  a[0]++;
  MOCK(fail)("synchronize", 1);
}

// EXIT: abort
// STDERR: injected failure && kernels in flight: \S+_increment_l\d+ \(\S*run_ahead.c:\d+:\d+\), \S+_fail_late_l\d+ && LIBOMPTARGET_RUN_AHEAD=0
// STDERR: fatal error 1: failure of work that the program has not waited for
CASE(a_late_fault_names_the_kernels_in_flight) {
  int *a = resident();
  fail_late(a);
  fetched(a);
}

// EXIT: abort
// STDERR: kernels in flight: .*fail_late
// STDERR: fatal error 1: failure of work
CASE(a_late_fault_is_reported_at_exit) { fail_late(resident()); }

// EXIT: abort
// STDERR: kernels in flight: .*fail_late
// STDERR: fatal error 1: failure of work
CASE(a_late_fault_is_reported_when_a_block_is_freed) {
  void *block = omp_target_alloc(1 << 20, 0);
  fail_late(resident());
  omp_target_free(block, 0);
  _exit(0);
}

// EXIT: abort
// STDERR: omp_target_memcpy: .* kernels in flight: .*fail_late
// STDERR: fatal error 1: failure of work
CASE(a_late_fault_is_no_routines_result) {
  int *block = omp_target_alloc(sizeof(int), 0), value;
  fail_late(resident());
  omp_target_memcpy(&value, block, sizeof value, 0, 0, HOST, 0);
}
