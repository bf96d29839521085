// Many host threads at once. They are plain threads, released together.
// FLAGS: -pthread
#include "cases.h"
#include <pthread.h>

enum { THREADS = 6, ROUNDS = 300 };
static pthread_barrier_t barrier;
static void (*work)(int);

static void *start(void *number) {
  pthread_barrier_wait(&barrier);
  work((int)(intptr_t)number);
  return NULL;
}

static void on_each_thread(void (*function)(int)) {
  pthread_t threads[THREADS];
  work = function;
  pthread_barrier_init(&barrier, NULL, THREADS);
  for (intptr_t i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, start, (void *)i);
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

#pragma omp declare target
int launches = 1000;
#pragma omp end declare target

static void launch_everywhere(int thread) {
  for (int i = 0, devices = omp_get_num_devices(); i < devices; i++) {
#pragma omp target device((thread / 2 + i) % devices)
#pragma omp atomic
    launches++;
  }
}

CASE(the_first_use_of_each_device_is_a_race) {
  on_each_thread(launch_everywhere);
  CHECK(HOST > 0 && launches == 1000);
  for (int device = 0; device < HOST; device++) {
#pragma omp target update from(launches) device(device)
    EXPECT(launches, 1000 + THREADS);
  }
}

static void use_own_data(int thread) {
  for (int round = 0; round < ROUNDS; round++) {
    int count = 1 + (round * 37 + thread) % 500, *a = sequence(count, thread);
#pragma omp target data map(tofrom : a[0:count])
    {
#pragma omp target
      a[count - 1] += round + 1;
      EXPECT(a[count - 1], thread + count - 1);
    }
    EXPECT(a[count - 1], thread + count + round);
    CHECK(!PRESENT(a));
    free(a);
  }
}

CASE(separate_data) { on_each_thread(use_own_data); }

enum { SHARED = 200000 };
static int *shared;

// Whoever finds the mapping must wait for the copy that another thread began.
static void read_shared_data(int thread) {
  int *a = shared;
  for (int round = 1; round <= 40; round++) {
    if (thread == 0) a[0] = a[SHARED - 1] = round;
    pthread_barrier_wait(&barrier);
    for (int repeat = 0; repeat < 3; repeat++) {
      int sum = 0;
#pragma omp target map(to : a[0:SHARED]) map(from : sum)
      sum = a[0] + a[SHARED - 1] + omp_is_initial_device();
      EXPECT(sum, 2 * round);
    }
    pthread_barrier_wait(&barrier);
  }
}

CASE(a_mapping_that_comes_and_goes) {
  shared = sequence(SHARED, 0);
  on_each_thread(read_shared_data);
  CHECK(!PRESENT(shared));
}

// Whoever makes the mapping anew must wait for the copy out that ended the last one.
static void add_to_shared_data(int thread) {
  int *a = shared;
  for (int round = 0; round < ROUNDS; round++) {
#pragma omp target map(tofrom : a[0:5000])
    {
      a[4999 - thread] += 1 - omp_is_initial_device();
    }
  }
}

CASE(no_update_is_lost_between_one_mapping_and_the_next) {
  shared = zeroed_ints(5000);
  on_each_thread(add_to_shared_data);
  for (int thread = 0; thread < THREADS; thread++) EXPECT(shared[4999 - thread], ROUNDS);
  CHECK(!PRESENT(shared));
}

static void count_up_and_down(int thread) {
  int *a = shared + thread;
  for (int round = 0; round < 2 * ROUNDS; round++) {
#pragma omp target enter data map(to : a[0:1])
#pragma omp target map(tofrom : a[0:1])
    a[0]++;
#pragma omp target exit data map(from : a[0:1])
  }
}

CASE(counts_stay_exact) {
  int *a = shared = zeroed_ints(THREADS);
#pragma omp target enter data map(to : a[0:THREADS])
  on_each_thread(count_up_and_down);
  CHECK(PRESENT(a) && a[0] == 0);
#pragma omp target exit data map(from : a[0:THREADS])
  CHECK(!PRESENT(a));
  for (int thread = 0; thread < THREADS; thread++) EXPECT(a[thread], 2 * ROUNDS);
}

static struct slot {
  int *values;
  int sum;
} *slots;

static void attach_own_slot(int thread) {
  struct slot *slot = slots + thread;
  for (int round = 0; round < ROUNDS; round++) {
    int *values = slot->values = sequence(3, round);
#pragma omp target map(alloc : slot[0:1]) map(to : slot->values[0:3])
    slot->sum += slot->values[1]++;
#pragma omp target update from(slot[0:1])
    CHECK(slot->values == values && values[1] == round + 1);
  }
  EXPECT(slot->sum, ROUNDS * (ROUNDS + 1) / 2);
}

CASE(attachments_in_one_mapping) {
  struct slot *all = slots = until_exit(calloc(THREADS, sizeof *slots));
#pragma omp target data map(to : all[0:THREADS])
  on_each_thread(attach_own_slot);
}

static void allocate_and_copy(int thread) {
  int device = thread % HOST;
  for (int round = 0; round < ROUNDS; round++) {
    int in = 1000 * thread + round, out = -1, *blocks[2];
    for (int i = 0; i < 2; i++) blocks[i] = omp_target_alloc(4 << round % 12, device);
    omp_target_memcpy(blocks[0], &in, 4, 0, 0, device, HOST);
    omp_target_memcpy(blocks[1], blocks[0], 4, 0, 0, device, device);
    omp_target_free(blocks[0], device);
    omp_target_memcpy(&out, blocks[1], 4, 0, 0, HOST, device);
    omp_target_free(blocks[1], device);
    EXPECT(out, in);
  }
}

CASE(memory_routines) {
  CHECK(HOST > 0);
  if (!failures) on_each_thread(allocate_and_copy);
}

static pthread_key_t key;
static int farewells;

static void offload_at_thread_exit(void *data) {
  int *a = data;
#pragma omp target map(alloc : a[0:1]) device(0)
  a[0] += 1;
  EXPECT(a[0], 0);
#pragma omp target exit data map(from : a[0:1]) device(0)
  __atomic_fetch_add(&farewells, a[0], __ATOMIC_RELAXED);
}

static void leave_data_for_thread_exit(int thread) {
  int *a = sequence(1, 0);
#pragma omp target enter data map(to : a[0:1]) device(0)
  pthread_setspecific(key, a);
}

CASE(offloading_while_a_thread_exits) {
  pthread_key_create(&key, offload_at_thread_exit);
  on_each_thread(leave_data_for_thread_exit);
  EXPECT(farewells, THREADS);
}
