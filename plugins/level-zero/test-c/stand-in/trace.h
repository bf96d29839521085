/* Reads what the stand-in driver has traced so far. */
#ifndef TRACE_H
#define TRACE_H

#include "cases.h"
#include <fnmatch.h>

static long trace_start;

/* How many lines since the last `forget` match a shell pattern. */
static inline int traced(const char *pattern) {
  FILE *file = fopen(getenv("ZE_STAND_IN_TRACE"), "r");
  fseek(file, trace_start, SEEK_SET);
  int count = 0;
  for (char line[1024]; fscanf(file, "%1023[^\n]\n", line) == 1;)
    count += fnmatch(pattern, line, 0) == 0;
  fclose(file);
  return count;
}

static inline void forget(void) {
  FILE *file = fopen(getenv("ZE_STAND_IN_TRACE"), "r");
  fseek(file, 0, SEEK_END);
  trace_start = ftell(file);
  fclose(file);
}

#endif
