/* One of each thing that a tool or the info log tells of. */
#include <omp.h>
#include <stdio.h>

#pragma omp declare target
int counter = 5;
#pragma omp end declare target

void ompx_dump_mapping_tables(void) __attribute__((weak));

int main(void) {
  int *nothing = NULL;
  int a[100] = {1}, b[50] = {2}, absent[4], on_host = 1, scale = 3, device = omp_get_default_device();
#pragma omp target enter data map(to : a)
#pragma omp target map(tofrom : b) map(from : on_host) firstprivate(scale)
  {
    b[0] += scale * a[0] + counter;
    on_host = omp_is_initial_device();
  }
#pragma omp target update from(a[0 : 10])
#pragma omp target update to(absent)
#pragma omp target data map(ompx_hold, alloc : a[10 : 20])
  if (ompx_dump_mapping_tables) ompx_dump_mapping_tables();
#pragma omp target teams num_teams(2) map(to : a)
  a[0] = !nothing;
#pragma omp target exit data map(from : a)

  int *block = omp_target_alloc(sizeof b, device);
  omp_target_memcpy(block, b, sizeof b, 0, 0, device, omp_get_initial_device());
  omp_target_associate_ptr(b, block, sizeof b, 0, device);
  omp_target_disassociate_ptr(b, device);
  omp_target_memcpy(b, block, sizeof b, 0, 0, omp_get_initial_device(), device);
  omp_target_free(block, device);
  printf("b[0] = %d\n", b[0]);
  return on_host || b[0] != 10;
}
