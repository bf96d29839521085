// Copies on each path: staged, pipelined, strided, and straight from pinned or locked memory.
#include "cases.h"
#include "routines.h"

enum { MIB = 1 << 20 };

static unsigned char pattern(size_t i) { return i % 251; }

static void round_trip(unsigned char *bytes, size_t size) {
  for (size_t i = 0; i < size; i++) bytes[i] = pattern(i);
#pragma omp target teams distribute parallel for map(tofrom : bytes[ : size])
  for (size_t i = 0; i < size; i++) bytes[i] += omp_is_initial_device() ? 0 : 3;
  size_t wrong = 0;
  for (size_t i = 0; i < size; i++) wrong += bytes[i] != pattern(i) + 3;
  EXPECT(wrong, 0);
}

// The core's ring has four buffers of 1 MiB.
CASE(pageable_of_awkward_sizes) {
  const size_t sizes[] = {1, 4097, MIB + 1, 2 * MIB, 2 * MIB + 1, 4 * MIB - 1, 4 * MIB + 1, 17 * MIB + 5};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
    unsigned char *bytes = malloc(sizes[i] + 2);
    bytes[0] = bytes[sizes[i] + 1] = 0xee;
    round_trip(bytes + 1, sizes[i]);
    CHECK(bytes[0] == 0xee && bytes[sizes[i] + 1] == 0xee);
    free(bytes);
  }
}

CASE(several_large_arrays_in_one_construct) {
  enum { COUNT = 3 * MIB / 4 + 1 };
  int *a = sequence(COUNT, 0), *b = sequence(COUNT, 5), *c = sequence(COUNT, 9), wrong = 0;
#pragma omp target teams distribute parallel for map(tofrom : a[ : COUNT], b[ : COUNT], c[ : COUNT])
  for (int i = 0; i < COUNT; i++) a[i] += b[i], b[i] = c[i], c[i] = omp_is_initial_device();
  for (int i = 0; i < COUNT; i++) wrong += a[i] != 2 * i + 5 || b[i] != i + 9 || c[i] != 0;
  EXPECT(wrong, 0);
}

CASE(pinned) {
  unsigned char *bytes = ROUTINE(llvm_omp_target_alloc_host)(5 * MIB, DEVICE);
  round_trip(bytes + 3, 5 * MIB - 3);
  // Kernels reach it without a mapping.
#pragma omp target is_device_ptr(bytes)
  bytes[0] = 42 + omp_is_initial_device();
  EXPECT(bytes[0], 42);
  ROUTINE(llvm_omp_target_free_host)(bytes, DEVICE);
}

// A driver refuses a copy that begins in locked memory and runs past its end.
CASE(locked_in_whole_or_in_part) {
  unsigned char *bytes = aligned_alloc(4096, 8 * MIB);
  CHECK(ROUTINE(llvm_omp_target_lock_mem)(bytes, 4 * MIB, DEVICE));
  round_trip(bytes, 4 * MIB);
  round_trip(bytes + MIB, 7 * MIB);
  ROUTINE(llvm_omp_target_unlock_mem)(bytes, DEVICE);
  round_trip(bytes, 4 * MIB);
}

// NEEDS: devices
CASE(locked_for_two_devices) {
  unsigned char *bytes = aligned_alloc(4096, 2 * MIB);
  CHECK(ROUTINE(llvm_omp_target_lock_mem)(bytes, 2 * MIB, 0) && ROUTINE(llvm_omp_target_lock_mem)(bytes, 2 * MIB, 1));
  ROUTINE(llvm_omp_target_unlock_mem)(bytes, 0);
  omp_set_default_device(1);
  round_trip(bytes, 2 * MIB);
  ROUTINE(llvm_omp_target_unlock_mem)(bytes, 1);
}

// NEEDS: unified
CASE(managed) {
  int *values = ROUTINE(llvm_omp_target_alloc_shared)(MIB, DEVICE);
  values[1000] = 20;
#pragma omp target is_device_ptr(values)
  values[1000] += omp_is_initial_device() ? 0 : 22;
  EXPECT(values[1000], 42);
  ROUTINE(llvm_omp_target_free_shared)(values, DEVICE);
}

// From the host to the device, to another block there and back, with a different pitch at each step.
static void rectangle(size_t rows, size_t width) {
  size_t volume[] = {rows, width}, corner[] = {0, 0}, inset[] = {0, 1};
  size_t host[] = {rows, width + 3}, first[] = {rows, width + 8}, second[] = {rows, width + 1};
  unsigned char *from = malloc(rows * host[1]), *back = calloc(rows, host[1]);
  void *a = omp_target_alloc(rows * first[1], DEVICE), *b = omp_target_alloc(rows * second[1], DEVICE);
  for (size_t i = 0; i < rows * host[1]; i++) from[i] = 1 + pattern(i);
  EXPECT(omp_target_memcpy_rect(a, from, 1, 2, volume, corner, inset, first, host, DEVICE, HOST), 0);
  EXPECT(omp_target_memcpy_rect(b, a, 1, 2, volume, inset, corner, second, first, DEVICE, DEVICE), 0);
  EXPECT(omp_target_memcpy_rect(back, b, 1, 2, volume, inset, inset, host, second, HOST, DEVICE), 0);
  size_t wrong = 0;
  for (size_t i = 0; i < rows * host[1]; i++) {
    size_t column = i % host[1];
    wrong += back[i] != (column >= 1 && column <= width ? from[i] : 0);
  }
  EXPECT(wrong, 0);
  omp_target_free(a, DEVICE), omp_target_free(b, DEVICE), free(from), free(back);
}

CASE(rectangles) {
  rectangle(500, 8);
  rectangle(900, 9001);
  rectangle(3, 2 * MIB + 77);
}
