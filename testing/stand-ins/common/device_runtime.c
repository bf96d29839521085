#define _GNU_SOURCE
#include "device_runtime.h"

#include <dlfcn.h>
#include <string.h>

enum { ENVIRONMENT_BYTES_18 = 48, ENVIRONMENT_BYTES_23 = 40, FALLBACK_GLOBAL = 2 };
static const uint64_t ABSENT = UINT64_MAX;

/* An address in a form that is the same in every run. */
static size_t offset_in_object(uint64_t address) {
  Dl_info object;
  return dladdr((void *)address, &object) ? address - (uintptr_t)object.dli_fbase : address % PAGE;
}

void check_device_environment(const void *value, size_t size, range_check *on_device) {
  struct device_environment found = {0};
  if (value) memcpy(&found, value, size);
  REQUIRE(found.device_number < found.device_count, "a kernel ran before the device environment was written");
  trace("device environment of %zu bytes: debug %u, device %u of %u, shared %u, clock %lu, parallelism %lu\n", size,
        found.debug, found.device_number, found.device_count, found.shared_bytes, found.clock, found.parallelism);
  if (found.call_count) on_device(found.calls, found.call_count * sizeof *found.calls, "the call table");
  for (uint64_t i = 0; i < found.call_count; i++) {
    REQUIRE(i == 0 || found.calls[i - 1][0] <= found.calls[i][0], "the call table is not sorted");
    trace("indirect call: host %#zx, device %#zx\n", offset_in_object(found.calls[i][0]),
          offset_in_object(found.calls[i][1]));
  }
}

bool is_from_clang_23(const struct runtime_launch *launch) { return launch->environment_bytes == ENVIRONMENT_BYTES_23; }

static bool takes_launch_environment(const struct runtime_launch *launch) {
  return is_from_clang_23(launch) || launch->environment_bytes == ENVIRONMENT_BYTES_18;
}

const void *launch_environment(const struct runtime_launch *launch) {
  if (!takes_launch_environment(launch)) return NULL;
  uint64_t argument = launch->arguments[is_from_clang_23(launch) ? launch->count - 1 : 0];
  REQUIRE(argument, "%s got a null launch environment", launch->name);
  return argument == ABSENT ? NULL : (const void *)argument;
}

/* Checks memory that the kernel may write, and fills it with rubbish. */
static void scribble(char *start, size_t size, const char *what, range_check *on_device) {
  if (size) on_device(start, size, what), memset(start, POISON, size);
}

static char *check_clang_23(const struct runtime_launch *launch, size_t buffer_bytes, range_check *on_device) {
  const struct launch_environment_23 *found = launch_environment(launch);
  on_device(found, sizeof *found, "the launch environment");
  REQUIRE(found->teams_done == 0, "the reduction counter is not zero");
  size_t fallback_bytes = found->fallback_kind == FALLBACK_GLOBAL ? (size_t)found->shared_bytes * launch->teams : 0;
  REQUIRE(fallback_bytes || found->shared_bytes == launch->shared_bytes, "the shared size is not the launch's");
  scribble(found->fallback, fallback_bytes, "the fallback", on_device);
  REQUIRE(!fallback_bytes || found->buffer + buffer_bytes <= found->fallback,
          "the fallback overlaps the reduction buffer");
  trace("dynamic shared memory of %u bytes, fallback %u\n", found->shared_bytes, found->fallback_kind);
  return found->buffer;
}

static char *check_clang_18(const struct launch_environment_18 *found, range_check *on_device) {
  on_device(found, sizeof *found, "the launch environment");
  REQUIRE(found->count == 0 && found->rounds == 0, "the reduction counters are not zero");
  return found->buffer;
}

void check_launch_environment(const struct runtime_launch *launch, range_check *on_device) {
  if (!takes_launch_environment(launch)) return;
  struct kernel_environment kernel;
  memcpy(&kernel, launch->environment, sizeof kernel);
  bool is_23 = is_from_clang_23(launch);
  size_t bytes = (size_t)kernel.item_bytes * (is_23 ? launch->teams : kernel.items);
  if (!launch_environment(launch)) {
    REQUIRE(bytes == 0 && !(is_23 && launch->shared_bytes), "%s got no launch environment", launch->name);
    return;
  }
  char *buffer =
      is_23 ? check_clang_23(launch, bytes, on_device) : check_clang_18(launch_environment(launch), on_device);
  scribble(buffer, bytes, "the reduction buffer", on_device);
  trace("reduction buffer of %zu bytes\n", bytes);
}
