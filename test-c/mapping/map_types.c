// The map types and modifiers on whole variables and array sections, and both reference counts.
#include "cases.h"

static int on_device(const int *address) {
  int value = -1;
#pragma omp target map(from : value) map(present, alloc : address[0:1])
  value = *address;
  return value;
}

static void store_on_device(int *address, int value) {
#pragma omp target map(present, alloc : address[0:1])
  *address = value;
}

CASE(directions) {
  int in = 1, out = 2, both = 3, neither = 4;
#pragma omp target map(to : in) map(from : out) map(tofrom : both) map(alloc : neither)
  {
    neither = in + both;
    out = 10 * neither;
    both += 100;
    in = -1;
  }
  EXPECT(in, 1);
  EXPECT(out, 40);
  EXPECT(both, 103);
  EXPECT(neither, 4);
  CHECK(!PRESENT(&in) && !PRESENT(&out) && !PRESENT(&both) && !PRESENT(&neither));
}

CASE(copies_only_at_first_and_last_reference) {
  int x = 1;
#pragma omp target enter data map(to : x)
  x = 2;
#pragma omp target enter data map(to : x)
  EXPECT(on_device(&x), 1);
#pragma omp target map(tofrom : x)
  x += 10;
  EXPECT(x, 2);
#pragma omp target exit data map(from : x)
  EXPECT(x, 2);
  CHECK(PRESENT(&x));
#pragma omp target exit data map(from : x)
  EXPECT(x, 11);
  CHECK(!PRESENT(&x));
}

CASE(always) {
  int x = 1;
#pragma omp target data map(alloc : x)
  {
#pragma omp target map(always, to : x)
    x += 10;
    EXPECT(x, 1);
#pragma omp target map(always, from : x)
    x += 100;
    EXPECT(x, 111);
    x = 5;
#pragma omp target enter data map(always, to : x)
    EXPECT(on_device(&x), 5);
    store_on_device(&x, 6);
#pragma omp target exit data map(always, from : x)
    EXPECT(x, 6);
    store_on_device(&x, 7);
#pragma omp target data map(always, alloc : x)
    EXPECT(on_device(&x), 7);
  }
  EXPECT(x, 6);
}

CASE(always_moves_only_the_section) {
  int *a = sequence(8, 0);
#pragma omp target enter data map(to : a[0:8])
  for (int i = 0; i < 8; i++) a[i] = 100 + i;
#pragma omp target map(always, to : a[2:2])
  for (int i = 0; i < 8; i++) a[i] += 1000;
#pragma omp target enter data map(alloc : a[0:8])
#pragma omp target exit data map(always, from : a[3:2])
  for (int i = 0; i < 8; i++) EXPECT(a[i], i == 3 ? 1103 : i == 4 ? 1004 : 100 + i);
#pragma omp target exit data map(release : a[0:8])
  CHECK(!PRESENT(a));
}

CASE(release_and_delete) {
  int x = 1;
  for (int i = 0; i < 4; i++) {
#pragma omp target enter data map(to : x)
  }
  store_on_device(&x, 2);
#pragma omp target exit data map(release : x)
  CHECK(PRESENT(&x));
#pragma omp target exit data map(delete : x)
  CHECK(!PRESENT(&x));
  EXPECT(x, 1);
  // Neither is an error on absent data, nor leaves a debt.
#pragma omp target exit data map(release : x)
#pragma omp target exit data map(from : x)
#pragma omp target exit data map(delete : x)
#pragma omp target enter data map(to : x)
  EXPECT(on_device(&x), 1);
#pragma omp target exit data map(release : x)
  CHECK(!PRESENT(&x));
}

CASE(delete_inside_a_data_region) {
  int x = 1;
#pragma omp target data map(tofrom : x)
  {
    store_on_device(&x, 2);
#pragma omp target exit data map(delete : x)
    CHECK(!PRESENT(&x));
  }
  EXPECT(x, 1);
}

CASE(a_subsection_counts_for_the_whole) {
  int *a = sequence(10, 0);
#pragma omp target enter data map(to : a[0:10])
#pragma omp target enter data map(to : a[4:2])
#pragma omp target
  for (int i = 0; i < 10; i++) a[i] = -1;
#pragma omp target exit data map(from : a[0:10])
  CHECK(PRESENT(a) && PRESENT(a + 9));
  EXPECT(a[0], 0);
#pragma omp target exit data map(from : a[7:1])
  CHECK(!PRESENT(a));
  for (int i = 0; i < 10; i++) EXPECT(a[i], i == 7 ? -1 : i);
}

