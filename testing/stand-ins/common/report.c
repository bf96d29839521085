/* The lock that every call takes, and what a call reports: a violation, or a line of the trace. */
#include "common.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { VIOLATION_STATUS = 99 };

__thread const char *current_call = "no call";
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void lock(void) { pthread_mutex_lock(&mutex); }
void unlock(void) { pthread_mutex_unlock(&mutex); }

void violation(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  dprintf(STDERR_FILENO, "stand-in driver: in %s: ", current_call);
  vdprintf(STDERR_FILENO, format, arguments);
  dprintf(STDERR_FILENO, "\n");
  _exit(VIOLATION_STATUS);
}

void trace(const char *format, ...) {
  static int file;
  if (!file) {
    const char *path = text_setting("TRACE");
    file = path ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644) : -1;
    REQUIRE(!path || file >= 0, "cannot open %s", path);
  }
  if (file < 0) return;
  va_list arguments;
  va_start(arguments, format);
  vdprintf(file, format, arguments);
  va_end(arguments);
}

void *zeroed(size_t size) {
  void *memory = calloc(1, size + 1);
  REQUIRE(memory, "the host is out of memory");
  return memory;
}
