/* Launches. A kernel's x86_64 twin runs once for each. */
#include "proxy.h"
#include "stand_in.h"

static void run_body(const struct launch *launch) {
  struct runtime_launch seen = as_the_runtime_sees(launch);
  is_kernel_running = true;
  unlock();
  (is_from_clang_23(&seen) ? proxy_call_with_array : proxy_call)(launch->kernel->body, seen.arguments, seen.count);
  lock();
  is_kernel_running = false;
}

static void trace_launch(const struct launch *launch) {
  const unsigned *grid = launch->grid, *block = launch->block;
  trace("launch %s: grid %u,%u,%u, block %u,%u,%u, shared %u, arguments", launch->kernel->name, grid[0], grid[1],
        grid[2], block[0], block[1], block[2], launch->shared_bytes);
  for (size_t i = 0; i < launch->count; i++) {
    if (block_at((void *)launch->arguments[i])) {
      trace(" device");
    } else {
      trace(" %#lx", launch->arguments[i]);
    }
  }
  trace("\n");
}

static void run_launch(struct work *work) {
  const struct launch *launch = (struct launch *)work;
  trace_launch(launch);
  start_device_runtime(launch);
  sticky = count_and_inject("kernel");
  if (!sticky && launch->kernel->body) run_body(launch);
}

static void take_arguments(struct launch *launch, void **parameters, void **extra) {
  CUfunction kernel = launch->kernel;
  const void *buffer = NULL;
  size_t size = 0;
  REQUIRE(!parameters || !extra, "the arguments were given twice");
  for (; extra && extra[0]; extra += 2) {
    if (extra[0] == (void *)CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT) buffer = extra[1];
    if (extra[0] == (void *)CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT) size = *(size_t *)extra[1];
  }
  REQUIRE(parameters || size == kernel->parameter_bytes, "%s takes %zu bytes of arguments, not %zu", kernel->name,
          kernel->parameter_bytes, size);
  if (buffer) memcpy(launch->arguments, buffer, size);
  for (size_t i = 0; parameters && i < launch->count; i++) launch->arguments[i] = *(const uint64_t *)parameters[i];
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **parameters,
                        void **extra) {
  ENTER(NEEDS_CONTEXT);
  check_module(function->module);
  uint64_t threads = (uint64_t)block_x * block_y * block_z;
  REQUIRE(threads > 0 && threads <= (uint64_t)function->max_threads, "%s allows %d threads in a block, not %lu",
          function->name, function->max_threads, threads);
  REQUIRE(grid_x - 1 < INT32_MAX && grid_y - 1 < UINT16_MAX && grid_z - 1 < UINT16_MAX, "the grid is out of range");
  REQUIRE(shared_bytes <= (unsigned)function->dynamic_shared_limit,
          "%s allows %d bytes of dynamic shared memory, not %u", function->name, function->dynamic_shared_limit,
          shared_bytes);
  size_t argument_bytes = round_up(function->parameter_bytes, sizeof(uint64_t));
  struct launch *launch = zeroed(sizeof *launch + argument_bytes);
  *launch = (struct launch){
      .work = {.run = run_launch, .module = function->module},
      .kernel = function,
      .grid = {grid_x, grid_y, grid_z},
      .block = {block_x, block_y, block_z},
      .shared_bytes = shared_bytes,
      .count = argument_bytes / sizeof(uint64_t),
  };
  take_arguments(launch, parameters, extra);
  launch->work.exclusive = reduction_state(launch);
  current->has_launched = true;
  enqueue(stream, &launch->work);
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, unsigned attribute, CUfunction function) {
  ENTER(NEEDS_CONTEXT);
  check_module(function->module);
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = function->max_threads; break;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: *value = function->static_shared_bytes; break;
    default: violation("function attribute %u is not imitated", attribute);
  }
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, unsigned attribute, int value) {
  ENTER(NEEDS_CONTEXT);
  check_module(function->module);
  REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, "attribute %u is read-only", attribute);
  if (value < 0 || value > MAX_SHARED_BYTES - function->static_shared_bytes) return CUDA_ERROR_INVALID_VALUE;
  function->dynamic_shared_limit = value;
  return CUDA_SUCCESS;
}

/* Each parameter is taken for a word, but the last ends where the kernel's do. */
CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t *offset, size_t *size) {
  ENTER(NEEDS_CONTEXT);
  *offset = index * sizeof(uint64_t);
  if (*offset >= function->parameter_bytes) return CUDA_ERROR_INVALID_VALUE;
  size_t rest = function->parameter_bytes - *offset;
  *size = rest < sizeof(uint64_t) ? rest : sizeof(uint64_t);
  return CUDA_SUCCESS;
}
