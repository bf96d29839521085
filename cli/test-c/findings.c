/* Each case gives the checker something to report, or keeps it from finishing. */
#include "cases.h"
#include "wrappers.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static double first[8], second[8], third[8], fourth[8], fifth[8];

static void offload(void) {
  int on_host = 1;
#pragma omp target map(from : on_host)
  on_host = omp_is_initial_device();
  EXPECT(on_host, 0);
}

static void read_unwritten(void) {
  int counts[8];
#pragma omp target map(from : counts) // unwritten
  for (int i = 0; i < 8; i++) counts[i]++;
}

CASE(correct) { offload(); }

CASE(no_device) {}

CASE(five_leaks) {
#pragma omp target enter data map(to : first, second, third, fourth, fifth) // five
}

CASE(leaks_through_a_header) {
  keep(first, 8);  // first caller
  keep(second, 8); // second caller
  keep(third, 8);
#pragma omp target exit data map(release : third)
}

CASE(error_and_warning) {
  read_unwritten(); // reads
#pragma omp target enter data map(to : first) // leak
}

CASE(full_disk) {
  offload();
  signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0});
  read_unwritten();
}

CASE(waits) {
  offload();
  puts("ready");
  fflush(stdout);
  pause();
}

static void carry_on(int signal) {}

CASE(catches_sigterm) {
  sigset_t blocked, others;
  sigemptyset(&blocked), sigaddset(&blocked, SIGTERM), sigprocmask(SIG_BLOCK, &blocked, &others);
  signal(SIGTERM, carry_on);
  offload();
  puts("ready");
  fflush(stdout);
  sigsuspend(&others);
}

CASE(is_killed) {
  offload();
  raise(SIGKILL);
}

CASE(worker_leaves_early) {
  if (fork() == 0) offload(), _exit(0);
  wait(NULL);
}
