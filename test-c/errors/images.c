// A damaged or foreign image, or data from a release that the runtime does not know, is refused by name.
// The program stands between its compiler's code and the runtime, and does the damage that DAMAGE names.
// NEEDS: loader mistake
// EXIT: abort
#include "abi.h"
#include "cases.h"
#include <elf.h>

static int asked_for(const char *damage) { return getenv("DAMAGE") && strcmp(getenv("DAMAGE"), damage) == 0; }

void __tgt_register_lib(__tgt_bin_desc *original) {
  static __tgt_bin_desc binary;
  static __tgt_device_image image;
  binary = *original, image = *original->images, binary.images = &image;
  size_t size = (char *)image.end - (char *)image.start;
  char *bytes = image.start = memcpy(malloc(size), image.start, size), *elf = bytes;
  while (memcmp(elf, ELFMAG, SELFMAG) != 0) elf++;

  if (asked_for("truncated")) size /= 2;
  if (asked_for("header-only")) size = 20;
  if (asked_for("aarch64")) ((Elf64_Ehdr *)elf)->e_machine = EM_AARCH64;
  if (asked_for("noise")) memset(bytes, 0x5a, size);
  if (asked_for("renamed"))
    for (char *c = bytes; c + 16 < bytes + size; c++)
      if (memcmp(c, "__omp_offloading", 16) == 0) c[2] = 'x';
  if (asked_for("container")) ((__tgt_container_header *)bytes)->version = 9;
  if (asked_for("entries")) {
    size_t table_size = (char *)binary.entries_end - (char *)binary.entries_begin;
    __tgt_offload_entry_v1 *entries = memcpy(malloc(table_size), binary.entries_begin, table_size);
    entries->version = 9;
    binary.entries_begin = image.entries_begin = (void *)entries;
    binary.entries_end = image.entries_end = (void *)((char *)entries + table_size);
  }
  image.end = bytes + size;
  RUNTIME(__tgt_register_lib)(&binary);
}

void __tgt_unregister_lib(__tgt_bin_desc *original) {}

int __tgt_target_kernel(ident_t *place, int64_t device, int teams, int threads, void *region,
                        __tgt_kernel_arguments *arguments) {
  if (getenv("VERSION")) arguments->common.version = atoi(getenv("VERSION"));
  if (asked_for("region")) region = &failures;
  return RUNTIME(__tgt_target_kernel)(place, device, teams, threads, region, arguments);
}

// RUN: DAMAGE=none
// EXIT: 0
//
// RUN: DAMAGE=truncated
// STDERR: ^omptarget error: && truncated
// STDERR: {fatal}
//
// RUN: DAMAGE=header-only
// STDERR: ^omptarget error: && truncated
// STDERR: {fatal}
//
// RUN: DAMAGE=aarch64
// STDERR: ^omptarget error: && foreign && (?i)aarch64|\b183\b
// STDERR: {fatal}
//
// RUN: DAMAGE=noise
// STDERR: ^omptarget error: && \bimage\b
// STDERR: {fatal}
//
// RUN: DAMAGE=renamed
// STDERR: ^omptarget error: && __omp_offloading_\w+_launch_l\d+
// STDERR: {fatal}
//
// RUN: DAMAGE=container
// RELEASES: 15-17
// STDERR: ^omptarget error: && \bversion 9\b
// STDERR: {fatal}
//
// RUN: DAMAGE=entries
// RELEASES: 20-
// STDERR: ^omptarget error: && \bversion 9\b
// STDERR: {fatal}
//
// RUN: DAMAGE=region
// RELEASES: 15-
// STDERR: ^omptarget error: && \bkernel|region\b
// STDERR: {fatal}
//
// RUN: VERSION=4
// RELEASES: 15-
// STDERR: ^omptarget error: && \bversion 4\b
// STDERR: {fatal}
//
// RUN: VERSION=6
// RELEASES: 15-
// STDERR: ^omptarget error: && \bversion 6\b
// STDERR: {fatal}
CASE(launch) {
  int on_host = 1;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
  EXPECT(on_host, 0);
}

// With no device for its image, a program may run on the host.
// ENV: DAMAGE=aarch64 OMP_TARGET_OFFLOAD=default
// EXIT: 0
// STDERR: ^omptarget warning: && run on the host && foreign
// PASSES-ON-HOST:
CASE(a_foreign_image_leaves_the_host) {
  int on_host = 0;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
  CHECK(on_host && omp_get_num_devices() == 0);
}
