/* What a test tells a stand-in through the environment, and the counts that it reads back. */
#include "common.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_EVENTS = 128 };

static struct {
  const char *name;
  long count;
} events[MAX_EVENTS];

const char *text_setting(const char *name) {
  char variable[64];
  snprintf(variable, sizeof variable, "%s%s", SETTING_PREFIX, name);
  return getenv(variable);
}

long setting(const char *name, long otherwise) { return text_setting(name) ? atol(text_setting(name)) : otherwise; }

bool starts_with(const char *text, const char *prefix) { return strncmp(text, prefix, strlen(prefix)) == 0; }

bool is_joined(const char *text, const char *first, const char *second) {
  return starts_with(text, first) && strcmp(text + strlen(first), second) == 0;
}

/* FAIL is "PREFIX:STATUS" or "PREFIX:STATUS:N": each event of that name fails, or only the Nth. */
unsigned count_and_inject(const char *event) {
  int index = 0;
  while (events[index].name && strcmp(events[index].name, event) != 0) index++;
  events[index].name = event;
  events[index].count++;

  const char *failure = text_setting("FAIL");
  char prefix[64];
  int status;
  long occurrence = 0;
  if (!failure) return 0;
  REQUIRE(sscanf(failure, "%63[^:]:%i:%ld", prefix, &status, &occurrence) >= 2, "FAIL is malformed");
  return starts_with(event, prefix) && (!occurrence || occurrence == events[index].count) ? status : 0;
}

/* For tests: how many events there have been whose names begin with `prefix`. */
EXPORTED long stand_in_count(const char *prefix) {
  long count = 0;
  lock();
  for (int i = 0; events[i].name; i++) {
    if (starts_with(events[i].name, prefix)) count += events[i].count;
  }
  unlock();
  return count;
}
