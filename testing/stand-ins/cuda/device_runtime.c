/* What LLVM's device runtime would read when a kernel starts: it is checked, and written to the trace. */
#include "stand_in.h"

static void on_device(const void *start, size_t size, const char *what) {
  struct block *block = block_at(start);
  REQUIRE(block && block->kind == DEVICE && holds(block, start, size),
          "%s does not have %zu bytes of device memory at %p", what, size, start);
}

static void check_device_environment_once(CUmodule module) {
  struct global *global = find_global(module, "__omp_rtl_device_environment", "");
  if (!global) global = find_global(module, "omptarget_device_environment", "");
  if (global && !module->has_checked_environment) check_device_environment(global->address, global->size, on_device);
  module->has_checked_environment = true;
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

struct runtime_launch as_the_runtime_sees(const struct launch *launch) {
  const struct global *environment = find_global(launch->kernel->module, launch->kernel->name, "_kernel_environment");
  return (struct runtime_launch){
      .name = launch->kernel->name,
      .environment = environment ? environment->initial : NULL,
      .environment_bytes = environment ? environment->size : 0,
      .arguments = launch->arguments,
      .count = launch->count,
      .teams = launch->grid[0],
      .shared_bytes = launch->shared_bytes,
  };
}

const void *reduction_state(const struct launch *launch) {
  CUmodule module = launch->kernel->module;
  struct runtime_launch seen = as_the_runtime_sees(launch);
  return has_global_like(module, "_openmp_teams_reductions_buffer_") ? module : launch_environment(&seen);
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
    check_device_environment_once(module);
    struct runtime_launch seen = as_the_runtime_sees(launch);
    check_launch_environment(&seen, on_device);
  }
}
