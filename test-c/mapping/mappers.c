// User-defined mappers: alone, in arrays, nested, with modifiers and in updates.
#include "cases.h"

typedef struct {
  int count;
  int *values;
  int sum;
} row;

typedef struct {
  int count;
  row *rows;
} table;

typedef struct {
  int id;
  row left, right;
} pair;

#pragma omp declare mapper(row r) map(r, r.values[0:r.count])
#pragma omp declare mapper(table t) map(t, t.rows[0:t.count])
#pragma omp declare mapper(pair p) map(p.id, p.left, p.right)
#pragma omp declare mapper(summing : row r) map(to : r.count, r.values[0:r.count]) map(from : r.sum)
#pragma omp declare mapper(refreshing : row r) map(r) map(always, tofrom : r.values[0:r.count])

// Row i holds 1 + i % 3 values, from i up.
static row *make_rows(int count) {
  row *rows = until_exit(malloc(count * sizeof *rows));
  for (int i = 0; i < count; i++) rows[i] = (row){1 + i % 3, sequence(3, i), 0};
  return rows;
}

static void expect_unmapped(const row *rows, int count) {
  for (int i = 0; i < count; i++) CHECK(!PRESENT(rows + i) && !PRESENT(rows[i].values));
}

CASE(one_struct) {
  int *values = sequence(3, 1);
  row r = {3, values, 0};
#pragma omp target map(to : r)
  r.sum = r.values[0] = -1;
  CHECK(r.sum == 0 && values[0] == 1);
#pragma omp target
  r.sum = r.values[2]++;
  CHECK(r.sum == 3 && values[2] == 4 && r.values == values);
#pragma omp target map(from : r.sum) map(to : r.count)
  r.sum = r.count + 1;
  EXPECT(r.sum, 4);
  expect_unmapped(&r, 1);
}

CASE(a_named_mapper_sets_each_direction) {
  row r = {3, sequence(3, 1), -1};
#pragma omp target map(mapper(summing), tofrom : r)
  r.sum = r.values[0] + r.values[2], r.values[1] = r.count = 0;
  CHECK(r.sum == 4 && r.count == 3 && r.values[1] == 2);
  // With `to` on the construct, the mapper's `from` decays to `alloc`.
#pragma omp target map(mapper(summing), to : r)
  r.sum = 99;
  EXPECT(r.sum, 4);
  expect_unmapped(&r, 1);
}

CASE(counts) {
  row *r = make_rows(1);
  for (int i = 0; i < 3; i++) {
#pragma omp target enter data map(to : r[0])
  }
#pragma omp target map(tofrom : r[0])
  r->sum = r->values[0] = 5;
  for (int i = 0; i < 3; i++) {
    CHECK(PRESENT(r) && PRESENT(r->values) && r->sum == 0 && r->values[0] == 0);
#pragma omp target exit data map(from : r[0])
  }
  CHECK(r->sum == 5 && r->values[0] == 5);
  expect_unmapped(r, 1);
}

CASE(an_array_section) {
  row *rows = make_rows(10);
#pragma omp target data map(tofrom : rows[3:4])
  {
    expect_unmapped(rows, 3);
    expect_unmapped(rows + 7, 3);
    CHECK(PRESENT(rows + 3) && PRESENT(rows[6].values));
#pragma omp target map(tofrom : rows[4:2])
    rows[5].sum = rows[6].values[0]++ + rows[3].values[0];
    EXPECT(rows[5].sum, 0);
  }
  CHECK(rows[5].sum == 9 && rows[6].values[0] == 7);
  expect_unmapped(rows, 10);
}

CASE(sections_of_one_and_of_none) {
  row *rows = make_rows(2);
  for (int count = 1; count >= 0; count--) {
#pragma omp target data map(tofrom : rows[1:count])
    CHECK(PRESENT(rows + 1) == count && PRESENT(rows[1].values) == count && !PRESENT(rows));
    expect_unmapped(rows, 2);
  }
}

