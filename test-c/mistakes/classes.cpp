// Mistakes with C++ members and lambdas.
// FLAGS: -g -O0
// NEEDS: checker
// EXIT: 3
#include "cases.h"

class Field {
  int count = 16;
  int *values = sequence(16, 0);

public:
  void clear_without_mapping_the_values();
  void clear_one_too_many();
};

// STDERR: {here} && the pointer at offset 8 in '.*this
CASE(member_pointer_is_not_mapped) { Field().clear_without_mapping_the_values(); }

void Field::clear_without_mapping_the_values() {
#pragma omp target map(this[0:1]) // HERE
  for (int i = 0; i < count; i++) values[i] = 0;
}

// STDERR: {here} && writes after '.*values\[0:.*count - 1\]'
CASE(member_section_is_too_short) { Field().clear_one_too_many(); }

void Field::clear_one_too_many() {
#pragma omp target map(values[0:count - 1]) map(to : count) // HERE
  for (int i = 0; i < count; i++) values[i] = 0;
}

// STDERR: {here} && host memory && 'body'
CASE(lambda_captures_a_host_pointer) {
  int *values = sequence(16, 0);
  auto body = [=](int i) { values[i] = 0; };
#pragma omp target map(to : body) // HERE
  body(3);
}
