/* What the workloads share: random choices, and arrays whose every element can be checked. */
#ifndef COMMON_H
#define COMMON_H

#include "check.h"
#include <time.h>

enum { MOST_DEVICES = 8 };

static _Thread_local uint64_t random_state;
/* The devices of the round: `device_count` from `first_device`. */
static int first_device, device_count;

static int below(int limit) {
  random_state = random_state * 6364136223846793005u + 1442695040888963407u;
  return (int)((random_state >> 33) % limit);
}

/* From 1 to 2^bits, with every order of magnitude as likely as the next. */
static int any_count(int bits) { return 1 + below(1 << below(bits + 1)); }

static int any_value(void) { return below(1 << 24); }

static int any_device(void) { return first_device + below(device_count); }

/* Lets other threads run. On a busy machine, sched_yield would hand a whole time slice to another program. */
static void give_way(void) { nanosleep(&(struct timespec){.tv_nsec = 1000}, NULL); }

/* In a kernel: 0 on the device that was asked for, and else a number that spoils any result. */
#define UNLESS_ON(device) (omp_get_device_num() == (device) ? 0 : 1 << 28)

/* first, first + 1, and so on. */
static void fill(int *values, int count, int first) {
  for (int i = 0; i < count; i++) values[i] = first + i;
}

static int count_wrong(const int *values, int count, int first) {
  int wrong = 0;
  for (int i = 0; i < count; i++) wrong += values[i] != first + i;
  return wrong;
}

static int *new_values(int count, int first) {
  int *values = malloc(count * sizeof *values);
  fill(values, count, first);
  return values;
}

/* Checks the device's copy, which holds first, first + 1 and so on, and adds 1 to it. One place launches this for all
 * data, so whatever the runtime remembers of the last launch is put to the test. */
static void step_on_device(int *values, int count, int first, int device) {
  int wrong = -1;
#pragma omp target map(tofrom : values[0:count]) map(from : wrong) device(device)
  {
    wrong = count_wrong(values, count, first) + UNLESS_ON(device);
    fill(values, count, first + 1);
  }
  EXPECT(wrong, 0);
}

/* The same with no clause: the pointer must find its mapping, and nothing is copied. A wrong value stays wrong. */
static void step_in_place(int *values, int count, int device) {
#pragma omp target device(device)
  for (int i = 0; i < count; i++) values[i] += 1 + UNLESS_ON(device);
}

#endif
