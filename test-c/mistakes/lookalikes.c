// Correct programs that resemble mistakes. Nothing may be found.
// FLAGS: -g -O0
// NEEDS: checker
#include "cases.h"
#include <sys/wait.h>
#include <unistd.h>

#pragma omp declare target
int scratch_count = 1;
#pragma omp end declare target

struct padded {
  char tag;
  double value;
};

// STDOUT: ^omptarget check: nothing found$
CASE(bit_fields_in_fresh_memory) {
  struct {
    unsigned low : 3, high : 9;
  } fields[4];
#pragma omp target map(from : fields)
  for (int i = 0; i < 4; i++) fields[i].low = i, fields[i].high = 300;
  EXPECT(fields[3].low + fields[3].high, 303);
}

CASE(every_byte_value_beside_padding) {
  struct padded first[256], second[256];
  int sum = 0;
#pragma omp target map(alloc : first) map(from : second) map(sum)
  for (int i = 0; i < 256; i++) {
    first[i].tag = (char)i, first[i].value = i;
    second[i] = first[i];
    sum += (unsigned char)second[i].tag;
  }
  EXPECT(sum, 255 * 128);
}

CASE(the_c_library_reads_round_a_string) {
  char *text = strdup("abc");
  size_t length = 0;
#pragma omp target map(to : text[0:4]) map(from : length)
  length = strlen(text);
  EXPECT(length, 3);
}

CASE(scratch_space_is_not_copied_back) {
  int scratch[16], result = 0;
#pragma omp target enter data map(alloc : scratch, result)
#pragma omp target map(alloc : result)
  result = scratch[3] = 5;
#pragma omp target exit data map(delete : scratch)
#pragma omp target exit data map(from : result)
  EXPECT(result, 5);
}

CASE(a_global_is_written_before_it_is_read) {
  int result = 0;
  scratch_count = 2;
#pragma omp target map(from : result)
  {
    scratch_count = 5;
    result = scratch_count;
  }
  EXPECT(result + scratch_count, 7);
}

// STDOUT: ^one$
// STDOUT: ^two of 3$
// STDOUT: ^three$
CASE(output_stays_in_order) {
  puts("one");
#pragma omp target parallel num_threads(3)
#pragma omp single
  printf("two of %d\n", omp_get_num_threads());
  puts("three");
}

// ENV: OMP_PROC_BIND=true
CASE(kernels_get_every_processor_when_the_host_is_bound) {
  int on_host = 0, on_device = 0;
#pragma omp parallel
#pragma omp single
  on_host = omp_get_num_procs();
#pragma omp target map(from : on_device)
  on_device = omp_get_num_procs();
  EXPECT(on_device, on_host);
}

CASE(the_program_has_no_child_to_wait_for) {
  int is_host = 1;
#pragma omp target map(from : is_host)
  is_host = omp_is_initial_device();
  EXPECT(is_host, 0);
  EXPECT(wait(NULL), -1);
}
