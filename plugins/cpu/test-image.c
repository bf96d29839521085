/* The image that src/tests.rs loads. Each kernel writes one word through its first argument. */
#include <math.h>
#include <stdarg.h>
#include <stdint.h>

int omp_get_device_num(void);
int omp_is_initial_device_(void);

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

#ifdef LIKE_FLANG
int __kmpc_target_init(void *, void *);
void without_an_environment(uint64_t *out) { *out = __kmpc_target_init(0, 0); }
#endif

#ifdef MISSING_IMPORT
void defined_nowhere(void);
void calls_what_is_missing(void) { defined_nowhere(); }
#endif
