// A program offloads before main and after it: from constructors, atexit handlers and destructors of every kind.
// STDOUT: ^constructor function: 1$
// STDOUT: ^main: 3$
// STDOUT: ^thread-local destructor: 4$
// STDOUT: ^late atexit handler: 5$
// STDOUT: ^static destructor: 6$
// STDOUT: ^early atexit handler: 7$
// STDOUT: ^destructor function: 8$
#include "check.h"

static int resident;

// Counts on the device, in data that stays mapped throughout.
static void step(const char *where) {
  int *count = &resident, seen = 0;
#pragma omp target map(alloc : count[0:1]) map(from : seen)
  seen = ++*count;
  printf("%s: %d\n", where, resident == 0 ? seen : -1);
}

__attribute__((constructor(200))) static void first() {
#pragma omp target enter data map(to : resident)
  step("constructor function");
  atexit([] { step("early atexit handler"); });
}

__attribute__((destructor)) static void last() { step("destructor function"); }

struct Farewell {
  const char *where;
  ~Farewell() { step(where); }
};

static Farewell with_static_lifetime = {(step("static constructor"), "static destructor")};

int main() {
  thread_local Farewell with_thread_lifetime = {"thread-local destructor"};
  atexit([] { step("late atexit handler"); });
  step("main");
}
