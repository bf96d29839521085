// What kernels are passed: values, private copies and device addresses.
#include "cases.h"

CASE(values_of_every_type) {
  char c = -3;
  short s = -300;
  int i = -70000;
  long long l = -(1LL << 40);
  float f = 1.5f;
  double d = -2.25, got[6];
#pragma omp target map(from : got)
  {
    got[0] = c++ + omp_is_initial_device(), got[1] = s++, got[2] = i++, got[3] = l++, got[4] = f++, got[5] = d++;
  }
  CHECK(got[0] == c && got[1] == s && got[2] == i && got[3] == l && got[4] == f && got[5] == d);
}

CASE(a_value_that_looks_like_a_mapped_address) {
  int x = 0;
  uintptr_t number = (uintptr_t)&x, got = 0;
#pragma omp target map(to : x) map(from : got)
  got = number, x = 1;
  CHECK(got == number && x == 0);
}

CASE(firstprivate_copies) {
  struct {
    char text[3];
  } tiny = {"ab"};
  static int large[100000];
  int small[5] = {1, 2, 3, 4, 5}, scratch[4] = {9}, sum = 0, on_host = 1;
  double _Complex z = 2;
  large[99999] = 1000;
  for (int round = 0; round < 3; round++) {
#pragma omp target firstprivate(tiny, large, small, z) private(scratch) map(tofrom : sum, on_host)
    {
      scratch[0] = tiny.text[1]++ + large[99999]++ + small[4]++;
      sum += scratch[0] + (int)z;
      z = on_host = omp_is_initial_device();
    }
  }
  EXPECT(sum, 3 * ('b' + 1000 + 5 + 2));
  CHECK(!on_host && tiny.text[1] == 'b' && large[99999] == 1000 && small[4] == 5 && scratch[0] == 9);
  CHECK(!PRESENT(large) && !PRESENT(small));
}

CASE(firstprivate_takes_the_hosts_value_of_mapped_data) {
  int a[4] = {1, 2, 3, 4}, got = 0;
#pragma omp target data map(tofrom : a)
  {
    a[0] = 50;
#pragma omp target firstprivate(a) map(from : got)
    got = a[0], a[1] = -1;
  }
  CHECK(got == 50 && a[0] == 1 && a[1] == 2);
}

#ifndef FOR_GPU // whose kernels cannot hold such arrays
CASE(arrays_of_variable_length) {
  volatile int length = 5;
  int rows = length, grid[rows][rows + 1], own[rows];
  memset(grid, 0, sizeof grid);
  own[4] = 7;
#pragma omp target data map(tofrom : grid)
  {
#pragma omp target firstprivate(own)
    grid[4][5] = sizeof grid + own[4]++;
    EXPECT(grid[4][5], 0);
  }
  CHECK(grid[4][5] == 127 && own[4] == 7);
}
#endif

#define FOUR(F, x) F(x##0) F(x##1) F(x##2) F(x##3)
#define SIXTEEN(F, x) FOUR(F, x##0) FOUR(F, x##1) FOUR(F, x##2) FOUR(F, x##3)
#define DECLARE(x) volatile int seed##x = ++next; int value##x = seed##x, array##x[1] = {++next};
#define USE(x) ordered &= value##x == ++seen, ordered &= array##x[0]++ == ++seen;
#define VERIFY(x) EXPECT(array##x[0], next += 2);
#ifdef __AMDGPU__ // for which Clang 19 cannot compile the builtin
#define STACK_MISALIGNMENT 0
#else
#define STACK_MISALIGNMENT (uintptr_t)__builtin_frame_address(0) % 16
#endif

