/* What every call goes through: the driver's life cycle, counting, and injected failures. */
#include "stand_in.h"

#include <unistd.h>

enum { MAX_EVENTS = 128 };

const char TRACE_VARIABLE[] = "CUDA_STAND_IN_TRACE";
CUresult sticky;
bool is_kernel_running;
static pid_t started_by;
static bool is_shut_down;
static struct {
  const char *name;
  long count;
} events[MAX_EVENTS];

void leave(const CUresult *unused) {
  (void)unused;
  unlock();
}

long setting(const char *name, long otherwise) {
  char variable[64];
  snprintf(variable, sizeof variable, "CUDA_STAND_IN_%s", name);
  const char *text = getenv(variable);
  return text ? atol(text) : otherwise;
}

void *zeroed(size_t size) {
  void *memory = calloc(1, size + 1);
  REQUIRE(memory, "the host is out of memory");
  return memory;
}

bool starts_with(const char *text, const char *prefix) { return strncmp(text, prefix, strlen(prefix)) == 0; }

/* CUDA_STAND_IN_FAIL is "PREFIX:STATUS" or "PREFIX:STATUS:N": each event of that name fails, or only the Nth. */
CUresult count_and_inject(const char *event) {
  int index = 0;
  while (events[index].name && strcmp(events[index].name, event) != 0) index++;
  events[index].name = event;
  events[index].count++;

  const char *failure = getenv("CUDA_STAND_IN_FAIL");
  char prefix[64];
  unsigned status;
  long occurrence = 0;
  if (!failure) return CUDA_SUCCESS;
  REQUIRE(sscanf(failure, "%63[^:]:%u:%ld", prefix, &status, &occurrence) >= 2, "CUDA_STAND_IN_FAIL is malformed");
  return starts_with(event, prefix) && (!occurrence || occurrence == events[index].count) ? status : CUDA_SUCCESS;
}

/* For tests: how many events there have been whose names begin with `prefix`. */
EXPORTED long cuda_stand_in_count(const char *prefix) {
  long count = 0;
  lock();
  for (int i = 0; events[i].name; i++) {
    if (starts_with(events[i].name, prefix)) count += events[i].count;
  }
  unlock();
  return count;
}

CUresult enter(const char *function, enum needs needs) {
  current_call = function;
  REQUIRE(!started_by || started_by == getpid(), "a forked child uses its parent's driver");
  lock();
  while (is_kernel_running && !starts_with(function, "cuCtxSetCurrent") && !starts_with(function, "cuMemAlloc_") &&
         !starts_with(function, "cuMemGetInfo")) {
    unlock();
    usleep(100);
    lock();
  }
  CUresult injected = count_and_inject(function);
  if (is_shut_down) return CUDA_ERROR_DEINITIALIZED;
  REQUIRE(needs == NEEDS_NOTHING || started_by, "cuInit has not been called");
  if (needs == NEEDS_CONTEXT) {
    REQUIRE(current, "no context is current");
    if (sticky) return sticky;
  }
  return injected;
}

__attribute__((destructor)) static void shut_down(void) { is_shut_down = true; }

CUresult cuInit(unsigned flags) {
  ENTER(NEEDS_NOTHING);
  REQUIRE(flags == 0, "cuInit takes no flags");
  if (device_count() == 0) return CUDA_ERROR_NO_DEVICE;
  if (!started_by && setting("EXIT_HANDLER", 0)) atexit(shut_down);
  started_by = getpid();
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
  ENTER(NEEDS_NOTHING);
  *version = 13000;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult status, const char **name) {
#define NAME_OF(enumerator, value) status == value ? #enumerator:
  *name = CUDA_STATUSES(NAME_OF) NULL;
  return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult status, const char **description) {
  (void)status;
  *description = "from the stand-in driver";
  return CUDA_SUCCESS;
}
