// `declare target` variables and functions.
#include "cases.h"

#pragma omp declare target
int counter = 100;
double weights[4] = {1, 2, 3, 4};
char zeroed[5000];
int *window;
static int file_local = 7;
int next_count(void) { return ++counter; }
#pragma omp end declare target

int linked[3] = {1, 2, 3};
#pragma omp declare target link(linked)

#pragma omp declare target
int sum_of_linked(void) { return linked[0] + linked[1] + linked[2]; }
#pragma omp end declare target

static int device_count(int device) {
  int got = 0;
#pragma omp target map(from : got) device(device)
  got = next_count();
  return got;
}

CASE(start_from_their_initialisers) {
  counter = file_local = zeroed[4999] = -1;
  int got = 0;
#pragma omp target map(from : got)
  got = counter + file_local + zeroed[4999] + (int)weights[3];
  EXPECT(got, 111);
}

CASE(are_present_before_any_construct) { CHECK(PRESENT(&counter) && PRESENT(weights + 3) && !PRESENT(linked)); }

CASE(an_update_may_be_the_first_construct) {
  counter = 5;
#pragma omp target update to(counter)
  EXPECT(device_count(DEVICE), 6);
  EXPECT(counter, 5);
}

CASE(move_only_when_told) {
#pragma omp target map(tofrom : counter)
  counter++;
  EXPECT(counter, 100);
#pragma omp target update from(counter)
  EXPECT(counter, 101);
  weights[0] = weights[1] = 50;
#pragma omp target map(always, tofrom : weights[1:2])
  weights[2] = weights[0] + weights[1];
  CHECK(weights[2] == 51 && weights[0] == 50);
}

CASE(cannot_be_unmapped) {
  EXPECT(device_count(DEVICE), 101);
#pragma omp target exit data map(from : counter)
#pragma omp target exit data map(delete : counter)
  CHECK(PRESENT(&counter) && counter == 100);
  EXPECT(device_count(DEVICE), 102);
}

CASE(are_reached_through_pointers) {
  double *inner = weights + 2;
#pragma omp target
  inner[1] = inner[0] * 10;
  CHECK(weights[3] == 4);
#pragma omp target update from(weights)
  CHECK(weights[3] == 30);
}

CASE(a_global_pointer_is_attached) {
  for (int round = 0; round < 2; round++) {
    int *values = window = sequence(4, round);
#pragma omp target data map(tofrom : window[1:3])
    {
#pragma omp target
      window[3] += window[1];
#pragma omp target update from(window)
      CHECK(window == values && values[3] == 3 + round);
    }
    EXPECT(values[3], 4 + 2 * round);
    CHECK(PRESENT(&window) && !PRESENT(values + 1));
  }
}

CASE(link_variables_are_mapped_like_any_other) {
  for (int round = 0; round < 3; round++) {
    int got = 0;
    linked[0] = 10 * round;
#pragma omp target map(to : linked) map(from : got)
    got = sum_of_linked(), linked[1] = -1;
    CHECK(got == 10 * round + 5 && linked[1] == 2 && !PRESENT(linked));
  }
#pragma omp target enter data map(to : linked)
#pragma omp target
  linked[2] = sum_of_linked();
  EXPECT(linked[2], 3);
#pragma omp target exit data map(from : linked)
  EXPECT(linked[2], 25);
}

// NEEDS: devices
CASE(each_device_has_its_own) {
  int devices = omp_get_num_devices();
  CHECK(devices > 1);
  for (int round = 0; round < devices; round++)
    for (int device = round; device < devices; device++) EXPECT(device_count(device), 101 + round);
  EXPECT(counter, 100);
}

#if __clang_major__ >= 18
int add_counter(int x) { return x + counter; }
#if __clang_major__ >= 19 // for OpenMP 5.2
#pragma omp declare target enter(add_counter) indirect
#else
#pragma omp declare target to(add_counter) indirect
#endif

CASE(indirect_functions) {
  int (*function)(int) = add_counter, got = 0;
  counter = 0;
#pragma omp target map(from : got)
  got = function(1);
  EXPECT(got, 101);
}
#endif
