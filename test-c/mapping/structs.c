// Struct members, and the attachment and restoration of pointers.
#include "cases.h"

struct record {
  char tag;
  int first[4];
  double middle;
  int last[4];
  char end;
};

struct vector {
  int count;
  int *values;
  int sum;
};

CASE(members_move_each_their_own_way) {
  struct record r = {'a', {1, 2, 3, 4}, 0.5, {5, 6, 7, 8}, 'z'};
#pragma omp target map(to : r.first) map(from : r.middle) map(tofrom : r.last[1:2])
  {
    r.middle = r.first[3] + r.last[1];
    r.first[0] = r.last[2] = -1;
  }
  CHECK(r.tag == 'a' && r.end == 'z' && r.middle == 10);
  CHECK(r.first[0] == 1 && r.last[0] == 5 && r.last[1] == 6 && r.last[2] == -1 && r.last[3] == 8);
  CHECK(!PRESENT(&r.middle));
}

CASE(the_gap_between_members_is_not_copied) {
  struct record r = {'a', {1}, 0.5, {5}, 'z'};
#pragma omp target data map(tofrom : r.first, r.last)
  {
    CHECK(!PRESENT(&r.tag) && PRESENT(r.first) && PRESENT(r.last) && !PRESENT(&r.end));
    r.middle = 9;
#pragma omp target map(alloc : r.first, r.last)
    r.last[0] += r.first[0];
    EXPECT(r.last[0], 5);
  }
  CHECK(r.middle == 9 && r.last[0] == 6);
}

CASE(members_copy_only_with_their_parent) {
  struct record r = {'a', {1}, 0.5, {5}, 'z'};
#pragma omp target enter data map(to : r)
  r.first[0] = r.last[0] = 100;
#pragma omp target map(tofrom : r.first, r.last)
  r.first[0] += r.last[0];
  EXPECT(r.first[0], 100);
#pragma omp target map(always, from : r.first) map(always, to : r.last)
  r.first[0] += r.last[0]++;
  CHECK(r.first[0] == 106 && r.last[0] == 100);
  r.tag = 'b';
#pragma omp target exit data map(from : r.first, r.last)
  CHECK(r.last[0] == 101 && r.tag == 'b');
  CHECK(!PRESENT(&r));
}

CASE(members_are_deleted_together) {
  struct record r = {0};
  for (int i = 0; i < 3; i++) {
#pragma omp target enter data map(to : r.first, r.last)
  }
#pragma omp target exit data map(release : r.first, r.last)
  CHECK(PRESENT(r.first));
#pragma omp target exit data map(delete : r.first, r.last)
  CHECK(!PRESENT(r.first) && !PRESENT(r.last));
}

CASE(updates_of_members) {
  struct record r = {'a', {1, 2}, 0.5, {5, 6}, 'z'};
#pragma omp target data map(to : r)
  {
    r.first[1] = r.last[1] = 50, r.middle = 50;
#pragma omp target update to(r.first[1:1], r.last[1:1])
#pragma omp target
    r.end = r.tag = (char)(r.first[1] + r.last[1] + 2 * r.middle), r.middle = -1;
#pragma omp target update from(r.tag, r.end)
  }
  CHECK(r.tag == 101 && r.end == 101 && r.middle == 50);
}

CASE(nested_structs_and_pointers_to_structs) {
  struct outer {
    int before;
    struct record inner[2];
    struct vector v;
  } o = {1, {{0}, {'a', {1, 2, 3, 4}}}, {3, sequence(3, 10), 0}}, *p = &o;
#pragma omp target map(to : p->inner[1].first[2:2], p->v.count) map(tofrom : p->v.sum, p->v.values[0:3])
  for (int i = 0; i < p->v.count; i++) {
    p->v.sum += p->v.values[i] *= p->inner[1].first[2];
    p->inner[1].first[3] = 0;
  }
  CHECK(o.v.sum == 99 && o.v.values[2] == 36 && o.inner[1].first[3] == 4);
  CHECK(!PRESENT(&o.v) && !PRESENT(o.v.values));
}

