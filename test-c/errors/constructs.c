// A construct that cannot be carried out prints one message with the cause, the variable and the line, and aborts.
// FLAGS: -g
// NEEDS: mistake
// EXIT: abort
#include "cases.h"

// STDERR: ^omptarget message: && \bforces\b && {here} && device mapping required by 'present' map type modifier does not exist for host address 0x[0-9a-f]+ \(384 bytes\)
// STDERR: ^omptarget fatal error 1: failure of target construct while offloading is mandatory$
CASE(present_on_target) {
  double forces[48] = {0};
#pragma omp target map(present, tofrom : forces) // HERE
  forces[0] = 4;
}
