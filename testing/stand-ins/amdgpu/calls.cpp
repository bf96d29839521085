// ROCr also loads the stand-in as a tool (HSA_TOOLS_LIB), and lets it wrap the calls that a program makes. So it can
// count them and make them fail, which ROCr's own caches would hide from a driver.
#define AMD_INTERNAL_BUILD // else the header looks for its neighbours in a folder that is not installed
#include <hsa/hsa_api_trace.h>

extern "C" {
#include "stand_in.h"
}

static thread_local bool has_called;

bool is_host_thread(void) { return has_called; }

static unsigned enter(const char *name) {
  current_call = name;
  has_called = true;
  require_same_process();
  lock();
  unsigned injected = count_and_inject(name);
  unlock();
  return injected;
}

struct Waiting : waiter {
  explicit Waiting(hsa_signal_t awaited = {}) : waiter{nullptr, awaited} { begin_wait(this); }
  ~Waiting() { end_wait(this); }
};

// Each `Line` gives the wrapper statics of its own. `Waits` says that ROCr itself waits for the GPU in this function.
template <int Line, bool Waits, class Result, class... Arguments>
static void wrap(Result (*&slot)(Arguments...), const char *function) {
  static auto real = slot;
  static auto name = function;
  slot = [](Arguments... arguments) {
    if (unsigned injected = enter(name)) return Result(injected);
    return Waits ? (Waiting(), real(arguments...)) : real(arguments...);
  };
}

// ROCr's own functions.
static CoreApiTable core;
static AmdExtTable extensions;

// While it lives, this thread may touch the GPUs' memory.
struct Exposure {
  Exposure() { lock(), expose_vram(true), unlock(); }
  ~Exposure() { lock(), expose_vram(false), unlock(); }
};

static hsa_status_t allocate_poisoned(hsa_amd_memory_pool_t pool, size_t size, uint32_t flags, void **block) {
  hsa_status_t status = extensions.hsa_amd_memory_pool_allocate_fn(pool, size, flags, block);
  if (status == HSA_STATUS_SUCCESS) Exposure(), poison(*block, size);
  return status;
}

static hsa_status_t notice_by_symbol(hsa_executable_t, hsa_executable_symbol_t symbol, void *) {
  uint64_t address = 0;
  // It is a kernel's descriptor too.
  core.hsa_executable_symbol_get_info_fn(symbol, HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS, &address);
  lock();
  bool is_in_image = is_vram(address);
  if (is_in_image) notice_image(address);
  unlock();
  return is_in_image ? HSA_STATUS_INFO_BREAK : HSA_STATUS_SUCCESS;
}

// From release 6.4 on, the CPU writes a small code object to the GPU's memory.
static hsa_status_t freeze_and_notice(hsa_executable_t executable, const char *options) {
  Exposure exposure;
  hsa_status_t status = core.hsa_executable_freeze_fn(executable, options);
  if (status == HSA_STATUS_SUCCESS) core.hsa_executable_iterate_symbols_fn(executable, notice_by_symbol, nullptr);
  return status;
}

// A wait that times out and is repeated counts as finished once.
static hsa_signal_value_t wait_counted(hsa_signal_t signal, hsa_signal_condition_t condition, hsa_signal_value_t value,
                                       uint64_t ticks, hsa_wait_state_t state) {
  Waiting waiting(signal);
  hsa_signal_value_t found = core.hsa_signal_wait_scacquire_fn(signal, condition, value, ticks, state);
  enter(found == 0 ? "finished wait" : state == HSA_WAIT_STATE_ACTIVE ? "unfinished spin" : "unfinished sleep");
  return found;
}

// A thread that keeps reading one signal is waiting for it.
static hsa_signal_value_t load_watched(hsa_signal_t signal) {
  static thread_local uint64_t last, repeats;
  repeats = signal.handle == last ? repeats + 1 : 0, last = signal.handle;
  hsa_signal_value_t value = core.hsa_signal_load_scacquire_fn(signal);
  if (value > 0 && repeats > 3) repeats = 0, hurry();
  return value;
}

#define WRAP(table, name) wrap<__LINE__, false>(api->table->name##_fn, #name)
#define WRAP_WAITING(table, name) wrap<__LINE__, true>(api->table->name##_fn, #name)

extern "C" EXPORTED bool OnLoad(HsaApiTable *api, uint64_t, uint64_t, const char *const *) {
  core = *api->core_, extensions = *api->amd_ext_;
  api->amd_ext_->hsa_amd_memory_pool_allocate_fn = allocate_poisoned;
  api->core_->hsa_executable_freeze_fn = freeze_and_notice;
  api->core_->hsa_signal_wait_scacquire_fn = wait_counted;
  api->core_->hsa_signal_load_scacquire_fn = load_watched;
  WRAP(core_, hsa_signal_create);
  WRAP(core_, hsa_signal_wait_scacquire);
  WRAP(core_, hsa_queue_create);
  WRAP_WAITING(core_, hsa_executable_load_agent_code_object);
  WRAP_WAITING(core_, hsa_executable_freeze);
  WRAP(core_, hsa_executable_destroy);
  WRAP(core_, hsa_executable_get_symbol_by_name);
  WRAP(amd_ext_, hsa_amd_signal_create);
  WRAP(amd_ext_, hsa_amd_memory_pool_allocate);
  WRAP(amd_ext_, hsa_amd_memory_pool_free);
  WRAP(amd_ext_, hsa_amd_agents_allow_access);
  WRAP(amd_ext_, hsa_amd_memory_lock);
  WRAP(amd_ext_, hsa_amd_memory_lock_to_pool);
  WRAP(amd_ext_, hsa_amd_memory_unlock);
  WRAP(amd_ext_, hsa_amd_memory_async_copy);
  WRAP(amd_ext_, hsa_amd_memory_async_copy_rect);
  WRAP_WAITING(amd_ext_, hsa_amd_memory_fill);
  WRAP(amd_ext_, hsa_amd_pointer_info);
  return true;
}