CASE(a_pointer_is_attached_and_restored) {
  int *values = sequence(6, 1);
  struct vector v = {6, values, 0};
  uintptr_t on_device = 0;
#pragma omp target map(tofrom : v, v.values[2:3]) map(from : on_device)
  {
    on_device = (uintptr_t)v.values;
    v.sum = v.values[2] + v.values[4]++;
  }
  CHECK(v.values == values && on_device != (uintptr_t)values);
  CHECK(v.sum == 8 && values[4] == 6);
  CHECK(!PRESENT(&v) && !PRESENT(values + 2));
}

CASE(updates_leave_attached_pointers_alone) {
  int *values = sequence(4, 1);
  struct vector v = {4, values, 0};
#pragma omp target data map(to : v, v.values[0:4])
  {
    v.count = 2;
    values[0] = 1000;
#pragma omp target update to(v)
#pragma omp target
    for (int i = 0; i < v.count; i++) v.sum += v.values[i];
#pragma omp target update from(v)
    CHECK(v.values == values);
    EXPECT(v.sum, 3);
#pragma omp target update to(v.values)
#pragma omp target
    v.values[3] = v.values[0];
#pragma omp target update from(v.values)
    CHECK(v.values == values);
#pragma omp target update from(v.values[3:1])
    EXPECT(values[3], 1);
  }
}

CASE(always_leaves_attached_pointers_alone) {
  int *values = sequence(4, 1);
  struct vector v = {4, values, 0};
#pragma omp target data map(to : v, v.values[0:4])
  {
    v.count = 3;
    values[0] = 1000;
#pragma omp target map(always, tofrom : v)
    for (int i = 0; i < v.count; i++) v.sum += v.values[i];
    CHECK(v.values == values);
    EXPECT(v.sum, 6);
  }
}

CASE(an_update_of_half_a_pointer_leaves_it_alone) {
  int *values = sequence(4, 1);
  struct vector v = {4, values, 0};
  char *bytes = (char *)&v;
#pragma omp target data map(to : v, v.values[0:4])
  {
#pragma omp target update from(bytes[0:11])
    CHECK(v.values == values);
    values[1] = 1000;
#pragma omp target update to(bytes[10:10])
#pragma omp target
    v.sum = v.values[1];
#pragma omp target update from(v.sum)
    EXPECT(v.sum, 2);
  }
}

CASE(a_pointer_is_attached_again_to_a_new_array) {
  struct vector v = {2, NULL, 0};
#pragma omp target enter data map(to : v)
  for (int round = 1; round <= 3; round++) {
    int *values = v.values = sequence(2, 10 * round);
#pragma omp target enter data map(to : v.values[0:2])
    values[1] = -1;
#pragma omp target
    v.sum += v.values[1];
#pragma omp target exit data map(release : v.values[0:2])
    CHECK(!PRESENT(values));
#pragma omp target update from(v)
    CHECK(v.values == values);
  }
#pragma omp target exit data map(from : v)
  EXPECT(v.sum, 63);
  CHECK(!PRESENT(&v));
}

// The host's addresses are the same each round, and the device's are not.
CASE(a_pointer_is_attached_again_to_the_same_array) {
  struct vector v = {64, sequence(64, 0), 0};
#pragma omp target data map(tofrom : v)
  for (int round = 0; round < 3; round++) {
    int *other = sequence(64, -100);
    v.values[0] = round + 1;
#pragma omp target map(to : v.values[0:64]) map(alloc : v.sum)
    v.sum += v.values[0];
#pragma omp target enter data map(to : other[0:64])
    EXPECT(v.sum, 0);
  }
  EXPECT(v.sum, 6);
}

