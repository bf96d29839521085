/* test_advice.py edits this file as the profiler says, and the output must stay the same. So that it can, each loop is
 * marked, and each construct is a directive with at most one line after it. */
#include <omp.h>
#include <stdio.h>

enum { N = 1000, STEPS = 6 };
#define EACH for (int i = 0; i < N; i++)

static void print(const char *name, const int *values) {
  long sum = 0;
  EACH sum = sum * 31 % 1000003 + values[i];
  printf("%s %ld\n", name, sum);
}

static void constant_and_round_trip(void) {
  static int source[N], field[N];
  EACH source[i] = i;
  for (int step = 0; step < STEPS; step++) { // loop
#pragma omp target map(to : source) map(tofrom : field)
    EACH field[i] += source[i] + !omp_is_initial_device();
    print("field", field);
  }
}

static void reduction(void) {
  int dot = 0;
  for (int step = 0; step < STEPS; step++) { // loop
    dot = 0;
#pragma omp target teams distribute parallel for reduction(+ : dot)
    EACH dot += i * step + 1;
    printf("dot %d\n", dot);
  }
}

static void sometimes_changed(void) {
  static int forcing[N], response[N];
  for (int step = 0; step < STEPS; step++) { // loop
    if (step == 3) forcing[7] = 5;
#pragma omp target map(to : forcing) map(from : response)
    EACH response[i] = forcing[i] + step;
    print("response", response);
  }
}

static void spoiled_once(void) {
  static int work[N] = {1}, totals[N];
  for (int step = 0; step < STEPS; step++) { // loop
#pragma omp target map(to : work) map(from : totals)
    EACH totals[i] = (work[i] += step == 0) + 2 * step;
    print("totals", totals);
  }
}

static void two_kernels_and_two_names(void) {
  static int shared[N], copy[N];
  int *alias = shared;
  for (int step = 0; step < STEPS; step++) { // loop
#pragma omp target map(tofrom : shared)
    EACH shared[i] += i;
    shared[0] += 9;
#pragma omp target map(to : alias[0 : N]) map(from : copy)
    EACH copy[i] = alias[i];
    print("copy", copy);
  }
}

static void entered_and_left(void) {
  static int state[N];
  for (int step = 0; step < STEPS; step++) { // loop
#pragma omp target enter data map(to : state)
#pragma omp target
    EACH state[i] += step + 1;
#pragma omp target exit data map(from : state)
    print("state", state);
  }
}

static void never_written_or_read(void) {
  static int table[N] = {3}, early[N] = {4}, idle[N], looked_up[N];
#pragma omp target enter data map(to : early)
#pragma omp target enter data map(alloc : idle)
  early[0] = 5;
#pragma omp target update to(early)
#pragma omp target map(tofrom : table) map(from : looked_up)
  EACH looked_up[i] = table[i] + early[i];
#pragma omp target update from(early)
#pragma omp target exit data map(release : early, idle)
  print("looked_up", looked_up), print("table", table), print("early", early);
}

/* Without the upload, the download would bring back unwritten memory. */
static void carried_there_and_back(void) {
  static int luggage[N] = {6};
#pragma omp target enter data map(to : luggage)
#pragma omp target exit data map(from : luggage)
  print("luggage", luggage);
}

/* For the rest, no edit that the profiler knows would keep the result. */

static void bump(int *twofold) {
#pragma omp target map(tofrom : twofold[0 : N])
  EACH twofold[i]++;
}

static void also_called_while_mapped(void) {
  static int values[N];
  for (int step = 0; step < STEPS; step++) {
    bump(values);
#pragma omp target data map(to : values)
    bump(values);
    print("values", values);
  }
}

static void overlapping_sections(void) {
  static int line[N];
  for (int step = 0; step < STEPS; step++) {
#pragma omp target map(tofrom : line[0 : N])
    line[0]++;
    line[1] += step % 2;
#pragma omp target map(tofrom : line[0 : N / 2])
    line[0] += line[1];
  }
  print("line", line);
}

static void deferred(void) {
  static int late[N];
  for (int step = 0; step < STEPS; step++) {
#pragma omp target map(tofrom : late) nowait depend(inout : late)
    EACH late[i]++;
  }
#pragma omp taskwait
  print("late", late);
}

int main(void) {
  constant_and_round_trip(), reduction(), sometimes_changed(), spoiled_once(), two_kernels_and_two_names();
  entered_and_left(), never_written_or_read(), carried_there_and_back();
  also_called_while_mapped(), overlapping_sections(), deferred();
}
