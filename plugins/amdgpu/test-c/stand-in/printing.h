/* With run-ahead, only the kernels that reach the image's RPC client are waited for. */
#include "../../../gpu/test-c/rpc_client.h"
#include "../rocr.h"

#pragma omp begin declare target
__attribute__((noinline)) static void say(const char *text) { rpc_write(RPC_PUTS, 0, text + omp_is_initial_device()); }
__attribute__((noinline)) static int next(int value) { return value + 1 - omp_is_initial_device(); }
void (*volatile speaker)(const char *) = say;
int count;
#pragma omp end declare target

static void count_silently(void) {
#pragma omp target
  count = next(count);
}

static void print_in_each_way(void) {
  count_silently();
  long before = COUNT("finished wait");
  for (int i = 0; i < 9; i++) count_silently();
  EXPECT(COUNT("finished wait"), before);
#pragma omp target
  rpc_write(RPC_PUTS, 0, count == 10 ? "directly" : "too early");
  puts("after 1");
#pragma omp target
  say("in a call");
  puts("after 2");
#pragma omp target
  speaker("through a pointer");
  puts("after 3");
}