CASE(a_new_struct_is_attached_to_an_array_that_is_present) {
  int *values = sequence(8, 0);
  struct vector v = {2, values + 4, 0}, w = {2, values + 5, 0};
#pragma omp target data map(tofrom : values[0:8])
  {
#pragma omp target map(tofrom : v, v.values[0:2], w, w.values[0:0])
    v.values[1] = 50, w.sum = w.values[0];
    CHECK(w.sum == 50 && values[5] == 5 && v.values == values + 4 && w.values == values + 5);
  }
  EXPECT(values[5], 50);
  CHECK(!PRESENT(values));
}

CASE(null_and_unmapped_member_pointers_keep_their_value) {
  int *values = sequence(1, 0);
  struct vector null = {0, NULL, 0}, unmapped = {0, values, 0};
  uintptr_t seen[2];
#pragma omp target map(to : null, null.values[0:null.count], unmapped, unmapped.values[0:0]) map(from : seen)
  {
    seen[0] = (uintptr_t)null.values;
    seen[1] = (uintptr_t)unmapped.values;
    null.sum = 1;
  }
  CHECK(seen[0] == 0 && seen[1] == (uintptr_t)values && null.sum == 0);
}

CASE(an_attachment_ends_with_its_struct) {
  int *values = sequence(2, 0);
  struct vector v = {2, values, 0};
#pragma omp target map(tofrom : v, v.values[0:2])
  v.values[0] = 1;
  // Now the pointer is plain data.
#pragma omp target data map(tofrom : v)
  {
#pragma omp target
    v.values = NULL;
    CHECK(v.values == values);
  }
  CHECK(v.values == NULL);
}

CASE(a_struct_that_points_into_itself) {
  struct buffer {
    int *cursor;
    int storage[4];
  } b = {b.storage + 1, {1, 2, 3, 4}};
#pragma omp target data map(tofrom : b, b.cursor[0:2])
  {
#pragma omp target
    b.cursor[1] = 30, b.storage[0] = b.storage[2];
    EXPECT(b.storage[2], 3);
  }
  CHECK(b.storage[0] == 30 && b.cursor == b.storage + 1 && !PRESENT(&b));
}

CASE(a_chain_of_pointers) {
  struct vector v = {3, sequence(3, 1), 0};
  struct holder {
    int id;
    struct vector *inner;
  } h = {1, &v};
#pragma omp target enter data map(to : h, h.inner[0:1])
#pragma omp target enter data map(to : v.values[0:3])
#pragma omp target
  h.inner->sum = h.inner->values[2]++;
  EXPECT(v.sum, 0);
#pragma omp target exit data map(from : v.values[0:3])
#pragma omp target exit data map(from : h, h.inner[0:1])
  CHECK(h.inner == &v && v.sum == 3 && v.values[2] == 4);
  CHECK(!PRESENT(&h) && !PRESENT(&v) && !PRESENT(v.values));
}

CASE(a_deep_copy_by_hand) {
  enum { ROWS = 300 };
  struct vector *rows = until_exit(malloc(ROWS * sizeof *rows));
  int *kept[ROWS];
  for (int i = 0; i < ROWS; i++) rows[i] = (struct vector){1 + i % 5, kept[i] = sequence(5, i), 0};
#pragma omp target enter data map(to : rows[0:ROWS])
  for (int i = 0; i < ROWS; i++) {
    struct vector *row = rows + i;
#pragma omp target enter data map(to : row->values[0:row->count])
  }
#pragma omp target update to(rows[100:100])
#pragma omp target teams distribute
  for (int i = 0; i < ROWS; i++) rows[i].sum = rows[i].values[rows[i].count - 1]++;
#pragma omp target update from(rows[0:ROWS])
  for (int i = 0; i < ROWS; i++) {
    struct vector *row = rows + i;
    CHECK(row->values == kept[i] && row->sum == i + i % 5 && kept[i][i % 5] == i + i % 5);
#pragma omp target exit data map(from : row->values[0:row->count])
    EXPECT(kept[i][i % 5], i + i % 5 + 1);
  }
#pragma omp target exit data map(from : rows[0:ROWS])
  for (int i = 0; i < ROWS; i++) CHECK(rows[i].values == kept[i] && !PRESENT(kept[i]));
  CHECK(!PRESENT(rows));
}