CASE(one_construct_counts_once) {
  int *a = sequence(8, 0), *alias = a;
#pragma omp target enter data map(to : a[0:8], alias[0:8])
  CHECK(PRESENT(a));
#pragma omp target exit data map(release : a[0:8])
  CHECK(!PRESENT(a));

  for (int i = 0; i < 2; i++) {
#pragma omp target enter data map(to : a[0:8])
  }
#pragma omp target exit data map(release : a[0:8], alias[0:8])
  CHECK(PRESENT(a));
#pragma omp target exit data map(release : a[0:8])
  CHECK(!PRESENT(a));
}

CASE(aliases_copy_whatever_their_order) {
  int *a = sequence(4, 10), *alias = a;
#pragma omp target map(from : a[0:4]) map(to : alias[0:4])
  a[1] = alias[0] + alias[3];
  EXPECT(a[1], 23);
#pragma omp target map(to : a[0:4]) map(from : alias[0:4])
  alias[2] = a[1] + 1;
  EXPECT(a[2], 24);
#pragma omp target map(alloc : a[0:4]) map(tofrom : alias[0:4])
  a[0] += 5;
  EXPECT(a[0], 15);

#pragma omp target enter data map(alloc : a[0:4]) map(to : alias[0:4])
#pragma omp target enter data map(alloc : a[0:4])
  store_on_device(a + 3, on_device(a) + 1);
  EXPECT(a[3], 13);
#pragma omp target exit data map(delete : a[0:4]) map(from : alias[0:4])
  EXPECT(a[3], 16);
  CHECK(!PRESENT(a));
}

CASE(neighbours_stay_apart) {
  int *a = sequence(12, 0), *left = a, *middle = a + 4, *right = a + 8;
#pragma omp target enter data map(to : left[0:4], right[0:4])
  CHECK(PRESENT(a + 3) && !PRESENT(a + 4) && !PRESENT(a + 7) && PRESENT(a + 8) && !PRESENT(a + 12));
#pragma omp target map(tofrom : middle[0:4])
  for (int i = 0; i < 4; i++) middle[i] = left[i]++ + right[i]++;
  for (int i = 0; i < 4; i++) EXPECT(middle[i], 8 + 2 * i);
#pragma omp target exit data map(from : left[0:4])
  CHECK(!PRESENT(left) && PRESENT(right));
#pragma omp target exit data map(release : right[0:4])
  EXPECT(left[3], 4);
  EXPECT(right[0], 8);
}

CASE(sections_with_offsets) {
  int flat[100], grid[6][5], *p = flat + 50;
  for (int i = 0; i < 100; i++) flat[i] = i;
  for (int i = 0; i < 30; i++) grid[i / 5][i % 5] = i;
#pragma omp target map(tofrom : flat[90:10]) map(to : grid[4:2][0:5])
  flat[99] = grid[5][4]++ + flat[90];
  EXPECT(flat[99], 119);
  EXPECT(grid[5][4], 29);
  int before = -20;
#pragma omp target map(tofrom : p[before:5])
  p[-18] = -p[-20];
  EXPECT(flat[32], -30);
}

CASE(empty_sections) {
  int *a = sequence(8, 0), none = 0;
#pragma omp target enter data map(to : a[0:none])
  CHECK(!PRESENT(a));
#pragma omp target exit data map(from : a[0:none])

#pragma omp target data map(tofrom : a[0:8])
  {
    int *inner = a + 5;
#pragma omp target map(inner[0:none])
    inner[-1] = inner[2];
    EXPECT(a[4], 4);
  }
  EXPECT(a[4], 7);
  CHECK(!PRESENT(a));
}

CASE(pointers_without_a_mapping_keep_their_value) {
  int *a = sequence(8, 0), *unmapped = sequence(1, 0), *null = NULL;
  uintptr_t seen[3];
#pragma omp target data map(to : a[0:8])
#pragma omp target map(from : seen)
  {
    seen[0] = (uintptr_t)a;
    seen[1] = (uintptr_t)unmapped;
    seen[2] = (uintptr_t)null;
  }
  CHECK(seen[0] != (uintptr_t)a);
  EXPECT(seen[1], unmapped);
  EXPECT(seen[2], 0);
}

// The extended address range of a[10:5] starts at its base.
CASE(a_pointer_before_its_section_is_translated) {
  int *a = sequence(20, 0);
#pragma omp target data map(tofrom : a[10:5])
  {
#pragma omp target
    a[12] += a[14];
    EXPECT(a[12], 12);
  }
  EXPECT(a[12], 26);
}

// Clang 13 does not mark implicit maps of arrays.
// RELEASES: 14-
CASE(an_implicit_map_uses_the_part_that_is_present) {
  int a[30] = {0};
#pragma omp target enter data map(to : a[10:10])
#pragma omp target
  a[15] = 7;
  EXPECT(a[15], 0);
  CHECK(!PRESENT(a) && PRESENT(a + 10));
#pragma omp target exit data map(from : a[10:10])
  EXPECT(a[15], 7);
  CHECK(!PRESENT(a + 10));
}

