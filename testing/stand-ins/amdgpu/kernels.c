/* A program's kernels. Each dispatch is checked and traced, and then its x86_64 twin or the executor runs it. */
#define _GNU_SOURCE
#include "stand_in.h"

#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

#define INIT_KERNEL "amdgcn.device.init"
#define FINI_KERNEL "amdgcn.device.fini"

/* What a wave that traps leaves in its queue's signal. */
static const int64_t TRAPPED = 0x80000000;

/* The kernel that is being checked or run. */
static const struct dispatch *current;

static void require_on_device(const void *start, size_t size, const char *what) {
  REQUIRE(is_vram((uintptr_t)start), "%s is not in the GPU's memory", what);
  reach(current->queue->gpu, (uintptr_t)start, size, what);
}

static uint64_t value_of(const struct dispatch *dispatch, const struct parameter *parameter) {
  uint64_t value = 0;
  memcpy(&value, dispatch->arguments + parameter->offset, parameter->size < 8 ? parameter->size : 8);
  return value;
}

static uint32_t threads(const struct dispatch *dispatch, int axis) {
  return (&dispatch->packet.workgroup_size_x)[axis];
}

static uint32_t teams(const struct dispatch *dispatch, int axis) {
  return (&dispatch->packet.grid_size_x)[axis] / threads(dispatch, axis);
}

/* `arguments` receives the explicit ones. */
static struct runtime_launch as_the_runtime_sees(const struct dispatch *dispatch, uint64_t *arguments) {
  const struct kernel *kernel = dispatch->kernel;
  const struct global *environment = find_global(kernel->image, kernel->name, "_kernel_environment");
  for (size_t i = 0; i < kernel->explicit_count; i++) arguments[i] = value_of(dispatch, &kernel->parameters[i]);
  return (struct runtime_launch){
      .name = kernel->name,
      .environment = environment ? environment->address : NULL,
      .environment_bytes = environment ? environment->size : 0,
      .arguments = arguments,
      .count = kernel->explicit_count,
      .teams = teams(dispatch, 0),
      .shared_bytes = dispatch->packet.group_segment_size - kernel->shared_bytes,
  };
}

/* ---- Checks ---- */

static void check_packet(const struct dispatch *dispatch) {
  const hsa_kernel_dispatch_packet_t *packet = &dispatch->packet;
  const struct kernel *kernel = dispatch->kernel;
  REQUIRE(kernel->image->gpu == dispatch->queue->gpu, "%s is loaded on another GPU", kernel->name);
  REQUIRE((packet->header >> HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE & 3) == HSA_FENCE_SCOPE_SYSTEM &&
              (packet->header >> HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE & 3) == HSA_FENCE_SCOPE_SYSTEM,
          "the packet of %s lacks a fence", kernel->name);
  REQUIRE(packet->setup >= 1 && packet->setup <= 3, "the packet has %d dimensions", packet->setup);
  uint64_t team = 1;
  for (int axis = 0; axis < 3; axis++) {
    uint32_t grid = (&packet->grid_size_x)[axis];
    REQUIRE(threads(dispatch, axis) && grid && grid % threads(dispatch, axis) == 0, "the grid is not of whole teams");
    REQUIRE(axis < packet->setup || grid == 1, "the grid has more dimensions than the packet says");
    team *= threads(dispatch, axis);
  }
  REQUIRE(team <= kernel->max_threads, "%s allows %u threads in a team, not %lu", kernel->name, kernel->max_threads,
          team);
  REQUIRE(packet->group_segment_size >= kernel->shared_bytes && packet->group_segment_size <= SHARED_BYTES,
          "%s cannot have %u bytes of shared memory", kernel->name, packet->group_segment_size);
  REQUIRE(packet->private_segment_size >= kernel->stack_bytes + kernel->has_dynamic_stack,
          "%s needs more than %u bytes of stack", kernel->name, packet->private_segment_size);
  REQUIRE((uintptr_t)packet->kernarg_address % 16 == 0, "the arguments are not aligned");
}

static void check_hidden_argument(const struct dispatch *dispatch, const struct parameter *parameter) {
  int axis = strrchr(parameter->kind, '_')[1] - 'x';
  uint64_t value = value_of(dispatch, parameter), due = 0;
  if (starts_with(parameter->kind, "hidden_block_count_")) due = teams(dispatch, axis);
  if (starts_with(parameter->kind, "hidden_group_size_")) due = threads(dispatch, axis);
  if (!strcmp(parameter->kind, "hidden_dynamic_lds_size")) return;
  if (!strcmp(parameter->kind, "hidden_grid_dims") && value >= 1 && value <= dispatch->packet.setup) return;
  REQUIRE(value == due && strcmp(parameter->kind, "hidden_grid_dims"), "%s is %#lx", parameter->kind, value);
}

static bool has_one_reduction_buffer(const struct image *image) {
  return find_global(image, "_openmp_teams_reductions_buffer_$_", "ptr");
}

void start_kernel(struct dispatch *dispatch, const struct dispatch *others) {
  const struct kernel *kernel = dispatch->kernel;
  uint64_t address = (uintptr_t)dispatch->packet.kernarg_address, size = kernel->argument_bytes;
  check_packet(dispatch);
  dispatch->arguments = zeroed(size);
  if (size) memcpy(dispatch->arguments, reach(dispatch->queue->gpu, address, size, "a kernel's arguments"), size);
  for (size_t i = kernel->explicit_count; i < kernel->parameter_count; i++) {
    check_hidden_argument(dispatch, &kernel->parameters[i]);
  }
  uint64_t arguments[kernel->explicit_count + 1];
  struct runtime_launch launch = as_the_runtime_sees(dispatch, arguments);
  dispatch->exclusive = has_one_reduction_buffer(kernel->image) ? kernel->image : launch_environment(&launch);
  for (; others; others = others->next) {
    if (!others->kernel) continue;
    uint64_t other = (uintptr_t)others->packet.kernarg_address;
    REQUIRE(other + others->kernel->argument_bytes <= address || address + size <= other,
            "two running kernels have their arguments in one place");
    REQUIRE(!dispatch->exclusive || dispatch->exclusive != others->exclusive,
            "two running kernels share a reduction buffer");
  }
}

