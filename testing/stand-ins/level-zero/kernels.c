/* Kernels. The proxy ignores the geometry and the launch environment, so those are checked and traced here. */
#include "proxy.h"
#include "stand_in.h"

#include <stdlib.h>
#include <string.h>

enum { EVERY_KIND_OF_MEMORY = 0x7 };

struct argument {
  uint64_t value;
  pthread_t setter;
};

struct _ze_kernel_handle_t {
  ze_module_handle_t module;
  const struct entry_point *entry;
  uint32_t threads[3], indirect_access;
  pthread_t threads_setter;
  int launches; /* that are pending */
  struct argument arguments[];
};

struct launch {
  ze_kernel_handle_t kernel;
  uint64_t values[];
};

static void *global(ze_module_handle_t module, const char *name, const char *suffix) {
  for (size_t i = 0; i < module->spirv.variable_count; i++) {
    const char *other = module->spirv.variables[i].name;
    if (!strncmp(other, name, strlen(name)) && !strcmp(other + strlen(name), suffix)) return module->globals[i]->start;
  }
  return NULL;
}

static const struct kernel_environment *environment_of(ze_kernel_handle_t kernel) {
  return global(kernel->module, kernel->entry->name, "_kernel_environment");
}

static ze_result_t create_kernel(ze_module_handle_t module, const ze_kernel_desc_t *description,
                                 ze_kernel_handle_t *out) {
  ENTER(zeKernelCreate);
  alive(MODULE, module);
  REQUIRE_TYPE(description, KERNEL_DESC);
  REQUIRE(module->is_linked, "the module has imports, and was not linked");
  for (size_t i = 0; i < module->spirv.kernel_count; i++) {
    const struct entry_point *entry = &module->spirv.kernels[i];
    if (strcmp(entry->name, description->pKernelName)) continue;
    *out = create(KERNEL, sizeof **out + entry->count * sizeof(struct argument));
    (*out)->module = module;
    (*out)->entry = entry;
    module->kernels++;
    return ZE_RESULT_SUCCESS;
  }
  return ZE_RESULT_ERROR_INVALID_KERNEL_NAME;
}

static ze_result_t destroy_kernel(ze_kernel_handle_t kernel) {
  ENTER(zeKernelDestroy);
  destroy(KERNEL, kernel);
  REQUIRE(is_lost() || !kernel->launches, "a launch of the kernel is pending");
  kernel->module->kernels--;
  return ZE_RESULT_SUCCESS;
}

static ze_result_t get_properties(ze_kernel_handle_t kernel, ze_kernel_properties_t *properties) {
  ENTER(zeKernelGetProperties);
  alive(KERNEL, kernel);
  REQUIRE_TYPE(properties, KERNEL_PROPERTIES);
  properties->numKernelArgs = kernel->entry->count;
  properties->maxSubgroupSize = SUBGROUP;
  properties->maxNumSubgroups = KERNEL_THREADS / SUBGROUP;
  return ZE_RESULT_SUCCESS;
}

static ze_result_t set_indirect_access(ze_kernel_handle_t kernel, ze_kernel_indirect_access_flags_t flags) {
  ENTER(zeKernelSetIndirectAccess);
  alive(KERNEL, kernel);
  kernel->indirect_access = flags;
  return ZE_RESULT_SUCCESS;
}

static ze_result_t set_group_size(ze_kernel_handle_t kernel, uint32_t x, uint32_t y, uint32_t z) {
  ENTER(zeKernelSetGroupSize);
  alive(KERNEL, kernel);
  REQUIRE(x && y && z && (uint64_t)x * y * z <= KERNEL_THREADS, "a team cannot have %u x %u x %u threads", x, y, z);
  memcpy(kernel->threads, (uint32_t[]){x, y, z}, sizeof kernel->threads);
  kernel->threads_setter = pthread_self();
  return ZE_RESULT_SUCCESS;
}

static ze_result_t set_argument(ze_kernel_handle_t kernel, uint32_t index, size_t size, const void *value) {
  ENTER(zeKernelSetArgumentValue);
  alive(KERNEL, kernel);
  REQUIRE(index < kernel->entry->count, "the kernel has no argument %u", index);
  const struct parameter *parameter = &kernel->entry->parameters[index];
  struct argument argument = {.setter = pthread_self()};
  if (parameter->is_local) {
    REQUIRE(!value && size && size <= LOCAL_BYTES, "argument %u takes a size of shared local memory", index);
    argument.value = size;
  } else {
    REQUIRE(size == parameter->size, "argument %u has %zu bytes, not %zu", index, parameter->size, size);
    if (value) memcpy(&argument.value, value, size);
    if (value && parameter->is_pointer && has_quirk("old") && !block_at((void *)argument.value))
      return ZE_RESULT_ERROR_INVALID_ARGUMENT;
  }
  kernel->arguments[index] = argument;
  return ZE_RESULT_SUCCESS;
}

