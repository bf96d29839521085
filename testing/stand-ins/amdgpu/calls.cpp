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

// Each `Line` gives the wrapper statics of its own.
template <int Line, class Result, class... Arguments>
static void wrap(Result (*&slot)(Arguments...), const char *function) {
  static auto real = slot;
  static auto name = function;
  slot = [](Arguments... arguments) {
    unsigned injected = enter(name);
    return injected ? Result(injected) : real(arguments...);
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
  hsa_signal_value_t found = wait(signal, condition, value, ticks, state);
  if (found == 0) enter("finished wait");
  return found;
}

#define WRAP(table, name) wrap<__LINE__>(api->table->name##_fn, #name)

extern "C" EXPORTED bool OnLoad(HsaApiTable *api, uint64_t, uint64_t, const char *const *) {
  allocate = api->amd_ext_->hsa_amd_memory_pool_allocate_fn;
  api->amd_ext_->hsa_amd_memory_pool_allocate_fn = allocate_poisoned;
  wait = api->core_->hsa_signal_wait_scacquire_fn;
  api->core_->hsa_signal_wait_scacquire_fn = wait_counted;
  WRAP(core_, hsa_signal_create);
  WRAP(core_, hsa_signal_wait_scacquire);
  WRAP(core_, hsa_queue_create);
  WRAP(core_, hsa_executable_load_agent_code_object);
  WRAP(core_, hsa_executable_freeze);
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
  WRAP(amd_ext_, hsa_amd_memory_fill);
  WRAP(amd_ext_, hsa_amd_pointer_info);
  return true;
}
