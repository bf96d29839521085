/* Each case wastes in one way, or only looks as if it did. */
#include "cases.h"

#include <dlfcn.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { COUNT = 1000, STEPS = 5 };

static void add(const int *in, int *out) {
#pragma omp target map(to : in[0 : COUNT]) map(tofrom : out[0 : COUNT]) // add
  for (int i = 0; i < COUNT; i++) out[i] += in[i] + !omp_is_initial_device();
}

CASE(mapped_in_a_loop) {
  int *in = sequence(COUNT, 1), *out = sequence(COUNT, 0);
  for (int step = 0; step < STEPS; step++) add(in, out);
  EXPECT(out[0], 2 * STEPS);
}

CASE(mapped_once) {
  int *in = sequence(COUNT, 1), *out = sequence(COUNT, 0);
#pragma omp target data map(to : in[0 : COUNT]) map(tofrom : out[0 : COUNT])
  for (int step = 0; step < STEPS; step++) add(in, out);
  EXPECT(out[0], 2 * STEPS);
}

CASE(only_read) {
  int table[COUNT] = {7}, first = 0;
#pragma omp target map(tofrom : table) map(from : first)
  first = table[0];
  EXPECT(first, 7);
}

CASE(never_used) {
  int spare[COUNT] = {1}, idle[COUNT], early[COUNT] = {2}, first = 0;
#pragma omp target enter data map(to : spare, early) map(alloc : idle)
  early[0] = 3;
#pragma omp target update to(early)
#pragma omp target map(from : first)
  first = early[0];
#pragma omp target exit data map(delete : spare, early)
  EXPECT(first, 3);
}

/* The same bytes go to the device each time, and only every other time does it have them already. */
CASE(reset) {
  int counts[COUNT] = {0};
#pragma omp target data map(to : counts)
  for (int step = 0; step < 6; step++) {
#pragma omp target
    counts[0] += step % 2;
#pragma omp target update to(counts)
  }
}

/* The kernel spoils its copy of one array, so only the other could have stayed on the device. */
CASE(scratch) {
  int spoiled[COUNT] = {1}, kept[COUNT] = {2};
  for (int step = 0; step < STEPS; step++) {
#pragma omp target map(to : spoiled) firstprivate(kept)
    spoiled[0] += kept[0];
  }
}

CASE(reached_by_pointer) {
  struct {
    int *values;
  } holder = {sequence(COUNT, 4)};
  int first = 0, for_a_library[COUNT] = {1}, for_another[COUNT] = {2}, *pointer = for_a_library;
#pragma omp target enter data map(to : holder, for_a_library, for_another)
#pragma omp target enter data map(to : holder.values[0 : COUNT])
#pragma omp target map(to : holder) map(from : first)
  first = holder.values[0];
#pragma omp target data use_device_ptr(pointer)
  CHECK(pointer != for_a_library);
  CHECK(omp_get_mapped_ptr(for_another, DEVICE));
  EXPECT(first, 4);
}

CASE(routines) {
  int *values = sequence(COUNT, 1);
  for (int step = 0; step < STEPS; step++) {
    int *block = omp_target_alloc(COUNT * sizeof(int), DEVICE);                // allocate
    omp_target_memcpy(block, values, COUNT * sizeof(int), 0, 0, DEVICE, HOST); // copy
#pragma omp target is_device_ptr(block)
    (void)*(volatile int *)block;
    omp_target_free(block, DEVICE);
  }
}

CASE(threads_and_tasks) {
  int sums[4] = {0};
#pragma omp parallel for num_threads(4)
  for (int thread = 0; thread < 4; thread++) {
    for (int step = 0; step < 50; step++) {
#pragma omp target map(sums[thread : 1]) nowait
      sums[thread]++;
#pragma omp taskwait
    }
  }
  EXPECT(sums[3], 50);
}

CASE(forks) {
  int *in = sequence(COUNT, 1), *out = sequence(COUNT, 0), status = 0;
  add(in, out);
  if (fork() == 0) {
    add(in, out);
    exit(0);
  }
  wait(&status);
  EXPECT(status, 0);
}