CASE(an_array_of_pointers) {
  int *rows[3] = {sequence(2, 0), sequence(2, 10), sequence(2, 20)}, *second = rows[1];
#pragma omp target enter data map(to : rows)
  for (int i = 0; i < 3; i++) {
#pragma omp target enter data map(to : rows[i][0:2])
  }
#pragma omp target
  rows[1][1] += rows[0][1] + rows[2][1];
  EXPECT(second[1], 11);
  for (int i = 0; i < 3; i++) {
#pragma omp target exit data map(from : rows[i][0:2])
  }
#pragma omp target exit data map(from : rows)
  CHECK(rows[1] == second && second[1] == 33);
}

// Old releases map a variable that holds a pointer apart from its pointee.
static int *global_values;

CASE(a_pointer_at_file_scope) {
  int *values = global_values = sequence(4, 0);
#pragma omp target data map(tofrom : global_values[1:3])
  {
#pragma omp target map(global_values[1:3])
    global_values[3] += global_values[1];
    EXPECT(values[3], 3);
  }
  CHECK(global_values == values && values[3] == 4 && !PRESENT(values + 1));
}

CASE(copies_keep_the_hosts_alignment) {
  char *block = until_exit(aligned_alloc(1 << 16, 1 << 18));
  for (size_t alignment = 2; alignment <= 1 << 16; alignment *= 2) {
    // Beyond a page, only an object as large as its alignment can need it.
    size_t size = alignment > 4096 ? alignment : 1;
    char *aligned = block + alignment, *odd = block + (1 << 17) + 3;
    uintptr_t address = 0;
#pragma omp target map(to : odd[0:5], aligned[0:size]) map(from : address)
    address = (uintptr_t)aligned + (odd == aligned);
    CHECK(address != (uintptr_t)aligned);
    EXPECT(address % alignment, 0);
  }
}

CASE(members_keep_their_alignment_behind_an_odd_start) {
  struct {
    char skipped[3], odd;
    _Alignas(256) double wide[4];
  } s = {{0}, 1, {2}};
  uintptr_t address = 0;
#pragma omp target map(to : s.odd, s.wide) map(from : address)
  address = (uintptr_t)s.wide;
  CHECK(address != (uintptr_t)s.wide);
  EXPECT(address % 256, 0);
}

CASE(a_section_keeps_the_alignment_of_its_elements) {
  typedef struct {
    _Alignas(128) int value;
  } line;
  line lines[5] = {{0}}, private_line = {7};
  uintptr_t addresses[2];
#pragma omp target map(to : lines[3:2]) firstprivate(private_line) map(from : addresses)
  addresses[0] = (uintptr_t)&lines[3], addresses[1] = (uintptr_t)&private_line;
  CHECK(addresses[0] != (uintptr_t)&lines[3]);
  CHECK(addresses[0] % 128 == 0 && addresses[1] % 128 == 0);
}

// OpenMP attaches only when the construct creates one of the two mappings. Older releases cannot say so.
// RELEASES: 22-
CASE(two_present_mappings_are_not_attached) {
  int *values = sequence(2, 0);
  struct vector v = {2, values, 0};
  uintptr_t seen = 0;
#pragma omp target enter data map(to : values[0:2])
#pragma omp target enter data map(to : v)
#pragma omp target enter data map(to : v.values[0:2])
#pragma omp target map(from : seen)
  seen = (uintptr_t)v.values, v.sum = 1;
  CHECK(seen == (uintptr_t)values && v.sum == 0);
#pragma omp target exit data map(delete : values[0:2], v)
}
