// The device memory routines.
#include "cases.h"
#include "routines.h"

static int *upload(const int *values, size_t count, int device) {
  int *block = omp_target_alloc(count * sizeof(int), device);
  EXPECT(omp_target_memcpy(block, (void *)values, count * sizeof(int), 0, 0, device, HOST), 0);
  return block;
}

// Read by a kernel, so that a copy that went astray is not undone by the copy back.
static int peek(const int *address, int device) {
  int value = 0;
#pragma omp target is_device_ptr(address) map(from : value) device(device)
  value = omp_is_initial_device() ? -99 : *address;
  return value;
}

CASE(allocation) {
  enum { BLOCKS = 200 };
  int *blocks[BLOCKS];
  for (int round = 0; round < 2; round++) {
    for (int i = 0; i < BLOCKS; i++) {
      blocks[i] = upload(sequence(1 + i * i, i), 1 + i * i, DEVICE);
      EXPECT((uintptr_t)blocks[i] % 16, 0);
    }
    for (int i = 0; i < BLOCKS; i++) {
      CHECK(peek(blocks[i], DEVICE) == i && peek(blocks[i] + i * i, DEVICE) == i + i * i);
      omp_target_free(blocks[i], DEVICE);
    }
  }
  CHECK(omp_target_alloc(0, DEVICE) == NULL);
  omp_target_free(NULL, DEVICE);
}

CASE(copies_with_offsets) {
  int *block = upload(sequence(10, 0), 10, DEVICE), in[3] = {-1, -2, -3}, out[6] = {0};
  EXPECT(omp_target_memcpy(block, in, 8, 12, 4, DEVICE, HOST), 0);
  EXPECT(omp_target_memcpy(block, block, 8, 32, 12, DEVICE, DEVICE), 0);
  EXPECT(omp_target_memcpy(block, in, 0, 0, 0, DEVICE, HOST), 0);
  const int want[] = {0, 1, 2, -2, -3, 5, 6, 7, -2, -3};
  for (int i = 0; i < 10; i++) EXPECT(peek(block + i, DEVICE), want[i]);
  EXPECT(omp_target_memcpy(out, block, 12, 8, 16, HOST, DEVICE), 0);
  CHECK(out[1] == 0 && out[2] == -3 && out[4] == 6 && out[5] == 0);
  omp_target_free(block, DEVICE);
}

CASE(the_host_is_a_device_too) {
  int *block = upload(sequence(4, 5), 4, HOST), x = 0;
  CHECK(HOST > 0 && block[3] == 8);
  CHECK(omp_target_is_present(&x, HOST));
  CHECK(ROUTINE(omp_get_mapped_ptr)(&x, HOST) == &x);
  CHECK(ROUTINE(omp_target_is_accessible)(&x, sizeof x, HOST));
  CHECK(ROUTINE(omp_target_memset)(block, 0, 4, HOST) == block && block[0] == 0 && block[1] == 6);
  // -1 is omp_initial_device.
  EXPECT(omp_target_memcpy(&x, block, 4, 0, 4, -1, -1), 0);
  EXPECT(x, 6);
  omp_target_free(block, HOST);
}

// Long enough for several rounds, where it passes through the host.
// NEEDS: devices
CASE(copies_between_devices) {
  enum { COUNT = 5 * 1000 * 1000 + 3 };
  int *values = sequence(COUNT, 1), *source = upload(values, COUNT, 0), *target = upload(values, COUNT, 1);
  EXPECT(omp_target_memcpy(target, source, (COUNT - 3) * sizeof(int), 4, 8, 1, 0), 0);
  EXPECT(peek(target + 1, 1), 3);
  EXPECT(omp_target_memcpy(values, target, COUNT * sizeof(int), 0, 0, HOST, 1), 0);
  for (int i = 0; i < COUNT; i++) EXPECT(values[i], i == 0 || i >= COUNT - 2 ? i + 1 : i + 2);
  omp_target_free(source, 0);
  omp_target_free(target, 1);
}