static void add_steps(int steps) {
  int *in = sequence(COUNT, 1), *out = sequence(COUNT, 0);
  for (int step = 0; step < steps; step++) add(in, out);
}

static void in_a_worker(void (*work)(void)) {
  int status = 0;
  if (fork() == 0) work();
  wait(&status);
  EXPECT(status, 0);
}

static void leave_by_exit(void) { add_steps(100), _exit(0); }

CASE(worker_leaves_by_exit) {
  add_steps(1);
  in_a_worker(leave_by_exit);
}

static void fill_the_disk(void) {
  add_steps(2);
  signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, 100});
  exit(0);
}

CASE(worker_cannot_write) {
  add_steps(1);
  in_a_worker(fill_the_disk);
}

CASE(is_terminated) {
  add_steps(STEPS);
  raise(SIGTERM);
}

static void on_alarm(int signal) { exit(0); }

static void exit_in_a_handler(void) {
  static int values[256];
  add_steps(1);
  signal(SIGALRM, on_alarm);
  ualarm(5000 + getpid() % 1000, 0);
  for (;;) {
#pragma omp target map(values)
    values[0]++;
  }
}

CASE(workers_exit_in_a_handler) {
  for (int worker = 0; worker < 10; worker++) in_a_worker(exit_in_a_handler);
}

/* Rank 1 has three times the work and twice the memory. */
CASE(uneven) {
  int rank = atoi(getenv("OMPI_COMM_WORLD_RANK"));
  void *block = omp_target_alloc(1 + 2 * COUNT * sizeof(int) * rank, DEVICE);
  add_steps(STEPS * (1 + 2 * rank));
  omp_target_free(block, DEVICE);
}

CASE(large_and_frequent) {
  static int large[100 * COUNT], frequent, rare;
#pragma omp target data map(tofrom : large) // large
  for (int step = 0; step < 200; step++) {
#pragma omp target map(frequent)
    frequent += ++large[0];
  }
#pragma omp target map(rare)
  (void)*(volatile int *)&rare;
}

CASE(reopens_a_library) {
  for (int turn = 0; turn < 2; turn++) {
    void *library = dlopen(getenv("TEST_LIBRARY"), RTLD_NOW);
    EXPECT(((int (*)(void))dlsym(library, "on_host"))(), 0);
    dlclose(library);
  }
}

static void offload_once(void) {
  int *values = sequence(COUNT, 1);
  add(values, sequence(COUNT, 0));
}

CASE(offloads_at_exit) {
  atexit(offload_once);
  offload_once();
}

CASE(fails) {
  int *in = sequence(COUNT, 1), *out = sequence(COUNT, 0);
  add(in, out);
#pragma omp target update to(present : in[0 : 1])
}

/* Each construct has data of its own, as far as the profiler can tell. */
static void run_constructs(int count) {
  static char bytes[1 << 20];
  for (int step = 0; step < count; step++) {
#pragma omp target enter data map(to : bytes[step % (1 << 19) : 1 + (step >> 19)])
#pragma omp target exit data map(delete : bytes[step % (1 << 19) : 1 + (step >> 19)])
  }
}

static long peak_kibibytes(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

CASE(long_run) {
  run_constructs(250000);
  long settled = peak_kibibytes();
  run_constructs(getenv("CONSTRUCTS") ? atoi(getenv("CONSTRUCTS")) / 2 : 500000);
  printf("%ld KiB, then %ld KiB\n", settled, peak_kibibytes());
  CHECK(peak_kibibytes() - settled < 4096);
}

CASE(which_device) {
  int on_host = 1;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
  printf("%d %s\n", omp_get_num_devices(), omp_get_uid_from_device(0));
  EXPECT(on_host, 0);
}

#line 1 "odd\033[2J.c"
CASE(odd_file_name) {
  int table[COUNT] = {7};
  for (int step = 0; step < STEPS; step++) {
#pragma omp target map(table)
    table[0]++;
  }
}
