/* A whole plugin, with only the required functions. Its one device is the CPU, and its images are shared libraries.
 *
 *   cc -shared -fPIC -Iffi examples/plugin/plugin.c -o libomptarget.rtl.example.so
 */
#define _GNU_SOURCE
#include "omptarget_plugin.h"

#include <dlfcn.h>
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ALIGNMENT = 256, IN_REGISTERS = 6, MOST_ARGUMENTS = 256 };

static size_t size_of(const __tgt_device_image *image) { return (char *)image->end - (char *)image->start; }

int32_t __tgt_rtl_is_valid_binary(__tgt_device_image *image) {
  Elf64_Ehdr header;
  if (size_of(image) < sizeof header) return 0;
  memcpy(&header, image->start, sizeof header);
  /* The section table comes last, so an image that holds it is whole. */
  size_t end = header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr);
  return !memcmp(header.e_ident, ELFMAG, SELFMAG) && header.e_machine == EM_X86_64 && end <= size_of(image);
}

int32_t __tgt_rtl_number_of_devices(void) { return 1; }

int32_t __tgt_rtl_init_device(int32_t device) { return TGT_SUCCESS; }

__tgt_target_table *__tgt_rtl_load_binary(int32_t device, __tgt_device_image *image) {
  /* The file stays open, or the next image would get its path and be taken for this one. */
  int file = memfd_create("image", MFD_CLOEXEC);
  char path[32];
  snprintf(path, sizeof path, "/proc/self/fd/%d", file);
  void *library = write(file, image->start, size_of(image)) == (ssize_t)size_of(image) ? dlopen(path, RTLD_NOW) : NULL;
  size_t count = image->entries_end - image->entries_begin;
  __tgt_target_table *table = library ? malloc(sizeof *table + count * sizeof(__tgt_offload_entry)) : NULL;
  if (!table) return NULL;
  table->entries_begin = (__tgt_offload_entry *)(table + 1);
  table->entries_end = table->entries_begin + count;
  for (size_t i = 0; i < count; i++) {
    table->entries_begin[i] = image->entries_begin[i];
    table->entries_begin[i].addr = dlsym(library, image->entries_begin[i].name);
  }
  return table;
}

void *__tgt_rtl_data_alloc(int32_t device, int64_t size, void *host, int32_t kind) {
  void *block;
  return posix_memalign(&block, ALIGNMENT, size) ? NULL : block;
}

int32_t __tgt_rtl_data_delete(int32_t device, void *block) {
  free(block);
  return TGT_SUCCESS;
}

int32_t __tgt_rtl_data_submit(int32_t device, void *to_device, void *from_host, int64_t size) {
  memcpy(to_device, from_host, size);
  return TGT_SUCCESS;
}

int32_t __tgt_rtl_data_retrieve(int32_t device, void *to_host, void *from_device, int64_t size) {
  memcpy(to_host, from_device, size);
  return TGT_SUCCESS;
}

/* On x86-64 a large structure goes on the stack, just where a kernel looks for its arguments after the sixth. */
struct stacked {
  intptr_t words[MOST_ARGUMENTS - IN_REGISTERS];
};
typedef void kernel_function(intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, struct stacked);

int32_t __tgt_rtl_run_target_region(int32_t device, void *kernel, void **args, ptrdiff_t *offsets, int32_t count) {
  if (count > MOST_ARGUMENTS) return TGT_FAILURE;
  intptr_t words[MOST_ARGUMENTS] = {0};
  for (int32_t i = 0; i < count; i++) words[i] = (intptr_t)args[i] + offsets[i];
  struct stacked rest;
  memcpy(&rest, words + IN_REGISTERS, sizeof rest);
  ((kernel_function *)kernel)(words[0], words[1], words[2], words[3], words[4], words[5], rest);
  return TGT_SUCCESS;
}

/* A CPU kernel makes its own teams, through libomp. */
int32_t __tgt_rtl_run_target_team_region(int32_t device, void *kernel, void **args, ptrdiff_t *offsets, int32_t count,
                                         int32_t teams, int32_t threads, uint64_t trips) {
  return __tgt_rtl_run_target_region(device, kernel, args, offsets, count);
}
