/* Offloads, and prints the files of the offload runtimes and of LLVM that are in the process. */
#include <omp.h>
#include <stdio.h>
#include <string.h>

#pragma omp declare target
int weights[6];
#pragma omp end declare target

int on_host(void) {
  int answer = 1;
#pragma omp target map(from : answer) // kernel
  answer = omp_is_initial_device() + weights[0];
  return answer;
}

int main(void) {
  int status = on_host();
  char line[4096];
  FILE *maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps)) {
    if (strstr(line, "libomptarget") || strstr(line, "libLLVM")) fputs(strchr(line, '/'), stdout);
  }
  return status;
}
