// Teams and threads that share data correctly. Nothing may be found.
// FLAGS: -g -O1
// NEEDS: checker
#include "cases.h"

enum { N = 300 };

CASE(atomics_of_every_form) {
  int count = 0, last = 0, next = 0, seen[N], slots[N];
  double sum = 0;
#pragma omp target teams distribute parallel for map(count, sum, next) map(from : seen, slots)
  for (int i = 0; i < N; i++) {
    int slot;
#pragma omp atomic
    count++;
#pragma omp atomic
    sum += i;
#pragma omp atomic capture
    slot = next++;
    slots[slot] = seen[i] = i;
  }
#pragma omp target teams distribute parallel for map(last, seen)
  for (int i = 0; i < N; i++) {
#pragma omp atomic read
    seen[i] = last;
#pragma omp atomic write
    last = i + 1;
  }
  EXPECT(count + next + (int)sum, 2 * N + N * (N - 1) / 2);
  EXPECT(last > 0, 1);
}

CASE(critical_regions_locks_and_ordered) {
  int guarded = 0, locked = 0, in_order = 0;
#pragma omp target teams distribute parallel for map(guarded)
  for (int i = 0; i < N; i++) {
#pragma omp critical
    guarded++;
  }
#pragma omp target map(locked, in_order)
  {
    omp_lock_t lock;
    omp_init_lock(&lock);
#pragma omp parallel for
    for (int i = 0; i < N; i++) omp_set_lock(&lock), locked++, omp_unset_lock(&lock);
    omp_destroy_lock(&lock);
#pragma omp parallel for ordered
    for (int i = 0; i < N; i++) {
#pragma omp ordered
      in_order = in_order / 2 + i;
    }
  }
  EXPECT(guarded + locked, 2 * N);
  EXPECT(in_order, 2 * N - 4);
}

CASE(a_spin_lock_of_its_own) {
  int lock = 0, count = 0;
#pragma omp target parallel for map(lock, count)
  for (int i = 0; i < N; i++) {
    while (__sync_lock_test_and_set(&lock, 1));
    count++;
    __sync_lock_release(&lock);
  }
  EXPECT(count, N);
}

CASE(barriers_single_and_storage_of_each_team) {
  int results[4][8];
#pragma omp target teams distribute map(from : results)
  for (int row = 0; row < 4; row++) {
    int staged[8], offset;
#pragma omp parallel
    {
      int scale;
#pragma omp single
      offset = row;
#pragma omp single copyprivate(scale)
      scale = 2;
#pragma omp for
      for (int i = 0; i < 8; i++) staged[i] = scale * i + offset;
#pragma omp for
      for (int i = 0; i < 8; i++) results[row][i] = staged[7 - i];
    }
  }
  EXPECT(results[3][0], 17);
}

CASE(reductions_at_each_level_and_lastprivate) {
  long total = 0, bins[4] = {0};
  int last = 0;
#pragma omp target teams distribute reduction(+ : total)
  for (int row = 0; row < 20; row++) {
    long sum = 0;
#pragma omp parallel for reduction(+ : sum)
    for (int i = 0; i < 20; i++) sum += i;
    total += sum;
  }
#pragma omp target teams distribute parallel for reduction(+ : bins) lastprivate(last) map(last)
  for (int i = 0; i < N; i++) bins[i % 4]++, last = i;
  EXPECT(total + bins[3] + last, 20 * 190 + N / 4 + N - 1);
}

CASE(a_flag_passes_data_on) {
  int data = 0, is_ready = 0, seen = 0;
#pragma omp target parallel num_threads(2) map(data, is_ready, seen)
  if (omp_get_thread_num() == 1) {
    data = 42;
#pragma omp atomic write release
    is_ready = 1;
  } else {
    for (int ready = 0; !ready;) {
#pragma omp atomic read acquire
      ready = is_ready;
    }
    seen = data;
  }
  EXPECT(seen, 42);
}

CASE(all_store_one_value_or_neighbouring_bytes) {
  int is_found = 0;
  char marks[N];
#pragma omp target teams distribute parallel for map(is_found) map(from : marks)
  for (int i = 0; i < N; i++) {
    marks[i] = (char)(i % 100);
    if (i % 2) is_found = 1;
  }
  EXPECT(is_found + marks[N - 1], 100);
}

CASE(a_switch_and_the_maths_library_give_the_same_values_when_traced) {
  double results[2][N];
  for (int on_device = 0; on_device < 2; on_device++) {
    double *row = results[on_device];
#pragma omp target teams distribute parallel for map(from : row[0:N]) if (target : on_device)
    for (int i = 0; i < N; i++) switch (i % 6) {
      case 0: row[i] = __builtin_fabs(1.5 - i); break;
      case 1: row[i] = (double)((long double)i / 7); break;
      case 2: row[i] = strlen(&"seven.."[i % 7]); break;
      case 3: row[i] = i << 3; break;
      case 4: row[i] = 1.0 / i; break;
      default: row[i] = (!on_device) == omp_is_initial_device();
      }
  }
  EXPECT(memcmp(results[0], results[1], sizeof results[0]), 0);
  EXPECT(results[1][5] == 1, 1);
}
