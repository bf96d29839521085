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

static decltype(&hsa_amd_memory_pool_allocate) allocate;

static hsa_status_t allocate_poisoned(hsa_amd_memory_pool_t pool, size_t size, uint32_t flags, void **block) {
  hsa_status_t status = allocate(pool, size, flags, block);
  if (status != HSA_STATUS_SUCCESS) return status;
  lock();
  expose_vram(true);
  poison(*block, size);
  expose_vram(false);
  unlock();
  return status;
}

static decltype(&hsa_signal_wait_scacquire) wait;

// A wait that times out and is repeated counts once.
static hsa_signal_value_t wait_counted(hsa_signal_t signal, hsa_signal_condition_t condition, hsa_signal_value_t value,
                                       uint64_t ticks, hsa_wait_state_t state) {
  hsa_signal_value_t found = (Waiting(signal), wait(signal, condition, value, ticks, state));
  if (found != 0) enter(state == HSA_WAIT_STATE_ACTIVE ? "unfinished spin" : "unfinished sleep");
  if (found == 0) enter("finished wait");
  return found;
}

static decltype(&hsa_signal_load_scacquire) load;

// A thread that keeps reading one signal is waiting for it.
static hsa_signal_value_t load_watched(hsa_signal_t signal) {
  static thread_local uint64_t last, repeats;
  repeats = signal.handle == last ? repeats + 1 : 0, last = signal.handle;
  hsa_signal_value_t value = load(signal);
  if (value > 0 && repeats > 3) repeats = 0, hurry();
  return value;
}

#define WRAP(table, name) wrap<__LINE__, false>(api->table->name##_fn, #name)
#define WRAP_WAITING(table, name) wrap<__LINE__, true>(api->table->name##_fn, #name)

extern "C" EXPORTED bool OnLoad(HsaApiTable *api, uint64_t, uint64_t, const char *const *) {
  allocate = api->amd_ext_->hsa_amd_memory_pool_allocate_fn;
  api->amd_ext_->hsa_amd_memory_pool_allocate_fn = allocate_poisoned;
  wait = api->core_->hsa_signal_wait_scacquire_fn;
  api->core_->hsa_signal_wait_scacquire_fn = wait_counted;
  load = api->core_->hsa_signal_load_scacquire_fn;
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
