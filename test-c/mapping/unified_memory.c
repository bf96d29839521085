// `requires unified_shared_memory`: kernels use the host's data, unless `close` asks for a copy.
// NEEDS: unified
#include "cases.h"
#include "routines.h"
#pragma omp requires unified_shared_memory

#pragma omp declare target
int shared_counter = 1;
#pragma omp end declare target

struct node {
  int value;
  struct node *next;
};

CASE(kernels_follow_host_pointers) {
  struct node last = {2, NULL}, head = {1, &last}, *list = &head;
  int on_host = 1;
#pragma omp target map(from : on_host)
  {
    on_host = omp_is_initial_device();
    for (struct node *node = list; node; node = node->next) node->value *= 10;
  }
  CHECK(!on_host && head.value == 10 && last.value == 20);
}

CASE(maps_make_no_copy) {
  int *a = sequence(4, 0), *host = a, on_host = 1;
#pragma omp target data map(to : a[0:4])
  {
    a[0] = 50;
#pragma omp target map(to : a[0:4], on_host)
    a[1] = a[0], on_host = omp_is_initial_device();
#pragma omp target update from(a[0:4])
#pragma omp target data use_device_ptr(a)
    CHECK(a == host);
  }
  CHECK(a[1] == 50 && !on_host);
}

CASE(globals_are_shared_by_every_device) {
  int devices = omp_get_num_devices();
  shared_counter = 10;
  for (int device = 0; device < devices; device++) {
#pragma omp target device(device)
    shared_counter += 1 - omp_is_initial_device();
  }
  CHECK(devices > 0 && shared_counter == 10 + devices);
}

CASE(close_makes_a_copy) {
  int *a = sequence(4, 0);
#pragma omp target data map(close, tofrom : a[0:4])
  {
#pragma omp target map(tofrom : a[1:2])
    a[1] = 10;
#pragma omp target
    a[3] = 30;
    CHECK(a[1] == 1 && a[3] == 3);
#pragma omp target update from(a[1:1])
    EXPECT(a[1], 10);
  }
  EXPECT(a[3], 30);
}

CASE(a_host_struct_is_not_attached_to_a_close_copy) {
  int *values = sequence(4, 0);
  struct {
    int *values;
  } s = {values};
#pragma omp target data map(to : s) map(close, to : values[0:4])
  {
#pragma omp target data map(to : s, s.values[0:4])
    CHECK(s.values == values);
#pragma omp target
    values[0] = 9;
  }
  CHECK(s.values == values && values[0] == 0);
}

CASE(host_memory_is_accessible) {
  int x = 0;
  CHECK(omp_get_num_devices() > 0 && ROUTINE(omp_target_is_accessible)(&x, sizeof x, 0));
}

#pragma omp declare target
int shared_table[8];
#pragma omp end declare target

CASE(mapped_data_is_present_without_a_copy) {
  int *a = sequence(8, 0);
  CHECK(PRESENT(&shared_counter) && PRESENT(&shared_table[7]) && !PRESENT(a));
#pragma omp target enter data map(to : a[0:4], shared_table)
#pragma omp target data map(a[2:6])
#pragma omp target data map(a[0:4])
  CHECK(PRESENT(&a[3]) && ROUTINE(omp_get_mapped_ptr)(&a[3], DEVICE) == &a[3]);
  CHECK(PRESENT(a));
#pragma omp target exit data map(from : a[0:4], shared_table)
  CHECK(!PRESENT(a) && PRESENT(shared_table));
}

CASE(close_uses_the_storage_that_is_present) {
  int *a = sequence(8, 0), on_host = 1;
#pragma omp target data map(a[0:4])
  {
#pragma omp target map(close, alloc : a[0:4], shared_table) map(from : on_host)
    a[2] = shared_table[1] = 10 + a[1], on_host = omp_is_initial_device();
#pragma omp target map(close, to : a[2:4])
    a[5] = 50;
  }
  CHECK(!on_host && a[2] == 11 && shared_table[1] == 11 && a[5] == 50);
}
