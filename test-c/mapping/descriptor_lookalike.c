// A C struct with the layout and the contents of a Fortran descriptor is a struct like any other.
// FLAGS: -g
#include "cases.h"

struct descriptor {
  int *address;
  size_t element;
  int version;
  unsigned char rank, type, attribute, extra;
  long lower_bound, extent, stride;
};

static struct descriptor of_eight(int *values) { return (struct descriptor){values, 4, 20240719, 1, 9, 2, 0, 1, 8, 4}; }

CASE(only_the_named_section_moves_and_every_member_comes_back) {
  struct {
    struct descriptor d;
    int other;
  } s = {of_eight(sequence(8, 0))};
  int *values = s.d.address;
#pragma omp target data map(s.d, s.d.address[0:2])
  {
    CHECK(PRESENT(&values[1]) && !PRESENT(&values[2]));
#pragma omp target map(s.d)
    s.d.extent = 10 + s.d.address[1];
    EXPECT(s.d.extent, 8);
  }
  CHECK(s.d.extent == 11 && s.d.address == values);
}

CASE(use_device_addr_gives_the_structs_own_copy) {
  struct descriptor d = of_eight(sequence(8, 0)), *host = &d, *device = NULL, copy = {0};
#pragma omp target data map(always, to : d) use_device_addr(d)
  {
    device = &d;
    CHECK(device != host && PRESENT(host));
    omp_target_memcpy(&copy, device, sizeof copy, 0, 0, HOST, DEVICE);
  }
  CHECK(copy.address == d.address && copy.extent == 8);
}
