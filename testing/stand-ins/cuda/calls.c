/* What every call goes through: the driver's life cycle, counting, and injected failures. */
#include "stand_in.h"

#include <unistd.h>

const char SETTING_PREFIX[] = "CUDA_STAND_IN_";
CUresult sticky;
bool is_kernel_running;
static pid_t started_by;
static bool is_shut_down;

void leave(const CUresult *unused) {
  (void)unused;
  unlock();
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

__attribute__((destructor)) static void shut_down(void) {
  if (started_by == getpid() && !is_shut_down) {
    lock();
    current_call = "exit";
    REQUIRE(sticky || !abandoned_kernels(), "%zu kernels were never waited for", abandoned_kernels());
    unlock();
  }
  is_shut_down = true;
}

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
