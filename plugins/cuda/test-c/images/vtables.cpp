// A virtual call on a mapped object looks its host vtable up in the call table, which must have each slot.
// RELEASES: 23-
// ENV: CUDA_STAND_IN_TRACE=/dev/stdout
#include "cases.h"

// This release is packaged without a device runtime, whose environment is where the plugin puts the table.
#if defined(__NVPTX__) && __clang_major__ >= 23
#pragma omp begin declare target device_type(nohost)
extern "C" __attribute__((used, visibility("protected"))) long __omp_rtl_device_environment[6] = {0};
#pragma omp end declare target
#endif

#pragma omp declare target
struct Shape {
  virtual int area() const { return 9; }
  virtual int corners() const { return 4; }
};
#pragma omp end declare target

// The table has two slots before those of the functions.
// STDOUT: ^indirect call: host 0x[1-9a-f]\w+, device 0x[1-9a-f]
// STDOUT: ^indirect call: host 0x[1-9a-f]\w+, device 0x[1-9a-f]
// STDOUT: ^indirect call: host 0x[1-9a-f]\w+, device 0x[1-9a-f]
// STDOUT: ^indirect call: host 0x[1-9a-f]\w+, device 0x[1-9a-f]
CASE(each_slot_is_in_the_call_table) {
  Shape mapped, *volatile hidden = &mapped, *shape = hidden;
  int got = 0;
#pragma omp target map(to : mapped) map(from : got)
  got = omp_is_initial_device() ? 0 : shape->area() + shape->corners();
  EXPECT(got, 13);
}
