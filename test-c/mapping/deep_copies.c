// Members and pointees that are named piece by piece, in any order: parts of one object share a mapping, and no other
// object becomes present.
#include "cases.h"

struct cell {
  int length, *values, marks[4];
};

struct grid {
  int id;
  struct cell inner, *outer;
};

static struct cell *new_cell(int first) {
  struct cell *cell = until_exit(malloc(sizeof *cell));
  *cell = (struct cell){2, sequence(2, first), {1, 2, 3, 4}};
  return cell;
}

static struct cell *global;

CASE(through_a_table_of_pointers) {
  struct cell **cells = until_exit(malloc(3 * sizeof *cells));
  int *between = sequence(4, 0), total = 0;
  for (int i = 0; i < 3; i++) cells[i] = new_cell(10 * i);
#pragma omp target enter data map(to : cells[0:3])
  for (int i = 0; i < 3; i++) {
#pragma omp target enter data map(to : cells[i][0:1])
#pragma omp target enter data map(to : cells[i]->values[0:2])
    cells[i]->values[1] = -100;
  }
#pragma omp target map(tofrom : total)
  for (int i = 0; i < 3; i++) total += cells[i]->values[1];
  CHECK(total == 33 && !PRESENT(between));
#pragma omp target exit data map(delete : cells[1]->values[0:2])
  CHECK(!PRESENT(cells[1]->values) && PRESENT(cells[1]) && PRESENT(cells));
}

CASE(members_of_two_pointees_leave_what_is_between_absent) {
  struct cell **cells = until_exit(malloc(2 * sizeof *cells));
  cells[0] = new_cell(0);
  int *between = sequence(4, 0);
  cells[1] = new_cell(0);
#pragma omp target enter data map(to : cells[0]->length, cells[1]->marks)
  CHECK(PRESENT(&cells[0]->length) && PRESENT(cells[1]->marks) && !PRESENT(between));
#pragma omp target exit data map(release : cells[0]->length, cells[1]->marks)
  CHECK(!PRESENT(&cells[0]->length) && !PRESENT(cells[1]->marks));
}

CASE(members_through_a_global_pointer) {
  int *before = sequence(4, 0), got = 0;
  global = new_cell(5);
#pragma omp target data map(to : global->length, global->marks)
  {
    CHECK(!PRESENT(before));
    global->marks[3] = -1;
    struct cell *cell = global;
#pragma omp target map(from : got)
    got = cell->length + cell->marks[3];
  }
  CHECK(got == 6 && !PRESENT(global));
}

CASE(two_members_of_one_pointee) {
  struct grid grid = {1, .outer = new_cell(0)};
  int got = 0;
#pragma omp target map(to : grid.id, grid.outer, grid.outer->marks, grid.outer->length) map(from : got)
  got = grid.id + 10 * grid.outer->length + 100 * grid.outer->marks[3]++;
  CHECK(got == 421 && grid.outer->marks[3] == 4);
}

CASE(nested_members_in_descending_order) {
  struct grid grid = {1, {2, sequence(2, 7), {1, 2, 3, 4}}};
  int got = 0;
#pragma omp target map(to : grid.inner.marks[1:2], grid.inner.values[0:2], grid.inner.length) map(from : got)
  got = grid.inner.length + 10 * grid.inner.marks[2] + 100 * grid.inner.values[1]++;
  CHECK(got == 832 && grid.inner.values[1] == 8);
}

CASE(members_of_elements_in_descending_order) {
  struct cell *cells = until_exit(calloc(4, sizeof *cells));
  int got = 0;
  cells[0].marks[3] = 4, cells[2].length = 20;
#pragma omp target data map(to : cells[2].length) map(to : cells[0].marks)
  {
    CHECK(!PRESENT(&cells[3]));
    cells[2].length = -1;
#pragma omp target map(from : got)
    got = cells[0].marks[3] + cells[2].length;
  }
  EXPECT(got, 24);
}

CASE(a_pointee_before_the_table_that_points_at_it) {
  int **rows = until_exit(calloc(3, sizeof *rows)), got = 0;
  rows[1] = sequence(2, 5);
#pragma omp target enter data map(to : rows[1][0:2]) map(to : rows[0:3])
  rows[1][1] = -1;
#pragma omp target map(from : got)
  got = rows[1][1] + (rows[2] != NULL);
  EXPECT(got, 6);
}

CASE(deleting_a_nested_pointee_keeps_the_struct) {
  struct grid *grid = until_exit(calloc(1, sizeof *grid));
  grid->inner.values = sequence(2, 0);
#pragma omp target enter data map(to : grid[0:1])
#pragma omp target enter data map(to : grid->inner.values[0:2])
#pragma omp target exit data map(delete : grid->inner.values[0:2])
  CHECK(PRESENT(grid) && !PRESENT(grid->inner.values));
}

CASE(updating_an_absent_pointee_keeps_the_pointer) {
  struct grid *grid = until_exit(calloc(1, sizeof *grid));
  int *values = sequence(2, 0);
  struct cell *cell = new_cell(0);
#pragma omp target data map(to : grid[0:1], cell[0:1])
  {
    grid->inner.values = cell->values = values;
#pragma omp target update from(grid->inner.values[1:1], cell->values[1:1])
    CHECK(grid->inner.values == values && cell->values == values && !PRESENT(values));
  }
}

CASE(a_section_and_the_array_that_it_is_in) {
  int array[6] = {0}, *middle = array + 2, on_host = 1;
#pragma omp target map(middle[0:2]) map(from : on_host)
  middle[0] = 5, array[5] = array[2] + 1, on_host = omp_is_initial_device();
  CHECK(!on_host && array[2] == 5 && array[5] == 6 && !PRESENT(array));
}
