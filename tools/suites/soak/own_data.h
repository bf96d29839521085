/* Workloads on data that belongs to one thread. Each call leaves nothing mapped. */
#include "common.h"

static void temporaries_on_the_stack(void) {
  int device = any_device(), in[24], out[24], private[6], total = 0, expected = 0;
  for (int repeat = any_count(5); repeat > 0; repeat--) {
    // Mostly the same sections again, and sometimes others at the same addresses.
    int count = below(4) ? 24 : 1 + below(24), first = any_value();
    fill(in, count, first);
    fill(private, 6, repeat);
#pragma omp target map(to : in[0:count]) map(from : out[0:count]) map(tofrom : total) device(device)
    for (int i = 0; i < count; i++) {
      out[i] = in[i]++ + 7;
      total += 1 + UNLESS_ON(device);
    }
    expected += count;
    if (below(4) == 0) {
#pragma omp target firstprivate(private) map(tofrom : total) device(device)
      total += private[5]++;
      expected += repeat + 5;
    }
    EXPECT(total, expected);
    EXPECT(count_wrong(in, count, first) + count_wrong(out, count, first + 7) + count_wrong(private, 6, repeat), 0);
    // Whatever the runtime keeps for the next round of the loop, `in` is gone, and an update of it does nothing.
    if (below(4) == 0) {
#pragma omp target update from(in[0:count]) device(device)
      EXPECT(count_wrong(in, count, first), 0);
      CHECK(!omp_target_is_present(in, device));
    }
  }
}

static void temporaries_on_the_heap(void) {
  int count = any_count(below(64) ? 13 : 18), first = any_value(), *values = new_values(count, first);
  int repeats = any_count(2);
  for (int step = 0; step < repeats; step++) step_on_device(values, count, first + step, any_device());
  EXPECT(count_wrong(values, count, first + repeats), 0);
  free(values);
}

static void resident_data(void) {
  int count = any_count(10), first = any_value(), *values = new_values(count, first), device = any_device();
  int steps = any_count(6);
#pragma omp target data map(tofrom : values[0:count]) device(device)
  {
    for (int step = 0; step < steps; step++) step_in_place(values, count, device);
    step_on_device(values, count, first + steps, device);
    EXPECT(count_wrong(values, count, first), 0);
#pragma omp target update from(values[0:count]) device(device)
    EXPECT(count_wrong(values, count, first + steps + 1), 0);
    fill(values, count, -first);
#pragma omp target update to(values[0:count]) device(device)
    step_in_place(values, count, device);
  }
  EXPECT(count_wrong(values, count, 1 - first), 0);
  CHECK(!omp_target_is_present(values, device));
  free(values);
}

// Chains of `nowait` constructs run side by side, each on its own device.
static void nowait_chains(void) {
  enum { CHAINS = 3 };
  // libomp keeps a record of each address that a thread has named in a dependence, so these stay the same.
  static char tokens[CHAINS];
  int count = any_count(below(8) ? 10 : 15), first = any_value(), links = any_count(3), *arrays[CHAINS];
  for (int chain = 0; chain < CHAINS; chain++) {
    int *values = arrays[chain] = new_values(count, first), device = any_device();
#pragma omp target enter data map(to : values[0:count]) device(device) nowait depend(out : tokens[chain])
    for (int link = 0; link < links; link++) {
#pragma omp target map(alloc : values[0:count]) device(device) nowait depend(inout : tokens[chain])
      fill(values, count, count_wrong(values, count, first + link) ? -1 : first + link + 1 + UNLESS_ON(device));
    }
#pragma omp target exit data map(from : values[0:count]) device(device) nowait depend(inout : tokens[chain])
  }
#pragma omp taskwait
  for (int chain = 0; chain < CHAINS; chain++) {
    EXPECT(count_wrong(arrays[chain], count, first + links), 0);
    free(arrays[chain]);
  }
}

struct row {
  int count, first, *values;
};
#pragma omp declare mapper(struct row r) map(r, r.values[0:r.count])

static void mappers(void) {
  int count = any_count(7), device = any_device();
  struct row *rows = malloc(count * sizeof *rows);
  for (int i = 0; i < count; i++) {
    rows[i] = (struct row){any_count(6), any_value()};
    rows[i].values = new_values(rows[i].count, rows[i].first);
  }
#pragma omp target data map(tofrom : rows[0:count]) device(device) if (below(2))
#pragma omp target map(tofrom : rows[0:count]) device(device)
  for (int i = 0; i < count; i++)
    for (int j = 0; j < rows[i].count; j++) rows[i].values[j] += 1 + UNLESS_ON(device);
  for (int i = 0; i < count; i++) {
    EXPECT(count_wrong(rows[i].values, rows[i].count, rows[i].first + 1), 0);
    CHECK(!omp_target_is_present(rows[i].values, device));
    free(rows[i].values);
  }
  free(rows);
}

static void teams_and_reductions(void) {
  int count = any_count(12), *values = new_values(count, 1), device = any_device();
  long sum = 0;
#pragma omp target teams distribute parallel for map(to : values[0:count]) reduction(+ : sum) device(device) \
    num_teams(1) thread_limit(2)
  for (int i = 0; i < count; i++) sum += values[i]++ + UNLESS_ON(device);
  EXPECT(sum, (long)count * (count + 1) / 2);
  EXPECT(count_wrong(values, count, 1), 0);
  free(values);
}
