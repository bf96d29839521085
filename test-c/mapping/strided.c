// `target update` of sections that are not contiguous moves exactly the elements that they name.
#include "cases.h"

enum { PLANES = 4, ROWS = 7, COLUMNS = 9, CELLS = PLANES * ROWS * COLUMNS };

// Whether `index` is in the section [first:count:step].
static int within(int index, int first, int count, int step) {
  return index >= first && (index - first) % step == 0 && (index - first) / step < count;
}

// Both directions of one update. The host's cells hold 1, and the device's their index + 2. In `MOVED`, p, r and c are
// a cell's plane, row and column, and i is its index.
#define PRAGMA(text) _Pragma(#text)
#define CHECK_SECTION(type, array, section, MOVED)                                     \
  for (int to_device = 0; to_device < 2; to_device++) {                                \
    type *cells = (type *)array;                                                       \
    int count = sizeof array / sizeof(type);                                           \
    for (int i = 0; i < count; i++) cells[i] = (type)(i + 2);                          \
    PRAGMA(omp target enter data map(to : array))                                      \
    for (int i = 0; i < count; i++) cells[i] = 1;                                      \
    if (to_device) {                                                                   \
      PRAGMA(omp target update to(section))                                            \
      PRAGMA(omp target update from(array))                                            \
    } else {                                                                           \
      PRAGMA(omp target update from(section))                                          \
    }                                                                                  \
    PRAGMA(omp target exit data map(release : array))                                  \
    for (int i = 0; i < count; i++) {                                                  \
      __attribute__((unused)) int p = i / (ROWS * COLUMNS), r = i / COLUMNS % ROWS, c = i % COLUMNS; \
      EXPECT(cells[i], (MOVED) == to_device ? 1 : (type)(i + 2));                      \
    }                                                                                  \
  }

CASE(blocks) {
  int a[ROWS][COLUMNS];
  CHECK_SECTION(int, a, a[2:4][3:5], within(r, 2, 4, 1) && within(c, 3, 5, 1))
  CHECK_SECTION(int, a, a[0:ROWS][8:1], c == 8)
  CHECK_SECTION(int, a, a[6:1][1:3], r == 6 && within(c, 1, 3, 1))
}

CASE(steps) {
  double a[ROWS][COLUMNS];
  CHECK_SECTION(double, a, a[0:3:3][0:5:2], within(r, 0, 3, 3) && within(c, 0, 5, 2))
}

CASE(a_step_after_an_offset_in_the_last_dimension) {
  int a[ROWS][COLUMNS];
  CHECK_SECTION(int, a, a[1:5][1:3:3], within(r, 1, 5, 1) && within(c, 1, 3, 3))
}

// Earlier releases lose the offset.
// RELEASES: 23-
CASE(a_step_after_an_offset_in_every_dimension) {
  short a[PLANES][ROWS][COLUMNS];
  CHECK_SECTION(short, a, a[1:2:2][1:3:2][2:3:3], within(p, 1, 2, 2) && within(r, 1, 3, 2) && within(c, 2, 3, 3))
}

// Earlier releases lose the step.
// RELEASES: 22-
CASE(steps_in_what_is_otherwise_contiguous) {
  int a[CELLS], b[ROWS][COLUMNS];
  CHECK_SECTION(int, b, b[0:4:2][0:COLUMNS], within(r, 0, 4, 2))
  CHECK_SECTION(int, a, a[0:50:5], within(i, 0, 50, 5))
  CHECK_SECTION(int, a, a[3:60:4], within(i, 3, 60, 4))
}

CASE(three_dimensions) {
  float a[PLANES][ROWS][COLUMNS];
  CHECK_SECTION(float, a, a[1:2][2:4][3:5], within(p, 1, 2, 1) && within(r, 2, 4, 1) && within(c, 3, 5, 1))
  CHECK_SECTION(float, a, a[0:2:3][0:3:2][0:2:8], within(p, 0, 2, 3) && within(r, 0, 3, 2) && within(c, 0, 2, 8))
  CHECK_SECTION(float, a, a[0:PLANES][0:ROWS][4:1], c == 4)
  CHECK_SECTION(float, a, a[0:PLANES][5:1][0:COLUMNS], r == 5)
  // The records of the inner dimensions look like the one that ends the list.
  CHECK_SECTION(float, a, a[0:PLANES][0:1][0:1], r == 0 && c == 0)
}

