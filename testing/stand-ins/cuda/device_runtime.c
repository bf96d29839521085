/* What LLVM's device runtime would read when a kernel starts: it is checked, and written to the trace. */
#define _GNU_SOURCE
#include "stand_in.h"

#include <dlfcn.h>

enum { ENVIRONMENT_BYTES_18 = 48, ENVIRONMENT_BYTES_23 = 40, FALLBACK_GLOBAL = 2 };
static const uint64_t ABSENT = UINT64_MAX;

static void *on_device(const void *start, size_t size, const char *what) {
  struct block *block = block_at(start);
  REQUIRE(block && block->kind == DEVICE && holds(block, start, size),
          "%s does not have %zu bytes of device memory at %p", what, size, start);
  return (void *)start;
}

/* An address in a form that is the same in every run. */
static size_t offset_in_object(uint64_t address) {
  Dl_info object;
  return dladdr((void *)address, &object) ? address - (uintptr_t)object.dli_fbase : 0;
}

static void check_device_environment(CUmodule module) {
  struct global *global = find_global(module, "__omp_rtl_device_environment", "");
  if (!global) global = find_global(module, "omptarget_device_environment", "");
  if (!global || module->has_checked_environment) return;
  module->has_checked_environment = true;
  struct device_environment found = {0};
  if (global->address) memcpy(&found, global->address, global->size);
  REQUIRE(found.device_number < found.device_count, "a kernel ran before the device environment was written");
  trace("device environment of %zu bytes: debug %u, device %u of %u, shared %u, clock %lu, parallelism %lu\n",
        global->size, found.debug, found.device_number, found.device_count, found.shared_bytes, found.clock,
        found.parallelism);
  if (found.call_count) on_device(found.calls, found.call_count * sizeof *found.calls, "the call table");
  for (uint64_t i = 0; i < found.call_count; i++) {
    REQUIRE(i == 0 || found.calls[i - 1][0] <= found.calls[i][0], "the call table is not sorted");
    trace("indirect call: host %#zx, device %#zx\n", offset_in_object(found.calls[i][0]),
          offset_in_object(found.calls[i][1]));
  }
}

static struct global **array_bound(CUmodule module, const char *array, const char *bound) {
  struct global *global = find_global(module, array, bound);
  REQUIRE(global && global->address, "%s%s was not set", array, bound);
  return *(struct global ***)global->address;
}

/* The proxy's loader runs the functions themselves. */
static void check_function_array(CUmodule module, const char *array) {
  struct global **start = array_bound(module, array, "start"), **end = array_bound(module, array, "end");
  on_device(start, (end - start) * sizeof *start, array);
  ptrdiff_t objects = 0;
  for (size_t i = 0; i < module->global_count; i++) {
    objects += starts_with(module->globals[i].name, array) && strstr(module->globals[i].name, "_object_");
  }
  REQUIRE(end - start == objects, "%s has %td functions, not %td", array, end - start, objects);
  long last = 0;
  for (; start < end; start++) {
    REQUIRE(*start >= module->globals && *start < module->globals + module->global_count, "%s holds rubbish", array);
    long priority = atol(strrchr((*start)->name, '_') + 1);
    REQUIRE(priority >= last, "%s is not sorted by priority", array);
    last = priority;
    trace("%s\n", (*start)->name);
  }
}

static const struct global *environment_of(CUfunction kernel) {
  const struct global *global = find_global(kernel->module, kernel->name, "_kernel_environment");
  return global && (global->size == ENVIRONMENT_BYTES_18 || global->size == ENVIRONMENT_BYTES_23) ? global : NULL;
}

bool is_from_clang_23(CUfunction kernel) {
  return environment_of(kernel) && environment_of(kernel)->size == ENVIRONMENT_BYTES_23;
}

static uint64_t hidden_argument(const struct launch *launch) {
  return launch->arguments[is_from_clang_23(launch->kernel) ? launch->count - 1 : 0];
}

const void *reduction_state(const struct launch *launch) {
  CUmodule module = launch->kernel->module;
  if (has_global_like(module, "_openmp_teams_reductions_buffer_")) return module;
  return environment_of(launch->kernel) && hidden_argument(launch) != ABSENT ? (void *)hidden_argument(launch) : NULL;
}

static void check_launch_environment(const struct launch *launch) {
  struct kernel_environment kernel;
  memcpy(&kernel, environment_of(launch->kernel)->initial, sizeof kernel);
  bool is_23 = is_from_clang_23(launch->kernel);
  size_t bytes = (size_t)kernel.item_bytes * (is_23 ? launch->grid[0] : kernel.items);
  void *hidden = (void *)hidden_argument(launch);
  if (hidden_argument(launch) == ABSENT) {
    REQUIRE(bytes == 0 && !(is_23 && launch->shared_bytes), "%s got no launch environment", launch->kernel->name);
    return;
  }
  char *buffer;
  if (is_23) {
    struct launch_environment_23 *found = on_device(hidden, sizeof *found, "the launch environment");
    REQUIRE(found->teams_done == 0, "the reduction counter is not zero");
    size_t fallback_bytes = found->fallback_kind == FALLBACK_GLOBAL ? (size_t)found->shared_bytes * launch->grid[0] : 0;
    REQUIRE(fallback_bytes || found->shared_bytes == launch->shared_bytes, "the shared size is not the launch's");
    if (fallback_bytes) memset(on_device(found->fallback, fallback_bytes, "the fallback"), POISON, fallback_bytes);
    REQUIRE(!fallback_bytes || found->buffer + bytes <= found->fallback, "the fallback overlaps the reduction buffer");
    trace("dynamic shared memory of %u bytes, fallback %u\n", found->shared_bytes, found->fallback_kind);
    buffer = found->buffer;
  } else {
    struct launch_environment_18 *found = on_device(hidden, sizeof *found, "the launch environment");
    REQUIRE(found->count == 0 && found->rounds == 0, "the reduction counters are not zero");
    buffer = found->buffer;
  }
  if (bytes) memset(on_device(buffer, bytes, "the reduction buffer"), POISON, bytes);
  trace("reduction buffer of %zu bytes\n", bytes);
}

void start_device_runtime(const struct launch *launch) {
  CUmodule module = launch->kernel->module;
  if (strcmp(launch->kernel->name, "nvptx$device$init") == 0) {
    REQUIRE(!module->is_constructed, "the constructors ran twice");
    module->is_constructed = true;
    check_function_array(module, "__init_array_");
  } else if (strcmp(launch->kernel->name, "nvptx$device$fini") == 0) {
    module->is_destructed = true;
    check_function_array(module, "__fini_array_");
  } else {
    REQUIRE(module->is_constructed || !has_global_like(module, "__init_array_object_"), "the constructors did not run");
    REQUIRE(!module->is_destructed, "a kernel ran after the destructors");
    check_device_environment(module);
    if (environment_of(launch->kernel)) check_launch_environment(launch);
  }
}
