/* What each release's client must be able to do. */
#include "cases.h"
#include "rpc_client.h"

static uint64_t add_up(void *argument) {
  uint64_t sum = 0;
  for (int i = 0; i < 40; i++) sum += ((int *)argument)[i];
  return sum;
}

static void print_allocate_and_call(void) {
  uint64_t function = (uint64_t)add_up, sum = 0;
  int printed = 0;
#pragma omp target map(from : sum, printed)
  {
    struct {
      int number;
      const char *text;
      double real;
    } arguments = {42 + omp_is_initial_device(), "words", 2.5};
    printed = rpc_printf(RPC_PRINTF, 0, "%d %s %.2f\n", &arguments);
    printed += rpc_write(RPC_PUTS, 0, "a line");
    int *values = rpc_malloc(40 * sizeof *values);
    for (int i = 0; i < 40; i++) values[i] = i;
    sum = rpc_host_call(function, values, 40 * sizeof *values);
    rpc_free(values);
  }
  EXPECT(printed, 21);
  EXPECT(sum, 780);
}
