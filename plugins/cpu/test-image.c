/* The image that src/tests.rs loads. Each kernel writes one word through its first argument. */
#include <math.h>
#include <stdarg.h>
#include <stdint.h>

int omp_get_device_num(void);
int omp_is_initial_device_(void);
__attribute__((weak)) int omp_get_thread_num(void);

uint64_t counter;
int opterr = 77;

void count(uint64_t *out) { *out = ++counter; }

void identity(uint64_t *out) { *out = omp_is_initial_device_() ? 0 : omp_get_device_num(); }

void read_a_name_that_libc_has(uint64_t *out) { *out = opterr; }

void hash(uint64_t *out, uint64_t count, ...) {
  va_list values;
  va_start(values, count);
  for (*out = 0; count > 0; count--) *out = *out * 31 + va_arg(values, uint64_t);
  va_end(values);
}

void hash_array(uint64_t **arguments) {
  uint64_t *out = (uint64_t *)*arguments[0];
  *out = 0;
  for (uint64_t i = 0; i < *arguments[1]; i++) *out = *out * 31 + *arguments[2 + i];
}

void stack_misalignment(uint64_t *out) { *out = (uintptr_t)__builtin_frame_address(0) % 16; }

void calls_mathematics(uint64_t *out) { *out = cos(*out); }

void calls_its_own(uint64_t *out) { count(out); }

__attribute__((noinline)) static void ask_libomp(uint64_t *out) { *out = omp_get_thread_num(); }

void calls_libomp(uint64_t *out) { ask_libomp(out); }

void may_call_libomp_through_another(uint64_t *out) {
  if (*out == 12345) calls_libomp(out);
}

__attribute__((visibility("protected"))) void (*pointer)(uint64_t *) = count;

void calls_a_pointer(uint64_t *out) { pointer(out); }

void calls_an_argument(uint64_t *out, void (*function)(uint64_t *)) { function(out); }

#ifdef MISSING_IMPORT
void defined_nowhere(void);
void calls_what_is_missing(void) { defined_nowhere(); }
#endif