CASE(rows_that_are_empty_or_share_their_values) {
  int *shared = sequence(4, 0);
  row rows[4] = {{4, shared, 0}, {0, NULL, 0}, {4, shared, 0}, {2, shared + 1, 0}};
#pragma omp target data map(tofrom : rows[0:4])
  {
#pragma omp target map(alloc : rows[0:4])
    {
      rows[0].values[1] = 10;
      rows[2].values[1] += 5;
      rows[3].sum = rows[3].values[0];
      rows[1].sum = rows[1].values == NULL;
    }
    EXPECT(shared[1], 1);
  }
  CHECK(shared[1] == 15 && rows[3].sum == 15 && rows[1].sum == 1);
  CHECK(rows[1].values == NULL && rows[3].values == shared + 1 && !PRESENT(shared));
}

// MEMBER_OF has 16 bits, and these arrays have several times 65,536 components.
// NEEDS: large
CASE(more_components_than_member_of_can_count) {
  enum { COUNT = 70001 };
  row *rows = make_rows(COUNT);
  int *last = rows[COUNT - 1].values;
#pragma omp target enter data map(to : rows[0:COUNT])
#pragma omp target map(tofrom : rows[0:COUNT])
  for (int i = 0; i < COUNT; i++) rows[i].sum = rows[i].values[0]++;
  for (int i = 0; i < COUNT; i++) CHECK(rows[i].sum == 0 && rows[i].values[0] == i && PRESENT(rows[i].values));
#pragma omp target exit data map(from : rows[0:COUNT])
  for (int i = 0; i < COUNT; i++) CHECK(rows[i].sum == i && rows[i].values[0] == i + 1);
  CHECK(rows[COUNT - 1].values == last);
  expect_unmapped(rows, COUNT);
}

static void map_tables(int tables, int rows) {
  table *t = until_exit(malloc(tables * sizeof *t));
  for (int i = 0; i < tables; i++) t[i] = (table){rows, make_rows(rows)};
#pragma omp target data map(tofrom : t[0:tables])
  {
#pragma omp target map(alloc : t[0:tables])
    for (int i = 0; i < tables; i++)
      for (int j = 0; j < t[i].count; j++) t[i].rows[j].sum = t[i].rows[j].values[0] += i + 1;
    EXPECT(t[0].rows[0].sum, 0);
  }
  for (int i = 0; i < tables; i++) {
    for (int j = 0; j < rows; j++) CHECK(t[i].rows[j].sum == i + j + 1 && t[i].rows[j].values[0] == i + j + 1);
    expect_unmapped(t[i].rows, rows);
    CHECK(!PRESENT(t + i));
  }
}

CASE(nested_arrays) {
  map_tables(1, 1);
  map_tables(1, 4);
  map_tables(3, 1);
  map_tables(5, 7);
}

// NEEDS: large
CASE(nested_arrays_past_member_of) { map_tables(40, 1000); }

CASE(members_with_their_own_mapper) {
  pair p = {1, {2, sequence(2, 10), 0}, {3, sequence(3, 20), 0}};
  int *left = p.left.values, *right = p.right.values;
#pragma omp target data map(tofrom : p)
  {
#pragma omp target
    p.id = p.right.sum = p.left.values[1]++ + p.right.values[2]++;
    EXPECT(p.id, 1);
  }
  CHECK(p.id == 33 && p.right.sum == 33 && left[1] == 12 && right[2] == 23);
  CHECK(p.left.values == left && p.right.values == right);
  expect_unmapped(&p.left, 1);
  expect_unmapped(&p.right, 1);
}

CASE(a_mapper_on_a_member_of_a_plain_struct) {
  struct {
    int before;
    row r;
    int after;
  } s = {1, {2, sequence(2, 10), 0}, 2};
#pragma omp target map(to : s.before) map(tofrom : s.r, s.after)
  s.after += s.r.sum = s.before++ + s.r.values[1]++;
  CHECK(s.before == 1 && s.after == 14 && s.r.sum == 12 && s.r.values[1] == 12);
  expect_unmapped(&s.r, 1);
}

CASE(delete_reaches_every_level) {
  row *rows = make_rows(4);
  table t = {4, rows};
  for (int i = 0; i < 3; i++) {
#pragma omp target enter data map(to : t)
  }
  CHECK(PRESENT(rows[3].values));
#pragma omp target exit data map(delete : t)
  CHECK(!PRESENT(&t));
  expect_unmapped(rows, 4);
}