static void copy_a_box(int to, int from) {
  const size_t volume[] = {2, 3, 4}, to_at[] = {1, 0, 2}, from_at[] = {2, 1, 1};
  const size_t to_shape[] = {3, 4, 7}, from_shape[] = {4, 5, 6};
  int *source = upload(sequence(120, 0), 120, from), *target = upload(sequence(84, 1000), 84, to), got[84];
  EXPECT(omp_target_memcpy_rect(target, source, 4, 3, volume, to_at, from_at, to_shape, from_shape, to, from), 0);
  EXPECT(omp_target_memcpy(got, target, sizeof got, 0, 0, HOST, to), 0);
  for (int i = 0; i < 84; i++) {
    size_t p = i / 28 - to_at[0], r = i / 7 % 4 - to_at[1], c = i % 7 - to_at[2];
    EXPECT(got[i], p < 2 && r < 3 && c < 4 ? (p + 2) * 30 + (r + 1) * 6 + c + 1 : 1000u + i);
  }
  omp_target_free(source, from);
  omp_target_free(target, to);
}

CASE(rectangles) {
  CHECK(HOST > 0);
  for (int to = 0; to <= HOST; to++)
    for (int from = 0; from <= HOST; from++) copy_a_box(to, from);
  CHECK(omp_target_memcpy_rect(NULL, NULL, 0, 0, NULL, NULL, NULL, NULL, NULL, DEVICE, HOST) >= 3);
}

CASE(rectangles_that_are_flat_whole_or_empty) {
  int *values = sequence(32, 100), *block = upload(sequence(32, 0), 32, DEVICE);
  const size_t zeros[5] = {0}, twos[] = {2, 2, 2, 2, 2}, empty[] = {2, 0}, three = 3, one = 1, all = 32;
  EXPECT(omp_target_memcpy_rect(block, values, 4, 2, empty, zeros, zeros, twos, twos, DEVICE, HOST), 0);
  EXPECT(peek(block, DEVICE), 0);
  EXPECT(omp_target_memcpy_rect(block, values, 4, 1, &three, &one, &three, &all, &all, DEVICE, HOST), 0);
  CHECK(peek(block + 1, DEVICE) == 103 && peek(block + 3, DEVICE) == 105 && peek(block + 4, DEVICE) == 4);
  EXPECT(omp_target_memcpy_rect(block, values, 4, 5, twos, zeros, zeros, twos, twos, DEVICE, HOST), 0);
  for (int i = 0; i < 32; i++) EXPECT(peek(block + i, DEVICE), 100 + i);
  omp_target_free(block, DEVICE);
}

CASE(the_outermost_extent_of_a_rectangle_may_be_understated) {
  int *values = sequence(32, 100), *block = upload(sequence(32, 0), 32, DEVICE);
  const size_t zeros[] = {0, 0}, volume[] = {3, 2}, offsets[] = {2, 1}, extents[] = {1, 4};
  EXPECT(omp_target_memcpy_rect(block, values, 4, 2, volume, zeros, offsets, extents, extents, DEVICE, HOST), 0);
  CHECK(peek(block, DEVICE) == 109 && peek(block + 9, DEVICE) == 118 && peek(block + 10, DEVICE) == 10);
  omp_target_free(block, DEVICE);
}

CASE(filling) {
  enum { COUNT = 3 * 1000 * 1000 };
  int *block = upload(sequence(COUNT, 0), COUNT, DEVICE);
  CHECK(ROUTINE(omp_target_memset)(block + 1, 0x301, (COUNT - 2) * sizeof(int), DEVICE) == block + 1);
  CHECK(ROUTINE(omp_target_memset)(block, 9, 0, DEVICE) == block);
  CHECK(peek(block, DEVICE) == 0 && peek(block + COUNT - 1, DEVICE) == COUNT - 1);
  for (int i = COUNT - 2; i > 0; i /= 2) EXPECT(peek(block + i, DEVICE), 0x01010101);
  omp_target_free(block, DEVICE);
}

CASE(mapped_addresses) {
  int *a = sequence(10, 0);
  omp_get_mapped_ptr_type *mapped = ROUTINE(omp_get_mapped_ptr);
  CHECK(mapped(a, DEVICE) == NULL && mapped(NULL, DEVICE) == NULL && !PRESENT(NULL));
#pragma omp target data map(to : a[2:4])
  {
    CHECK(mapped(a + 5, DEVICE) == (int *)mapped(a + 2, DEVICE) + 3);
    EXPECT(peek(mapped(a + 5, DEVICE), DEVICE), 5);
    CHECK(mapped(a, DEVICE) == NULL && mapped(a + 6, DEVICE) == NULL && !PRESENT(a) && !PRESENT(a + 6));
  }
  CHECK(mapped(a + 2, DEVICE) == NULL);
}