CASE(defaultmap) {
  int scalar = 1, array[2] = {1, 2};
#pragma omp target
  array[0] += scalar++;
  EXPECT(scalar, 1);
  EXPECT(array[0], 2);
#pragma omp target defaultmap(tofrom : scalar) defaultmap(to : aggregate)
  scalar += array[1]++;
  EXPECT(scalar, 3);
  EXPECT(array[1], 2);
}

CASE(updates) {
  int *a = sequence(8, 0), absent = 5;
#pragma omp target data map(to : a[0:8])
  {
    a[1] = a[2] = -1;
#pragma omp target update to(a[2:1], absent)
#pragma omp target
    for (int i = 0; i < 8; i++) a[i] += 100;
#pragma omp target update from(a[1:3], absent)
#pragma omp target update from(a[7:0])
#pragma omp target update from(present : a[6:1])
#pragma omp target update from(a[0:8]) if (0)
  }
  const int want[] = {0, 101, 99, 103, 4, 5, 106, 7};
  for (int i = 0; i < 8; i++) EXPECT(a[i], want[i]);
  CHECK(absent == 5 && !PRESENT(&absent) && !PRESENT(a));
}

CASE(close_without_unified_memory) {
  int x = 1;
#pragma omp target data map(close, tofrom : x)
  {
    store_on_device(&x, 2);
    EXPECT(x, 1);
  }
  EXPECT(x, 2);
}

CASE(a_false_if_clause_runs_on_the_host) {
  int x = 1, never = 0;
#pragma omp target data map(to : x)
  {
#pragma omp target map(tofrom : x) if (never)
    x = 2;
    EXPECT(x, 2);
    EXPECT(on_device(&x), 1);
  }
}

#if __clang_major__ >= 14
CASE(hold_survives_delete) {
  int x = 1;
#pragma omp target data map(ompx_hold, tofrom : x)
  {
    store_on_device(&x, 2);
#pragma omp target enter data map(to : x)
#pragma omp target exit data map(delete : x)
#pragma omp target exit data map(from : x)
    CHECK(PRESENT(&x));
    EXPECT(x, 1);
  }
  EXPECT(x, 2);
  CHECK(!PRESENT(&x));
}

CASE(the_dynamic_count_outlives_hold) {
  int x = 1;
#pragma omp target data map(ompx_hold, tofrom : x)
  {
#pragma omp target enter data map(alloc : x)
#pragma omp target map(ompx_hold, tofrom : x)
    x = 2;
  }
  EXPECT(x, 1);
#pragma omp target exit data map(from : x)
  EXPECT(x, 2);
  CHECK(!PRESENT(&x));
}
#endif

CASE(many_mappings_in_any_order) {
  enum { COUNT = 3001, STEP = 1237 };
  int *a = sequence(2 * COUNT, 0);
  for (int k = 0; k < COUNT; k++) {
    int *p = a + 2 * (k * STEP % COUNT);
#pragma omp target enter data map(to : p[0:1])
  }
  for (int i = 0; i < 2 * COUNT; i++) EXPECT(PRESENT(a + i), i % 2 == 0);
  for (int k = 0; k < COUNT; k += 100) store_on_device(a + 2 * k, -1);
  for (int k = COUNT; k-- > 0;) {
    int *p = a + 2 * (7 * k % COUNT);
#pragma omp target exit data map(from : p[0:1])
  }
  for (int i = 0; i < 2 * COUNT; i++) {
    EXPECT(a[i], i % 200 ? i : -1);
    CHECK(!PRESENT(a + i));
  }
}

// Round each power of two, where pools and staging buffers have their limits.
CASE(every_size_makes_the_round_trip) {
  enum { LARGEST = 1 << 22 };
  unsigned char *bytes = until_exit(malloc(LARGEST + 8));
  for (size_t power = 2; power <= LARGEST; power *= 2) {
    for (size_t size = power - 1; size <= power + 1; size++) {
      unsigned char *p = bytes + 1 + size % 3;
      memset(p - 1, 0xee, size + 2);
      memset(p, 1, size);
      p[size - 1] = 7;
#pragma omp target data map(tofrom : p[0:size])
      {
#pragma omp target
        {
          for (size_t i = 0; i < size - 1; i += 1 + i / 8) p[i] += 2;
          p[size - 1] += 2;
        }
        EXPECT(p[0], size == 1 ? 7 : 1);
        p[size - 1] = 0;
      }
      EXPECT(p[0], size == 1 ? 9 : 3);
      EXPECT(p[size - 1], 9);
      CHECK(p[-1] == 0xee && p[size] == 0xee);
    }
  }
}
