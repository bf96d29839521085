// Clang 22 leaves no way to run a global object's constructor on the device, so the image is refused.
// EXIT: abort
// STDERR: global objects with constructors
// STDERR: {fatal}

#pragma omp begin declare target
volatile int seed = 4;
int derived = seed * 2;
#pragma omp end declare target

int main() {
  int seen = 0;
#pragma omp target map(from : seen)
  seen = derived;
  return seen != 8;
}