static void trace_dispatch(const struct dispatch *dispatch, const struct runtime_launch *launch) {
  const struct kernel *kernel = dispatch->kernel;
  trace("launch %s: grid %u,%u,%u, block %u,%u,%u, shared %u, arguments", kernel->name, teams(dispatch, 0),
        teams(dispatch, 1), teams(dispatch, 2), threads(dispatch, 0), threads(dispatch, 1), threads(dispatch, 2),
        launch->shared_bytes);
  for (size_t i = 0; i < launch->count; i++) {
    if (is_allocated(launch->arguments[i])) {
      reach(dispatch->queue->gpu, launch->arguments[i], 1, "an argument");
      trace(" device");
    } else {
      trace(" %#lx", launch->arguments[i]);
    }
  }
  trace("\nhidden:");
  for (size_t i = launch->count; i < kernel->parameter_count; i++) {
    const struct parameter *at = &kernel->parameters[i];
    if (value_of(dispatch, at)) trace(" %s %lu", at->kind + strlen("hidden_"), value_of(dispatch, at));
  }
  trace("\n");
  uint32_t added_stack = dispatch->packet.private_segment_size - kernel->stack_bytes;
  if (kernel->has_dynamic_stack) trace("dynamic stack %u\n", added_stack);
}

static void start_device_runtime(const struct kernel *kernel, const struct runtime_launch *launch) {
  struct image *image = kernel->image;
  REQUIRE(!image->is_destructed, "a kernel ran after the destructors");
  if (!strcmp(kernel->name, INIT_KERNEL)) {
    REQUIRE(!image->is_constructed, "the constructors ran twice");
    image->is_constructed = true;
    return;
  }
  REQUIRE(image->is_constructed || !kernel_named(image, INIT_KERNEL), "the constructors did not run");
  image->is_destructed = !strcmp(kernel->name, FINI_KERNEL);
  const struct global *environment = find_global(image, "__omp_rtl_device_environment", "");
  const struct global *heap = find_global(image, "__omp_rtl_device_memory_pool", "");
  if (!image->has_checked_environment) {
    if (environment) check_device_environment(environment->address, environment->size, require_on_device);
    if (heap && setting("HEAP", 1)) require_on_device(*(void **)heap->address, 1, "the heap");
  }
  image->has_checked_environment = true;
  check_launch_environment(launch, require_on_device);
}

/* ---- Faults. After one, the GPU does nothing more. ---- */

static const int FAULTS[] = {SIGSEGV, SIGILL};
static struct sigaction programs_actions[NSIG];

static _Noreturn void stop(bool is_trap, uint64_t address) {
  if (is_trap) add_to_signal(hsa_queue_of(current->queue)->queue_inactive_signal, TRAPPED);
  if (!is_trap) report_memory_fault(current->queue->gpu, address);
  for (;;) pause();
}

static void on_fault(int number, siginfo_t *info, void *context) {
  (void)context;
  if (!is_host_thread()) stop(number == SIGILL, (uintptr_t)info->si_addr);
  /* The instruction then faults again, under the program's own handler. */
  sigaction(number, &programs_actions[number], NULL);
}

static void catch_faults(bool is_on) {
  struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
  for (size_t i = 0; i < sizeof FAULTS / sizeof *FAULTS; i++) {
    struct sigaction *programs = &programs_actions[FAULTS[i]], found;
    sigaction(FAULTS[i], is_on ? &action : programs, is_on ? programs : &found);
    /* The program has set a handler meanwhile. */
    if (!is_on && found.sa_sigaction != on_fault) sigaction(FAULTS[i], &found, NULL);
  }
}

/* It gives 0, or anything else for a trap. */
typedef int executor(const hsa_kernel_dispatch_packet_t *packet, const amd_queue_t *queue);

static executor *find_executor(void) {
  const char *path = text_setting("EXECUTOR");
  void *library = path ? dlopen(path, RTLD_NOW | RTLD_GLOBAL) : NULL;
  void *execute = library ? dlsym(library, "execute") : NULL;
  REQUIRE(execute || !path, "the executor: %s", dlerror());
  return (executor *)execute;
}

void run_kernel(const struct dispatch *dispatch) {
  const struct kernel *kernel = dispatch->kernel;
  uint64_t arguments[kernel->explicit_count + 1];
  struct runtime_launch launch = as_the_runtime_sees(dispatch, arguments);
  current = dispatch;
  REQUIRE(kernel_at(kernel->object) == kernel, "%s was unloaded while it ran", kernel->name);
  trace_dispatch(dispatch, &launch);
  start_device_runtime(kernel, &launch);
  unsigned fault_address = count_and_inject("kernel");
  /* A kernel may call the host, and that the driver. */
  unlock();
  if (fault_address) stop(false, fault_address);
  if (setting("KERNEL_MS", 0)) usleep(1000 * setting("KERNEL_MS", 0));
  executor *execute = find_executor();
  catch_faults(true);
  if (!execute) run_twin(kernel->image, &launch);
  if (execute && execute(&dispatch->packet, hsa_queue_of(dispatch->queue))) stop(true, 0);
  catch_faults(false);
  lock();
  REQUIRE(!memcmp(dispatch->arguments, dispatch->packet.kernarg_address, kernel->argument_bytes),
          "the arguments of %s changed while it ran", kernel->name);
}
