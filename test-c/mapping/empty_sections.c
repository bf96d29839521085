// What maps nothing releases nothing.
#include "cases.h"

static int none;

CASE(a_region_leaves_what_is_entered_inside_it) {
  int *p = sequence(10, 0);
  for (int first = 0; first <= 5; first += 5) {
#pragma omp target data map(to : p[0:none])
    {
#pragma omp target enter data map(to : p[first:5])
    }
    CHECK(PRESENT(&p[first]));
#pragma omp target exit data map(release : p[first:5])
    CHECK(!PRESENT(&p[first]));
  }
}

CASE(a_region_releases_what_it_has_counted) {
  int *p = sequence(10, 0);
#pragma omp target enter data map(to : p[0:none])
#pragma omp target enter data map(to : p[0:5])
#pragma omp target data map(to : p[0:none])
  CHECK(PRESENT(p));
#pragma omp target exit data map(release : p[0:5])
  CHECK(!PRESENT(p));
}

CASE(use_device_ptr_counts_nothing) {
  int *p = sequence(10, 0), *same = p;
#pragma omp target data use_device_ptr(p)
  {
#pragma omp target enter data map(to : same[0:5])
  }
#pragma omp target
  same[1] = 10;
  EXPECT(same[1], 1);
#pragma omp target data use_device_ptr(p)
  {
#pragma omp target exit data map(from : same[0:5])
  }
  CHECK(same[1] == 10 && !PRESENT(same));
}

CASE(an_exit_passes_over_another_sections_mapping) {
  int *p = sequence(10, 0);
#pragma omp target enter data map(to : p[5:5])
#pragma omp target exit data map(delete : p[2:none])
  CHECK(PRESENT(&p[5]));
#pragma omp target exit data map(delete : p[5:none])
  CHECK(!PRESENT(&p[5]));
}

struct vector {
  int length, *data;
};
#pragma omp declare mapper(struct vector v) map(v, v.data[0:v.length])

CASE(a_mappers_absent_elements) {
  struct vector *all = until_exit(calloc(10, sizeof *all));
#pragma omp target enter data map(to : all[5:5])
#pragma omp target exit data map(from : all[0:5])
  CHECK(PRESENT(&all[5]) && !PRESENT(all));
}

CASE(a_mappers_empty_section) {
  struct vector empty = {0, sequence(4, 0)};
  int *data = empty.data;
#pragma omp target data map(empty)
  {
#pragma omp target enter data map(to : data[0:4])
  }
  CHECK(PRESENT(data) && !PRESENT(&empty));
}
