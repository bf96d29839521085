// Libraries that offload are opened and closed.
// LIBRARY: same
// FLAGS: -pthread
// NEEDS: loader
#ifdef LIBRARY
#include "check.h"

#pragma omp declare target
struct Counter {
  int calls;
  Counter() : calls(40) {}
  ~Counter() {
    if (calls == 1000) puts("the device's destructor ran");
  }
};
Counter counter;
#pragma omp end declare target

extern "C" int next_call(int device) {
  int got = 0;
#pragma omp target map(from : got) device(device)
  got = __atomic_add_fetch(&counter.calls, 1, __ATOMIC_RELAXED);
  return counter.calls == 40 ? got : -1;
}

extern "C" void arm_the_destructor() {
#pragma omp target
  counter.calls = 1000 + omp_is_initial_device();
}

extern "C" void *address_of_counter() { return &counter; }

// These run while the dynamic loader holds its lock.
static struct InTheLoader {
  InTheLoader() { offload_if("OFFLOAD_IN_CONSTRUCTOR"); }
  ~InTheLoader() { offload_if("OFFLOAD_IN_DESTRUCTOR"); }
  static void offload_if(const char *variable) {
    if (getenv(variable)) printf("%s: %d\n", variable, next_call(1));
  }
} in_the_loader;
#else
#include "cases.h"
#include <dirent.h>
#include <dlfcn.h>
#include <pthread.h>

struct Library {
  void *handle = dlopen(getenv("TEST_LIBRARY"), RTLD_NOW);
  ~Library() { dlclose(handle); }
  template <typename Result, typename... Arguments> Result call(const char *name, Arguments... arguments) {
    return reinterpret_cast<Result (*)(Arguments...)>(dlsym(handle, name))(arguments...);
  }
  int next_call(int device = 0) { return call<int>("next_call", device); }
};

static int open_descriptors() {
  int count = 0;
  DIR *folder = opendir("/proc/self/fd");
  while (readdir(folder)) count++;
  closedir(folder);
  return count;
}

static int doubled(int x) {
#pragma omp target map(tofrom : x)
  x *= 2 - omp_is_initial_device();
  return x;
}

CASE(each_opening_starts_afresh_and_leaks_nothing) {
  int resident = 1, descriptors = 0;
#pragma omp target data map(tofrom : resident)
  for (int round = 0; round < 40; round++) {
    if (round == 2) descriptors = open_descriptors();
    Library library;
    CHECK(library.next_call() == 41 && library.next_call() == 42 && library.next_call(1) == 41);
#pragma omp target map(alloc : resident)
    resident++;
  }
  EXPECT(resident, 41);
  EXPECT(open_descriptors(), descriptors);
}

CASE(its_variables_come_and_go) {
  void *address;
  EXPECT(doubled(2), 4);
  {
    Library library;
    address = library.call<void *>("address_of_counter");
    CHECK(PRESENT(address));
  }
  CHECK(!PRESENT(address));
  { Library never_used; }
  EXPECT(doubled(3), 6);
}

// STDOUT: ^the device's destructor ran$
// STDOUT: ^closed$
CASE(device_destructors_run_when_it_closes) {
  Library().call<void>("arm_the_destructor");
  puts("closed");
}

// ENV: OFFLOAD_IN_CONSTRUCTOR=1 OFFLOAD_IN_DESTRUCTOR=1
// STDOUT: ^OFFLOAD_IN_CONSTRUCTOR: 41$
// STDOUT: ^OFFLOAD_IN_DESTRUCTOR: 43$
CASE(it_offloads_while_it_is_opened_and_closed) { EXPECT(Library().next_call(1), 42); }

// ENV: OFFLOAD_IN_CONSTRUCTOR=1
// STDOUT: ^OFFLOAD_IN_CONSTRUCTOR: 41$
CASE(it_offloads_while_a_parallel_region_opens_it) {
#pragma omp parallel num_threads(2)
#pragma omp master
  EXPECT(Library().next_call(1), 42);
}

static void *reopen(void *) {
  for (int round = 0; round < 25; round++) CHECK(Library().next_call(round % 2) > 40);
  return nullptr;
}

CASE(threads_open_and_close_it_while_another_offloads) {
  pthread_t threads[2];
  for (pthread_t &thread : threads) pthread_create(&thread, nullptr, reopen, nullptr);
  for (pthread_t thread : threads)
    while (pthread_tryjoin_np(thread, nullptr)) EXPECT(doubled(4), 8);
}
#endif
