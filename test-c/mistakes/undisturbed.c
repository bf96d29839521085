// Correct programs that use signals, descriptors and system calls while the checker watches their memory.
// FLAGS: -g -O0
// NEEDS: checker
#define _GNU_SOURCE
#include "cases.h"
#include "keys.h"
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static void increment(int *values, int count) {
#pragma omp target teams distribute parallel for
  for (int i = 0; i < count; i++) values[i]++;
}

CASE(descriptors_are_closed) {
  int value = 0;
  for (int i = 0; i < 2; i++, closefrom(3)) {
#pragma omp target map(value)
    value += !omp_is_initial_device();
  }
  EXPECT(value, 2);
}

static int *page;
static void open_the_page(int signal) { mprotect(page, 4096, PROT_READ | PROT_WRITE); }

CASE(a_handler_opens_a_page_on_demand) {
  int *values = page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  signal(SIGSEGV, open_the_page);
#pragma omp target data map(values[0:1024])
  increment(values, 1024);
  EXPECT(values[5], 1);
}

static sigjmp_buf after_fault;
static void jump_back(int signal) { siglongjmp(after_fault, 1); }

CASE(a_handler_is_set_while_a_result_is_on_the_device) {
  int values[16] = {0}, faults = 0;
#pragma omp target data map(values)
  for (int step = 0; step < 3; step++) {
    increment(values, 16);
    signal(SIGSEGV, jump_back);
    increment(values, 16);
    if (sigsetjmp(after_fault, 1) == 0) *(volatile int *)8 = 1;
    else faults++;
  }
  EXPECT(faults + values[0], 9);
}

static struct {
  volatile int ticks;
  int values[16];
} beside;
static void tick(int signal) { beside.ticks += getppid() > 0; }

CASE(a_timer_that_blocks_all_signals_writes_beside_the_data) {
  struct sigaction action = {.sa_handler = tick, .sa_flags = SA_RESTART};
  sigfillset(&action.sa_mask);
  sigaction(SIGALRM, &action, NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 300}, {0, 300}}, NULL);
  int *values = beside.values, on_stack[4] = {0}, steps = 0;
#pragma omp target data map(values[0:16], on_stack)
  for (; steps < 20; steps++) {
    increment(values, 16), increment(on_stack, 4);
    for (int until = beside.ticks + 2; beside.ticks < until;);
  }
  EXPECT(values[3] + on_stack[3], 40);
}

CASE(the_system_replaces_the_hosts_copy) {
  int *values = sequence(10000, 0), *input = sequence(10000, 7), ends[2];
  EXPECT(pipe(ends), 0);
#pragma omp target data map(values[0:10000])
  {
    increment(values, 10000);
    char on_stack[4];
    EXPECT(write(ends[1], input, 40000), 40000);
    EXPECT(read(ends[0], values, 40000), 40000);
    EXPECT(read(-1, on_stack, 4) == -1 && errno == EBADF, 1);
    EXPECT(values[9000], 9007);
#pragma omp target update to(values[0:10000])
  }
}

static void *write_from(void *bytes) { return (void *)write(STDOUT_FILENO, bytes, 3); }

CASE(threads_and_children_use_the_same_page) {
  struct {
    int values[16];
    char text[4];
  } shared = {{0}, "ok\n"};
  int *values = shared.values, status;
#pragma omp target data map(values[0:16])
  {
    increment(values, 16);
    EXPECT(system("exit 5"), 5 << 8);
    increment(values, 16);
    if (fork() == 0) _exit(write_from(shared.text) != (void *)3);
    EXPECT(wait(&status) > 0 && status == 0, 1);
    increment(values, 16);
    pthread_t thread;
    void *written;
    pthread_create(&thread, NULL, write_from, shared.text);
    pthread_join(thread, &written);
    EXPECT((long)written, 3);
  }
  EXPECT(values[0], 3);
}

CASE(a_kernel_attaches_a_pointer_by_hand) {
  static struct node {
    struct node *next;
  } head, tail;
  head.next = &tail;
#pragma omp target data map(to : tail) map(head)
  {
#pragma omp target
    head.next = &tail;
    EXPECT(head.next == &tail, 1);
  }
}

CASE(the_host_reads_only_what_is_current) {
  int *values = sequence(100000, 0), total = 0;
  long sum = 0;
#pragma omp target data map(values[0:100000], total)
  for (int step = 0; step < 3; step++) {
    increment(values, 50000);
    for (int i = 50000; i < 100000; i++) sum += values[i];
#pragma omp target update from(values[0:1])
    total = values[0];
#pragma omp target update to(total)
#pragma omp target map(total)
    total *= 2;
#pragma omp target update from(total)
    EXPECT(total, 2 * step + 2);
  }
  EXPECT(sum == 3 * 3749975000L, 1);
}
