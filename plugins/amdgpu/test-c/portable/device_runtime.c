// What the device runtime makes of what the plugin gives it. Only a GPU runs the parts for __AMDGPU__; over the
// stand-in, which checks the environments itself, the others run.
// FLAGS: -g -fopenmp-extensions
#include "../rocr.h"
#include "cases.h"

#ifdef __AMDGPU__
#define ON_GPU(there, elsewhere) (there)
#else
#define ON_GPU(there, elsewhere) (elsewhere)
#endif

// ENV: KMP_WARNINGS=off
CASE(geometry) {
  int shape[2] = {0};
#pragma omp target teams num_teams(5) thread_limit(192) map(tofrom : shape)
#pragma omp parallel
  if (omp_get_team_num() + omp_get_thread_num() + omp_is_initial_device() == 0) {
    shape[0] = ON_GPU(omp_get_num_teams(), 5);
    shape[1] = ON_GPU(omp_get_num_threads(), 192);
  }
  CHECK(shape[0] == 5 && shape[1] == 192);
}

#if __clang_major__ == 19
CASE(dynamic_shared_memory) {
  enum { BYTES = 60000 };
  int wrong = -1;
#pragma omp target teams num_teams(1) ompx_dyn_cgroup_mem(BYTES) map(from : wrong)
  {
    volatile char *bytes = ON_GPU(llvm_omp_target_dynamic_shared_alloc(), malloc(BYTES));
    bytes[0] = 1, bytes[BYTES - 1] = 2;
    wrong = bytes[0] != 1 || bytes[BYTES - 1] != 2 || omp_is_initial_device();
  }
  EXPECT(wrong, 0);
}
#endif

static int allocate_mib(int mib) {
  int last = 0;
#pragma omp target map(from : last)
  {
    volatile char *block = malloc((size_t)mib << 20);
    ON_GPU((void)0, mib > 8 ? __builtin_trap() : (void)0);
    block[((size_t)mib << 20) - 1] = 7;
    last = block[((size_t)mib << 20) - 1] + omp_is_initial_device();
  }
  return last;
}

// ENV: LIBOMPTARGET_HEAP_SIZE=8M
CASE(whole_heap) { EXPECT(allocate_mib(8), 7); }

// NEEDS: mistake
// ENV: LIBOMPTARGET_HEAP_SIZE=8M
// EXIT: abort
// STDERR: allocate_mib && A kernel trapped && LIBOMPTARGET_HEAP_SIZE
// STDERR: {fatal}
CASE(beyond_the_heap) { allocate_mib(9); }

static int recurse(int levels) {
  volatile char frame[1000];
  frame[levels] = 1;
  return levels ? recurse(levels - 1) + frame[levels] : omp_is_initial_device();
}

// By default there are 16 KiB.
// ENV: LIBOMPTARGET_STACK_SIZE=48K
CASE(stack) {
  int levels = 40;
#pragma omp target map(tofrom : levels)
  levels = recurse(levels);
  EXPECT(levels, 40);
}

int triple(int x) { return 3 * x + omp_is_initial_device(); }
#pragma omp declare target enter(triple) indirect

// Clang 23 puts this around a call through a local pointer. Older releases never call it.
void *__llvm_omp_indirect_call_lookup(void *function);

// The kernel gets the host's address, and finds its own function through the call table.
CASE(indirect_call) {
  uintptr_t on_host = (uintptr_t)triple;
  int value = 5;
#pragma omp target map(tofrom : value)
  value = ON_GPU(((int (*)(int))__llvm_omp_indirect_call_lookup((void *)on_host)), ((void)on_host, triple))(value);
  EXPECT(value, 15);
}

// A packet that the program puts in the interop queue has completed when the object is destroyed.
CASE(interop) {
  omp_interop_t interop = omp_interop_none;
  int status;
  for (int round = 0; round < 2; round++) {
#pragma omp interop init(targetsync : interop)
    CHECK(strcmp(omp_get_interop_str(interop, omp_ipr_fr_name, &status), "hsa") == 0);
    CHECK(strcmp(omp_get_interop_str(interop, omp_ipr_vendor_name, &status), "amd") == 0);
    hsa_agent_t *agent = omp_get_interop_ptr(interop, omp_ipr_device, &status);
    uint32_t type;
    CHECK(!ROCR(hsa_agent_get_info)(*agent, HSA_AGENT_INFO_DEVICE, &type) && type == HSA_DEVICE_TYPE_GPU);
    hsa_queue_t *queue = omp_get_interop_ptr(interop, omp_ipr_targetsync, &status);
    uint64_t index = ROCR(hsa_queue_add_write_index_relaxed)(queue, 1);
    hsa_barrier_and_packet_t packet = {.header = HSA_PACKET_TYPE_BARRIER_AND}, *slots = queue->base_address;
    EXPECT(ROCR(hsa_signal_create)(1, 0, NULL, &packet.completion_signal), 0);
    // The GPU learns of the packet only from the runtime's own, later one.
    slots[index % queue->size] = packet;
#pragma omp interop destroy(interop)
    EXPECT(ROCR(hsa_signal_load_scacquire)(packet.completion_signal), 0);
  }
}

// NEEDS: mistake
// EXIT: abort
// STDERR: __omp_offloading_\w+_wild_address_l\d+ && {here} && touched the page at 0x5000, && not mapped && no longer use
// STDERR: {fatal}
CASE(wild_address) {
  uintptr_t wild = 0x5040;
  int result;
#pragma omp target map(from : result) // HERE
  result = *(volatile int *)wild;
}