// Mapped arrays and values in turn. Odd and even counts differ in how the stack is aligned.
CASE(any_number_of_arguments) {
  int next = 0, ordered = 1, seen = 0, unchanged = 0;
  SIXTEEN(DECLARE, a) SIXTEEN(DECLARE, b) SIXTEEN(DECLARE, c) SIXTEEN(DECLARE, d) SIXTEEN(DECLARE, e)
#pragma omp target map(tofrom : ordered)
  {
    SIXTEEN(USE, a) SIXTEEN(USE, b) SIXTEEN(USE, c) SIXTEEN(USE, d) SIXTEEN(USE, e)
  }
  EXPECT(ordered, 1);
  next = 1;
  SIXTEEN(VERIFY, a) SIXTEEN(VERIFY, b) SIXTEEN(VERIFY, c) SIXTEEN(VERIFY, d) SIXTEEN(VERIFY, e)

  int a = next, b = 2, c = 3, d = 4, e = 5;
  uintptr_t stack[4] = {0};
#pragma omp target map(tofrom : stack[0:1])
  stack[0] = STACK_MISALIGNMENT + a + b + c;
#pragma omp target map(tofrom : stack[1:1])
  stack[1] = STACK_MISALIGNMENT + a + b + c + d;
#pragma omp target map(tofrom : stack[2:1])
  stack[2] = STACK_MISALIGNMENT + a + b + c + d + e;
#pragma omp target map(tofrom : stack[3:1]) map(to : unchanged)
  stack[3] = STACK_MISALIGNMENT + a + b + c + d + e + unchanged++;
  CHECK(stack[0] == a + 5u && stack[1] == a + 9u && stack[2] == a + 14u && stack[3] == a + 14u && !unchanged);
}

static int read_device(const int *address) {
  int value = -1;
  EXPECT(omp_target_memcpy(&value, (void *)address, sizeof value, 0, 0, HOST, DEVICE), 0);
  return value;
}

CASE(use_device_ptr) {
  int *a = sequence(20, 0), *host = a, *inner = a + 12;
#pragma omp target data map(tofrom : a[10:5]) use_device_ptr(a)
  {
    CHECK(a != host);
    EXPECT(read_device(a + 11), 11);
#pragma omp target data use_device_ptr(inner)
    {
      CHECK(inner == a + 12);
#pragma omp target is_device_ptr(inner)
      inner[1] = -1;
    }
    EXPECT(host[13], 13);
  }
  CHECK(a == host && a[13] == -1 && !PRESENT(a + 10));
}

CASE(use_device_addr) {
  int scalar = 3, array[8] = {0, 1, 2, 3, 4, 5}, *host_scalar = &scalar, *host_array = array;
#pragma omp target data map(to : scalar, array[2:4])
#pragma omp target data use_device_addr(scalar, array[2:4])
  {
    CHECK(&scalar != host_scalar && &array[0] != host_array);
    CHECK(read_device(&scalar) == 3 && read_device(&array[5]) == 5);
  }
  CHECK(!PRESENT(&scalar) && !PRESENT(array + 2));
}

CASE(use_device_ptr_of_unmapped_data_is_the_host_address) {
  int *mapped = sequence(1, 0), *unmapped = sequence(1, 0), *null = NULL, *hosts[] = {mapped, unmapped};
#pragma omp target data map(to : mapped[0:1]) use_device_ptr(mapped, unmapped, null)
  CHECK(mapped != hosts[0] && unmapped == hosts[1] && null == NULL);
}

#if __clang_major__ >= 17 // 16 takes the clause for a map
CASE(has_device_addr) {
  int array[4] = {1, 2, 3, 4}, *host = array;
#pragma omp target data map(tofrom : array)
#pragma omp target data use_device_addr(array)
  {
#pragma omp target has_device_addr(array)
    array[2] += array[3];
    EXPECT(host[2], 3);
  }
  EXPECT(array[2], 7);
}
#endif

CASE(teams_loops_and_reductions) {
  enum { COUNT = 100003 };
  int *a = sequence(COUNT, 0), largest = -1, on_host = 0;
  long long sum = 5;
#pragma omp target teams distribute parallel for map(tofrom : a[0:COUNT]) reduction(+ : sum, on_host) \
    reduction(max : largest)
  for (int i = 0; i < COUNT; i++) {
    sum += a[i]++;
    largest = a[i] > largest ? a[i] : largest;
    on_host += omp_is_initial_device();
  }
  EXPECT(sum, 5 + (long long)COUNT * (COUNT - 1) / 2);
  CHECK(largest == COUNT && on_host == 0);

  // A loop without iterations leaves the sum as it was.
  volatile int none = 0;
  long long before = sum;
#pragma omp target teams distribute parallel for reduction(+ : sum)
  for (int i = 0; i < none; i++) sum += 1;
  EXPECT(sum, before);
}
