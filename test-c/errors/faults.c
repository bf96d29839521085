// A memory fault in a kernel or a copy gets its message, whatever state the process is in. In each case the allocator
// and the list of loaded objects are unusable by then.
// FLAGS: -g -pthread
// NEEDS: cpu mistake loader
#define _GNU_SOURCE
#include "cases.h"
#include <link.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

void *__libc_malloc(size_t size);
static int is_ruined;

void *malloc(size_t size) {
  if (__atomic_load_n(&is_ruined, __ATOMIC_RELAXED)) _exit(3);
  return __libc_malloc(size);
}

static int hold_list(struct dl_phdr_info *object, size_t size, void *unused) {
  (void)object, (void)size, (void)unused;
  __atomic_store_n(&is_ruined, 1, __ATOMIC_RELAXED);
  for (;;) pause();
}

static void *ruin(void *unused) { return dl_iterate_phdr(hold_list, NULL), unused; }

// Each case first runs its construct soundly, so that the last run needs nothing new.
static void ruin_process(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, ruin, NULL);
  while (!__atomic_load_n(&is_ruined, __ATOMIC_RELAXED)) usleep(100);
}

static int *page(int access) { return mmap(NULL, 1, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

// EXIT: -11
// STDERR: ^omptarget error: kernel __omp_offloading_\w+ failed on device 0: it touched invalid memory at 0x8; && 'wild' is not mapped && its nearest mappings are 'total' \(4 bytes && {here}
CASE(in_a_kernel) {
  int total = 0, *wild = &total;
  for (int round = 0; round < 3; round++) {
    if (round == 2) ruin_process(), wild = (int *)8;
#pragma omp target map(total) // HERE
    total += *wild;
  }
}

// EXIT: abort
// STDOUT: ^buffered$
// STDERR: ^omptarget error: invalid host pointer: && \(40 bytes\) && variable 'values\[0:10\]' && {here}
// STDERR: {fatal}
CASE(in_a_copy) {
  int *values = page(PROT_READ);
  puts("buffered");
  for (int round = 0; round < 3; round++) {
    if (round == 2) ruin_process(), mprotect(values, 1, PROT_NONE);
#pragma omp target data map(to : values[0:10]) // HERE
    ;
  }
}

// EXIT: abort
// STDERR: ^omptarget error: omp_target_memcpy: invalid host pointer: 0x\w+ \(1 bytes\) is not all in the program's memory$
// STDERR: {fatal}
CASE(in_a_routine) {
  int *block = omp_target_alloc(4, 0), value = 0, host = HOST;
  omp_target_memcpy(block, &value, 4, 0, 0, 0, host);
  ruin_process();
  omp_target_memcpy(block, page(PROT_NONE), 4, 0, 0, 0, host);
}
