// An optimised program without debugging information still gets its finding.
// FLAGS: -O2
// NEEDS: checker
// EXIT: 3
// STDERR: error: the kernel reads the 4000-byte mapping at offset 0, which nothing has written
// STDOUT: compile with -g to see the variables and the source lines
int main(void) {
  static int counts[1000];
#pragma omp target map(from : counts)
  for (int i = 0; i < 1000; i++) counts[i] += i;
}
