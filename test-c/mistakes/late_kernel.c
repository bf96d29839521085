// A kernel may follow the runtime's own destructor, as one of a thread that is still busy at exit does.
// FLAGS: -g
// NEEDS: checker
// STDOUT: ^on the host: 0$
// STDOUT: ^omptarget check: nothing found$
#include "check.h"

static int runs_on_host(void) {
  int on_host = 1;
#pragma omp target map(from : on_host) device(0)
  on_host = omp_is_initial_device();
  return on_host;
}

static void after_all_destructors(int status, void *unused) { printf("on the host: %d\n", runs_on_host()); }

/* A handler that is registered before the loader's own runs after it. */
static void register_early(void) { on_exit(after_all_destructors, NULL); }
__attribute__((used, section(".preinit_array"))) static void (*early)(void) = register_early;

int main(void) { return runs_on_host(); }