struct launch *prepare_launch(ze_kernel_handle_t kernel, ze_device_handle_t device, const ze_group_count_t *teams) {
  alive(KERNEL, kernel);
  const struct entry_point *entry = kernel->entry;
  const struct kernel_environment *environment = environment_of(kernel);
  const uint32_t *threads = kernel->threads;
  REQUIRE(kernel->module->device == device, "the kernel is another device's");
  REQUIRE(kernel->indirect_access == EVERY_KIND_OF_MEMORY, "memory behind mapped pointers would not be resident");
  REQUIRE(teams->groupCountX && teams->groupCountY && teams->groupCountZ, "the launch has no teams");
  REQUIRE(kernel->threads_setter == pthread_self(), "this thread did not set the group size");
  REQUIRE(!environment || environment->max_threads <= 0 || threads[0] <= (uint32_t)environment->max_threads,
          "the kernel was compiled for at most %d threads", environment->max_threads);
  trace("launch %s teams %u,%u,%u threads %u,%u,%u\n", entry->name, teams->groupCountX, teams->groupCountY,
        teams->groupCountZ, threads[0], threads[1], threads[2]);
  struct launch *launch = malloc(sizeof *launch + entry->count * sizeof *launch->values);
  launch->kernel = kernel;
  for (uint32_t i = 0; i < entry->count; i++) {
    REQUIRE(kernel->arguments[i].setter == pthread_self(), "this thread did not set argument %u", i);
    launch->values[i] = kernel->arguments[i].value;
    if (entry->parameters[i].is_local) trace("local memory %lu\n", launch->values[i]);
  }
  kernel->launches++;
  return launch;
}

static void check_reduction(const struct launch *launch) {
  const struct kernel_environment *environment = environment_of(launch->kernel);
  size_t bytes = environment ? (size_t)environment->item_bytes * environment->items : 0;
  if (!bytes) return;
  ze_device_handle_t device = launch->kernel->module->device;
  const struct launch_environment_18 *hidden = (const void *)launch->values[0];
  REQUIRE(reached_block(device, hidden, sizeof *hidden), "a reduction has no launch environment");
  REQUIRE(!hidden->count && !hidden->rounds, "a reduction's counters are not 0");
  REQUIRE(reached_block(device, hidden->buffer, bytes), "a reduction has no buffer");
  memset(hidden->buffer, POISON, bytes);
  trace("reduction %zu\n", bytes);
}

/* What the device runtime would find. */
static void trace_runtime_state(ze_module_handle_t module) {
  const struct device_environment *environment = global(module, "__omp_rtl_device_environment", "");
  uint64_t *const *start = global(module, "__init_array_start", "");
  uint64_t *const *end = global(module, "__init_array_end", "");
  if (environment) trace("device %u of %u\n", environment->device_number, environment->device_count);
  if (start && end) trace("constructors %td\n", *end - *start);
}

void run_launch(struct launch *launch) {
  ze_kernel_handle_t kernel = launch->kernel;
  struct proxy *proxy = kernel->module->proxy;
  check_reduction(launch);
  trace_runtime_state(kernel->module);
  if (proxy) {
    void *twin = proxy_symbol(proxy, kernel->entry->name, NULL);
    REQUIRE(twin, "the proxy lacks %s", kernel->entry->name);
    if (getenv("ZE_STAND_IN_PROXY_IS_FROM_CLANG_23"))
      proxy_call_with_array(twin, launch->values, kernel->entry->count);
    else
      proxy_call(twin, launch->values, kernel->entry->count);
  }
  kernel->launches--;
  free(launch);
}

ze_result_t zeGetKernelProcAddrTable(ze_api_version_t, ze_kernel_dditable_t *table) {
  table->pfnCreate = create_kernel;
  table->pfnDestroy = destroy_kernel;
  table->pfnGetProperties = get_properties;
  table->pfnSetIndirectAccess = set_indirect_access;
  table->pfnSetGroupSize = set_group_size;
  table->pfnSetArgumentValue = set_argument;
  return ZE_RESULT_SUCCESS;
}
