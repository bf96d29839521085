/* Several cases in one program, which saves compiling. Each CASE(name) { ... } runs in a process of its own. */
#ifndef CASES_H
#define CASES_H

#include "check.h"

struct test_case {
  const char *name;
  void (*run)(void);
  struct test_case *next;
};

static struct test_case *test_cases;

// Outside an inline function, old releases give a lambda different names on the host and on the device.
#ifdef __cplusplus
#define CASE_LINKAGE inline
#else
#define CASE_LINKAGE static
#endif

#define CASE(name)                                                 \
  CASE_LINKAGE void name(void);                                    \
  __attribute__((constructor)) static void register_##name(void) { \
    static struct test_case entry = {#name, name, NULL};           \
    entry.next = test_cases;                                       \
    test_cases = &entry;                                           \
  }                                                                \
  CASE_LINKAGE void name(void)

int main(int argc, char **argv) {
  enum { NOT_COMPILED = 77 };
  for (struct test_case *entry = test_cases; entry; entry = entry->next) {
    if (argc < 2) {
      puts(entry->name);
    } else if (strcmp(entry->name, argv[1]) == 0) {
      entry->run();
      return failures != 0;
    }
  }
  return NOT_COMPILED;
}

#endif