CASE(delete_of_an_array) {
  row *rows = make_rows(4);
  for (int i = 0; i < 3; i++) {
#pragma omp target enter data map(to : rows[0:4])
  }
#pragma omp target exit data map(release : rows[0:4])
  CHECK(PRESENT(rows) && PRESENT(rows[3].values));
#pragma omp target exit data map(delete : rows[0:4])
  expect_unmapped(rows, 4);
}

// A modifier on the construct applies to each item that the mapper maps.
CASE(always_reaches_the_components) {
  row *rows = make_rows(3);
  int *kept = rows[2].values;
#pragma omp target data map(to : rows[0:3])
  {
    rows[2].sum = 40, kept[1] = 2;
#pragma omp target map(always, tofrom : rows[0:3])
    rows[1].values[0] = rows[0].sum = rows[2].sum + rows[2].values[1];
    CHECK(rows[0].sum == 42 && rows[1].values[0] == 42 && rows[2].values == kept);
#pragma omp target map(always, to : rows[2])
    rows[2].values[1] = -1;
    EXPECT(kept[1], 2);
  }
  expect_unmapped(rows, 3);
}

CASE(always_inside_a_mapper) {
  row r = {2, sequence(2, 1), 0};
#pragma omp target data map(to : r)
  {
    r.values[0] = 10;
#pragma omp target map(mapper(refreshing), tofrom : r)
    r.sum = r.values[1] += r.values[0];
    CHECK(r.values[1] == 12 && r.sum == 0);
  }
}

CASE(present_through_a_mapper) {
  row *rows = make_rows(3);
#pragma omp target data map(tofrom : rows[0:3])
  {
#pragma omp target map(present, tofrom : rows[1:2])
    rows[2].values[2] = -1;
    EXPECT(rows[2].values[2], 4);
#pragma omp target update from(present : rows[2])
    EXPECT(rows[2].values[2], -1);
  }
  expect_unmapped(rows, 3);
}

CASE(updates) {
  row *rows = make_rows(4);
  table t = {4, rows};
  int *kept = rows[1].values;
#pragma omp target data map(to : t)
  {
    for (int i = 0; i < 4; i++) rows[i].values[0] = rows[i].sum = 100;
#pragma omp target update to(rows[1:2])
#pragma omp target map(alloc : t)
    for (int i = 0; i < 4; i++) t.rows[i].values[0] += ++t.rows[i].sum;
#pragma omp target update from(mapper(summing) : rows[0])
    CHECK(rows[0].sum == 1 && rows[0].values[0] == 100);
#pragma omp target update from(t)
    const int want[] = {1, 201, 201, 4};
    for (int i = 0; i < 4; i++) EXPECT(rows[i].values[0], want[i]);
    CHECK(t.rows == rows && rows[1].values == kept && rows[3].sum == 1);
  }
  expect_unmapped(rows, 4);
#pragma omp target update to(t)
  expect_unmapped(rows, 4);
}

CASE(values_that_were_mapped_before_stay) {
  row r = {3, sequence(3, 1), 0};
  int *values = r.values;
#pragma omp target enter data map(to : values[0:3])
#pragma omp target
  r.sum = r.values[1] = 20;
  CHECK(r.sum == 20 && values[1] == 2 && PRESENT(values) && !PRESENT(&r));
#pragma omp target exit data map(from : values[0:3])
  CHECK(values[1] == 20 && !PRESENT(values));
}

CASE(nowait) {
  row *rows = make_rows(5);
#pragma omp target enter data map(to : rows[0:5]) nowait depend(out : rows[0])
#pragma omp target map(alloc : rows[0:5]) nowait depend(inout : rows[0])
  rows[4].values[1] = -1;
#pragma omp taskwait
  EXPECT(rows[4].values[1], 5);
#pragma omp target exit data map(from : rows[0:5]) nowait
#pragma omp taskwait
  EXPECT(rows[4].values[1], -1);
  expect_unmapped(rows, 5);
}