CASE(association) {
  int *a = sequence(4, 0), *block = upload(sequence(8, 100), 8, DEVICE);
  for (int repeat = 0; repeat < 2; repeat++) EXPECT(omp_target_associate_ptr(a, block, 16, 8, DEVICE), 0);
  CHECK(ROUTINE(omp_get_mapped_ptr)(a + 1, DEVICE) == block + 3);
  // The count is infinite.
#pragma omp target map(tofrom : a[0:4])
  a[0] += a[3];
#pragma omp target exit data map(delete : a[0:4])
  CHECK(PRESENT(a) && a[0] == 0);
  EXPECT(peek(block + 2, DEVICE), 207);
#pragma omp target update from(a[0:2])
#pragma omp target enter data map(always, to : a[3:1])
  CHECK(a[0] == 207 && a[1] == 103 && peek(block + 5, DEVICE) == 3);
  EXPECT(omp_target_disassociate_ptr(a, DEVICE), 0);
  CHECK(!PRESENT(a));
  // The block is still the program's.
#pragma omp target map(tofrom : a[0:4])
  a[0] = -1;
  CHECK(a[0] == -1 && peek(block + 2, DEVICE) == 207);
  omp_target_free(block, DEVICE);
}

// NEEDS: unified
CASE(host_and_shared_memory) {
  int *host = ROUTINE(llvm_omp_target_alloc_host)(64, DEVICE);
  int *shared = ROUTINE(llvm_omp_target_alloc_shared)(64, DEVICE);
  int *device = ROUTINE(llvm_omp_target_alloc_device)(64, DEVICE);
  host[15] = 1, shared[15] = 2;
#pragma omp target is_device_ptr(host, shared, device)
  shared[0] = device[15] = host[15] + shared[15];
  CHECK(shared[0] == 3 && peek(device + 15, DEVICE) == 3);
  ROUTINE(llvm_omp_target_free_host)(host, DEVICE);
  ROUTINE(llvm_omp_target_free_shared)(shared, DEVICE);
  ROUTINE(llvm_omp_target_free_device)(device, DEVICE);
}

#if __clang_major__ >= 16
// libomp serves these allocators by calling the runtime.
// NEEDS: unified
CASE(target_allocators) {
  int *shared = omp_alloc(64, llvm_omp_target_shared_mem_alloc), *host = omp_alloc(64, llvm_omp_target_host_mem_alloc);
  int *device = omp_alloc(64, llvm_omp_target_device_mem_alloc);
  host[0] = 4;
#pragma omp target is_device_ptr(host, shared, device)
  shared[0] = device[0] = host[0] + 1;
  CHECK(shared[0] == 5 && peek(device, DEVICE) == 5);
  omp_free(shared, llvm_omp_target_shared_mem_alloc);
  omp_free(host, llvm_omp_target_host_mem_alloc);
  omp_free(device, llvm_omp_target_device_mem_alloc);
}
#endif

CASE(locked_host_memory) {
  int *a = sequence(4096, 0);
  char *locked = ROUTINE(llvm_omp_target_lock_mem)(a, 4096 * sizeof(int), DEVICE);
  CHECK(locked != NULL);
  CHECK(ROUTINE(llvm_omp_target_lock_mem)(a + 10, 40, DEVICE) == locked + 40);
  ROUTINE(llvm_omp_target_unlock_mem)(a + 10, DEVICE);
#pragma omp target map(tofrom : a[0:4096])
  a[4095] = omp_is_initial_device();
  EXPECT(a[4095], 0);
  ROUTINE(llvm_omp_target_unlock_mem)(a, DEVICE);
}

CASE(a_soft_pause_loses_nothing) {
  int x = 5, *block = upload(&x, 1, DEVICE);
#pragma omp target enter data map(to : x)
  x = 0;
  EXPECT(omp_pause_resource(omp_pause_soft, DEVICE), 0);
  EXPECT(peek(block, DEVICE), 5);
#pragma omp target exit data map(from : x)
  EXPECT(x, 5);
  omp_target_free(block, DEVICE);
}

CASE(a_device_works_after_a_hard_pause) {
  int x = 5;
  omp_target_free(upload(&x, 1, DEVICE), DEVICE);
  EXPECT(omp_pause_resource(omp_pause_hard, DEVICE), 0);
  int *block = upload(&x, 1, DEVICE);
  EXPECT(peek(block, DEVICE), 5);
  omp_target_free(block, DEVICE);
}
