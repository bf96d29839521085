// A routine that is given bad input prints one message, returns its failure value and changes nothing.
// NEEDS: mistake
#include "cases.h"
#include "routines.h"

static void expect_a_working_device(void) {
  int x = 1, copy = 1;
#pragma omp target map(tofrom : x) map(to : copy)
  x = ++copy;
  CHECK(x == 2 && copy == 1);
}

// STDERR: ^omptarget error: && omp_target_alloc && \b77\b
// STDERR: ^omptarget error: && omp_target_free && -5\b
// STDERR: ^omptarget error: && omp_target_is_present && \b77\b
// STDERR: ^omptarget error: && omp_target_memcpy && \b77\b
// STDERR: ^omptarget error: && omp_target_memcpy && -2\b
// STDERR: ^omptarget error: && omp_target_memcpy_async && \b77\b
// STDERR: ^omptarget error: && omp_target_memset && \b77\b
// STDERR: ^omptarget error: && omp_target_associate_ptr && \b77\b
// STDERR: ^omptarget error: && omp_target_disassociate_ptr && \b77\b
// STDERR: ^omptarget error: && omp_get_mapped_ptr && \b77\b
// STDERR: ^omptarget error: && omp_target_is_accessible && \b77\b
// STDERR: ^omptarget error: && omp_get_uid_from_device && \b77\b
// STDERR: ^omptarget error: && __tgt_print_device_info && \b77\b
CASE(bad_device_numbers) {
  int x = 1, y = 2;
  CHECK(omp_target_alloc(4, 77) == NULL);
  omp_target_free(&x, -5);
  CHECK(!omp_target_is_present(&x, 77));
  CHECK(omp_target_memcpy(&x, &y, 4, 0, 0, 77, HOST) != 0);
  CHECK(omp_target_memcpy(&x, &y, 4, 0, 0, HOST, -2) != 0);
  CHECK(ROUTINE(omp_target_memcpy_async)(&x, &y, 4, 0, 0, 77, HOST, 0, NULL) != 0);
  CHECK(ROUTINE(omp_target_memset)(&x, 0, 4, 77) == NULL);
  CHECK(omp_target_associate_ptr(&x, &y, 4, 0, 77) != 0);
  CHECK(omp_target_disassociate_ptr(&x, 77) != 0);
  CHECK(ROUTINE(omp_get_mapped_ptr)(&x, 77) == NULL);
  CHECK(!ROUTINE(omp_target_is_accessible)(&x, 4, 77));
  CHECK(ROUTINE(omp_get_uid_from_device)(77) == NULL);
  CHECK(!ROUTINE(__tgt_print_device_info)(77));
  EXPECT(x, 1);
  expect_a_working_device();
}

// STDERR: ^omptarget error: && omp_target_alloc && (?i)out of (device )?memory && \b70368744177664\b
// STDERR: ^omptarget error: && omp_target_alloc && \b18446744073709551615\b
CASE(out_of_device_memory) {
  CHECK(omp_target_alloc(1L << 46, DEVICE) == NULL);
  CHECK(omp_target_alloc(SIZE_MAX, DEVICE) == NULL);
  expect_a_working_device();
}

// STDERR: ^omptarget error: && omp_target_memcpy && \bnull\b
// STDERR: ^omptarget error: && omp_target_memcpy && \bnull\b
// STDERR: ^omptarget error: && omp_target_memset && \bnull\b
// STDERR: ^omptarget error: && omp_target_associate_ptr && \bpointers?\b
// STDERR: ^omptarget error: && omp_target_associate_ptr && \bpointers?\b
// STDERR: ^omptarget error: && omp_target_memcpy_async && \bdepend objects\b
// STDERR: ^omptarget error: && omp_get_device_from_uid && \bnull\b
CASE(null_pointers) {
  int x = 1, *block = omp_target_alloc(4, DEVICE);
  CHECK(omp_target_memcpy(NULL, &x, 4, 0, 0, DEVICE, HOST) != 0);
  CHECK(omp_target_memcpy(block, NULL, 4, 0, 0, DEVICE, HOST) != 0);
  CHECK(ROUTINE(omp_target_memset)(NULL, 0, 4, DEVICE) == NULL);
  CHECK(omp_target_associate_ptr(NULL, block, 4, 0, DEVICE) != 0);
  CHECK(omp_target_associate_ptr(&x, NULL, 4, 0, DEVICE) != 0);
  CHECK(ROUTINE(omp_target_memcpy_async)(block, &x, 4, 0, 0, DEVICE, HOST, 1, NULL) != 0);
  EXPECT(ROUTINE(omp_get_device_from_uid)(NULL), -2);
  expect_a_working_device();
}

// STDERR: ^omptarget error: && omp_target_memcpy
// STDERR: ^omptarget error: && omp_target_memcpy
// STDERR: ^omptarget error: && omp_target_memset
CASE(sizes_that_wrap_round) {
  int x = 1, *block = omp_target_alloc(4, DEVICE);
  CHECK(omp_target_memcpy(block, &x, (size_t)-4, 0, 0, DEVICE, HOST) != 0);
  CHECK(omp_target_memcpy(block, &x, 4, SIZE_MAX, 0, DEVICE, HOST) != 0);
  CHECK(ROUTINE(omp_target_memset)(block, 0, (size_t)-4, DEVICE) == NULL);
  expect_a_working_device();
}