// Before 23 the last length, in bytes, then stands where the number of dimensions belongs.
CASE(lengths_known_at_run_time) {
  int a[ROWS][COLUMNS];
  for (volatile int rows = 0; rows <= 3; rows++)
    for (volatile int columns = 0; columns <= 5; columns++)
      CHECK_SECTION(int, a, a[2:rows][1:columns], within(r, 2, rows, 1) && within(c, 1, columns, 1))
  for (volatile int columns = 1; columns <= 3; columns++)
    CHECK_SECTION(int, a, a[0:2:3][1:columns:2], within(r, 0, 2, 3) && within(c, 1, columns, 2))
}

// Clang takes [0:n] for a whole dimension, so these start later.
CASE(three_lengths_known_at_run_time) {
  short a[PLANES][ROWS][COLUMNS];
  for (volatile int n = 1; n <= 3; n++)
    for (volatile int m = 1; m <= 3; m++)
      CHECK_SECTION(short, a, a[1:n][1:m][1:4 - n], within(p, 1, n, 1) && within(r, 1, m, 1) && within(c, 1, 4 - n, 1))
}

// With these, the records of release 23 and of the others end alike.
CASE(elements_of_one_byte) {
  unsigned char a[ROWS][COLUMNS], b[PLANES][ROWS][COLUMNS];
  CHECK_SECTION(unsigned char, a, a[2:4][3:5], within(r, 2, 4, 1) && within(c, 3, 5, 1))
  CHECK_SECTION(unsigned char, a, a[1:3][1:3:3], within(r, 1, 3, 1) && within(c, 1, 3, 3))
  CHECK_SECTION(unsigned char, b, b[1:2][3:2][0:1], within(p, 1, 2, 1) && within(r, 3, 2, 1) && c == 0)
}

CASE(elements_of_one_byte_and_lengths_known_at_run_time) {
  unsigned char a[ROWS][COLUMNS];
  for (volatile int columns = 1; columns <= 5; columns++) {
    CHECK_SECTION(unsigned char, a, a[1:3][2:columns], within(r, 1, 3, 1) && within(c, 2, columns, 1))
    CHECK_SECTION(unsigned char, a, a[1:3][1:columns - 1:2], within(r, 1, 3, 1) && within(c, 1, columns - 1, 2))
  }
}

CASE(two_sections_in_one_update) {
  int a[4][4] = {{0}}, b[4][4] = {{0}}, plain = 0;
#pragma omp target data map(to : a, b, plain)
  {
#pragma omp target map(alloc : plain)
    for (int i = 0; i < 16; i++) a[i / 4][i % 4] = b[i / 4][i % 4] = plain = 1;
#pragma omp target update from(a[0:4][1:1], plain, b[1:2][2:2])
  }
  EXPECT(plain, 1);
  for (int i = 0; i < 16; i++) CHECK(a[i / 4][i % 4] == (i % 4 == 1) && b[i / 4][i % 4] == (i / 4 % 3 && i % 4 > 1));
}

CASE(only_some_rows_are_mapped) {
  int a[8][4] = {{0}};
#pragma omp target update from(a[0:8][1:1])
#pragma omp target data map(to : a[4:3][0:4])
  {
#pragma omp target map(alloc : a[4:3][0:4])
    for (int i = 16; i < 28; i++) a[i / 4][i % 4] = i;
#pragma omp target update from(a[5:2][1:2])
  }
  for (int i = 0; i < 32; i++) EXPECT(a[i / 4][i % 4], i == 21 || i == 22 || i == 25 || i == 26 ? i : 0);
}

CASE(attached_pointers_in_a_strided_update) {
  int *values = sequence(2, 5), *pointers[3][2] = {{NULL}, {values}}, seen = 0;
#pragma omp target data map(to : pointers)
#pragma omp target data map(to : pointers[1][0][0:2])
  {
    values[1] = -1;
#pragma omp target update to(pointers[0:3][0:1])
#pragma omp target map(from : seen)
    seen = pointers[1][0][1];
#pragma omp target update from(pointers[0:3][0:1])
    CHECK(seen == 6 && pointers[1][0] == values);
  }
}

CASE(a_column_longer_than_any_staging_buffer) {
  enum { LONG = 100000 };
  static double a[LONG][3];
#pragma omp target data map(to : a)
  {
    for (int i = 0; i < LONG; i++) a[i][0] = a[i][1] = i;
#pragma omp target update to(a[0:LONG][1:1])
#pragma omp target
    for (int i = 0; i < LONG; i++) a[i][2] = a[i][0] + 2 * a[i][1], a[i][1] = -1;
#pragma omp target update from(a[0:LONG][2:1])
  }
  for (int i = 0; i < LONG; i++) CHECK(a[i][1] == i && a[i][2] == 2 * i);
}
