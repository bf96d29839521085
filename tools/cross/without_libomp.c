// What differs between hosts (byte order, calling convention, relocations, page size), in a program that needs no
// libomp, and so also runs on big-endian POWER.
#include "cases.h"

#pragma omp declare target
static short counter = 0x0102;
static int twice(int value) { return 2 * value; }
static int (*operation)(int) = twice;
#pragma omp end declare target

static int linked[2] = {3, 4};
#pragma omp declare target link(linked)

CASE(each_device_has_its_own_number_and_globals) {
  EXPECT(omp_get_num_devices(), 4);
  for (int device = 0; device < 4; device++) {
    int number = -1, seen = 0;
#pragma omp target device(device) map(from : number, seen) map(to : linked)
    {
      number = omp_get_device_num();
      seen = operation(++counter) + linked[1]++;
    }
    EXPECT(number, device);
    EXPECT(seen, 2 * 0x0103 + 4);
  }
  CHECK(counter == 0x0102 && linked[1] == 4);
}

CASE(arguments_of_every_width_arrive_in_registers_and_on_the_stack) {
  signed char a = -1, h = 8;
  short b = -300, i = 900;
  int c = -70000, j = 100000;
  long d = -(1L << 40), k = 1L << 41;
  float e = 0.5f, l = 1.5f;
  double f = -0.25, m = 2.25, got[13];
  unsigned char g = 200;
  int stays = 1;
#pragma omp target map(from : got) map(to : stays)
  {
    double all[13] = {a, b, c, d, e, f, g, h, i, j, k, l, m};
    for (int n = 0; n < 13; n++) got[n] = all[n];
    stays = 2;
  }
  double want[13] = {a, b, c, d, e, f, g, h, i, j, k, l, m};
  CHECK(memcmp(got, want, sizeof want) == 0);
  EXPECT(stays, 1);
}

struct row {
  short count;
  int *values;
};
#pragma omp declare mapper(struct row r) map(r, r.values[0 : r.count])

CASE(pointers_are_attached_and_restored) {
  int *first = sequence(3, 10), *second = sequence(2, 20);
  struct row rows[2] = {{3, first}, {2, second}};
#pragma omp target data map(tofrom : rows[0 : 2])
  {
#pragma omp target map(tofrom : rows[0 : 2])
    for (int r = 0; r < 2; r++) rows[r].values[rows[r].count - 1] += 100;
    EXPECT(first[2], 12);
  }
  CHECK(rows[0].values == first && rows[1].values == second);
  CHECK(first[2] == 112 && second[1] == 121);
}

CASE(a_column_is_updated) {
  static int grid[4][5];
#pragma omp target data map(tofrom : grid)
  {
    for (int r = 0; r < 4; r++) grid[r][1] = grid[r][2] = r + 1;
#pragma omp target update to(grid[0 : 4][1 : 1])
  }
  for (int r = 0; r < 4; r++) CHECK(grid[r][1] == r + 1 && grid[r][2] == 0);
}

CASE(blocks_of_many_pages_make_the_round_trip) {
  for (size_t count = 1000; count < 6000000; count *= 17) {
    int *values = sequence(count, 0);
#pragma omp target data map(tofrom : values[0 : count])
    {
#pragma omp target
      values[count - 1] += values[count / 2];
      EXPECT(values[count - 1], count - 1);
    }
    EXPECT(values[count - 1], count - 1 + count / 2);
    free(values);
  }
}
