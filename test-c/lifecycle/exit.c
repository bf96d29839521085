// exit ends the process with its status, whatever constructs are in progress. The specification is silent on this.
// NEEDS: cpu
// EXIT: 7
#include "cases.h"
#include <sys/syscall.h>
#include <sched.h>
#include <unistd.h>

enum { COUNT = 1 << 20 };
static int *field;

static void leave_from_kernel(void) { exit(omp_is_initial_device() ? 1 : 7); }

static void unmap_field(void) {
#pragma omp target exit data map(delete : field[0:COUNT])
  printf("present: %d\n", PRESENT(field));
}

static void map_field_until_exit(void) {
  field = zeroed_ints(COUNT);
#pragma omp target enter data map(to : field[0:COUNT])
  atexit(unmap_field);
}

// STDOUT: ^present: 0$
CASE(a_handler_unmaps_what_the_exiting_kernel_uses) {
  map_field_until_exit();
#pragma omp target map(field[0:COUNT])
  if (field[0] == 0) leave_from_kernel();
}

// Without a pool, storage that was freed under the other thread would be gone at once.
// ENV: LIBOMPTARGET_POOL_SIZE=0
// STDOUT: ^present: 0$
CASE(a_worker_exits_while_the_launching_thread_goes_on) {
  map_field_until_exit();
#pragma omp target parallel num_threads(2) map(field[0:COUNT])
  {
#pragma omp barrier
    if (syscall(SYS_gettid) != getpid()) leave_from_kernel();
    for (;;) __atomic_fetch_add(&field[COUNT / 2], 1, __ATOMIC_RELAXED), sched_yield();
  }
}

static int associated;

static void disassociate(void) { printf("status: %d\n", omp_target_disassociate_ptr(&associated, 0)); }

// STDOUT: ^status: 0$
CASE(a_handler_disassociates_what_the_exiting_kernel_uses) {
  EXPECT(omp_target_associate_ptr(&associated, omp_target_alloc(sizeof(int), 0), sizeof(int), 0, 0), 0);
  atexit(disassociate);
#pragma omp target map(alloc : associated)
  associated = 1, leave_from_kernel();
}

CASE(a_nowait_kernel_exits) {
#pragma omp target nowait
  leave_from_kernel();
#pragma omp taskwait
}

static int rows[8];

static void print_rows(void) {
  int sum = 0;
  for (int row = 0; row < 8; row++) sum += rows[row];
  printf("sum: %d\n", sum);
}

// STDOUT: ^sum: 32$
CASE(pending_nowait_constructs_finish_first) {
  atexit(print_rows);
#pragma omp target
  ;
  for (int i = 0; i < 32; i++) {
    int *row = &rows[i % 8];
#pragma omp target map(row[0:1]) nowait depend(inout : row[0])
    usleep(20000), *row += !omp_is_initial_device();
  }
  exit(7);
}