// STDERR: ^omptarget error: && omp_target_memcpy_rect
// STDERR: ^omptarget error: && omp_target_memcpy_rect
// STDERR: ^omptarget error: && omp_target_memcpy_rect
// STDERR: ^omptarget error: && omp_target_memcpy_rect
// STDERR: ^omptarget error: && omp_target_memcpy_rect
CASE(bad_rectangles) {
  int values[4] = {1, 2, 3, 4}, *block = omp_target_alloc(sizeof values, DEVICE);
  const size_t zeros[] = {0, 0}, ones[] = {1, 1}, twos[] = {2, 2}, vast[] = {1L << 40, 1L << 40};
  CHECK(omp_target_memcpy_rect(values, block, 4, 0, twos, zeros, zeros, twos, twos, HOST, DEVICE) != 0);
  CHECK(omp_target_memcpy_rect(values, block, 4, 2, NULL, zeros, zeros, twos, twos, HOST, DEVICE) != 0);
  CHECK(omp_target_memcpy_rect(values, NULL, 4, 2, twos, zeros, zeros, twos, twos, HOST, DEVICE) != 0);
  CHECK(omp_target_memcpy_rect(values, block, 4, 2, twos, ones, zeros, twos, twos, HOST, DEVICE) != 0);
  CHECK(omp_target_memcpy_rect(values, block, 4, 2, vast, zeros, zeros, vast, vast, HOST, DEVICE) != 0);
  CHECK(values[0] == 1 && values[3] == 4);
  expect_a_working_device();
}

// STDERR: ^omptarget error: && omp_target_free
// STDERR: ^omptarget error: && omp_target_free
// STDERR: ^omptarget error: && omp_target_free
// STDERR: ^omptarget error: && omp_target_free
CASE(bad_frees_corrupt_nothing) {
  int on_the_stack[8] = {0};
  char *block = omp_target_alloc(64, DEVICE);
  omp_target_free(on_the_stack + 4, DEVICE);
  omp_target_free(block + 16, DEVICE);
#pragma omp target data map(to : on_the_stack)
  omp_target_free(ROUTINE(omp_get_mapped_ptr)(on_the_stack, DEVICE), DEVICE);
  omp_target_free(block, DEVICE);
  omp_target_free(block, DEVICE);
  CHECK(omp_target_alloc(64, DEVICE) != omp_target_alloc(64, DEVICE));
  expect_a_working_device();
}

// NEEDS: devices
// STDERR: ^omptarget error: && omp_target_free
CASE(a_block_of_another_device) {
  void *block = omp_target_alloc(64, 0);
  omp_target_free(block, 1);
  CHECK(omp_target_alloc(64, 1) != block);
  omp_target_free(block, 0);
  expect_a_working_device();
}

// STDERR: ^omptarget error: && omp_target_disassociate_ptr
// STDERR: ^omptarget error: && omp_target_associate_ptr
// STDERR: ^omptarget error: && omp_target_disassociate_ptr
// STDERR: ^omptarget error: && omp_target_associate_ptr
// STDERR: ^omptarget error: && omp_target_associate_ptr
// STDERR: ^omptarget error: && omp_target_disassociate_ptr
CASE(bad_associations) {
  int a[4] = {0}, *block = omp_target_alloc(32, DEVICE);
  CHECK(omp_target_disassociate_ptr(a, DEVICE) != 0);
#pragma omp target data map(to : a)
  {
    CHECK(omp_target_associate_ptr(a, block, 16, 0, DEVICE) != 0);
    CHECK(omp_target_disassociate_ptr(a, DEVICE) != 0);
    CHECK(PRESENT(a));
  }
  EXPECT(omp_target_associate_ptr(a, block, 16, 0, DEVICE), 0);
  CHECK(omp_target_associate_ptr(a, block, 16, 16, DEVICE) != 0);
  CHECK(omp_target_associate_ptr(a + 2, block, 16, 0, DEVICE) != 0);
  CHECK(omp_target_disassociate_ptr(a + 1, DEVICE) != 0);
  CHECK(ROUTINE(omp_get_mapped_ptr)(a, DEVICE) == block);
  EXPECT(omp_target_disassociate_ptr(a, DEVICE), 0);
}

#if __clang_major__ >= 14
// STDERR: ^omptarget error: && omp_target_disassociate_ptr && hold
CASE(an_association_that_is_held) {
  int x = 0;
  EXPECT(omp_target_associate_ptr(&x, omp_target_alloc(4, DEVICE), 4, 0, DEVICE), 0);
#pragma omp target data map(ompx_hold, alloc : x)
  CHECK(omp_target_disassociate_ptr(&x, DEVICE) != 0 && PRESENT(&x));
  EXPECT(omp_target_disassociate_ptr(&x, DEVICE), 0);
}
#endif
