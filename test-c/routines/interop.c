// The interop construct and its properties.
// RELEASES: 14-
#include "cases.h"
#include "routines.h"
#include <unistd.h>

static int is_text(const char *text) { return text && *text; }

CASE(init_and_destroy) {
  CHECK(omp_get_num_devices() > 0);
  for (int device = 0; device < omp_get_num_devices(); device++) {
    omp_interop_t object = omp_interop_none;
    int code = -99;
#pragma omp interop init(target : object) device(device)
    CHECK(object != omp_interop_none);
    EXPECT(omp_get_interop_int(object, omp_ipr_device_num, &code), device);
    EXPECT(code, omp_irc_success);
#pragma omp interop use(object)
#pragma omp interop destroy(object)
    CHECK(object == omp_interop_none);
#pragma omp interop destroy(object)
  }
}

CASE(each_property_has_one_type) {
  omp_interop_t object = omp_interop_none;
#pragma omp interop init(targetsync : object)
  CHECK(omp_get_num_devices() > 0 && object != omp_interop_none);
  for (int property = omp_ipr_first; property < 0; property++) {
    int type = property <= omp_ipr_platform                                     ? omp_irc_type_ptr
               : property == omp_ipr_fr_name || property == omp_ipr_vendor_name ? omp_irc_type_str
                                                                                : omp_irc_type_int;
    int codes[3] = {-99, -99, -99};
    omp_intptr_t values[] = {omp_get_interop_int(object, property, &codes[0]),
                             (omp_intptr_t)omp_get_interop_ptr(object, property, &codes[1]),
                             (omp_intptr_t)omp_get_interop_str(object, property, &codes[2])};
    for (int getter = 0; getter < 3; getter++) {
      // A device that is a number comes as either. LLVM's runtime gives it only as a pointer.
      if (property == omp_ipr_device && codes[0] == omp_irc_success)
        CHECK(getter == 2 ? codes[2] == omp_irc_type_int : codes[getter] == omp_irc_success && values[getter] == values[0]);
      else if (omp_irc_type_int - getter == type)
        CHECK(codes[getter] == omp_irc_success || (codes[getter] == omp_irc_no_value && !values[getter]));
      else
        CHECK((codes[getter] == type || codes[getter] == omp_irc_no_value) && !values[getter]);
    }
    CHECK(is_text(omp_get_interop_name(object, property)));
  }
  CHECK(strcmp(omp_get_interop_name(object, omp_ipr_device_num), "device_num") == 0);
  CHECK(strcmp(omp_get_interop_type_desc(object, omp_ipr_device_num), "int") == 0);
  EXPECT(omp_get_interop_int(object, omp_ipr_device_num, NULL), DEVICE);
#pragma omp interop destroy(object)
}

CASE(bad_queries) {
  omp_interop_t object = omp_interop_none;
  int code = 0;
  CHECK(omp_get_interop_int(object, omp_ipr_device_num, &code) == 0 && code == omp_irc_empty);
  CHECK(omp_get_interop_str(object, omp_ipr_fr_name, &code) == NULL && code == omp_irc_empty);
#pragma omp interop init(target : object)
  CHECK(omp_get_num_devices() > 0);
  int count = omp_get_num_interop_properties(object), outside[] = {omp_ipr_first - 1, count, 1 << 30};
  CHECK(count >= 0);
  for (int i = 0; i < 3; i++) {
    CHECK(omp_get_interop_int(object, outside[i], &code) == 0 && code == omp_irc_out_of_range);
    CHECK(omp_get_interop_ptr(object, outside[i], &code) == NULL && code == omp_irc_out_of_range);
    CHECK(!omp_get_interop_name(object, outside[i]) && !omp_get_interop_type_desc(object, outside[i]));
  }
  for (int rc = omp_irc_other; rc <= omp_irc_no_value; rc++) CHECK(is_text(omp_get_interop_rc_desc(object, rc)));
#pragma omp interop destroy(object)
}

// Clang 16 cannot compile a depend clause on this construct.
#if __clang_major__ != 16
static void slowly_increment(int *counter) {
#pragma omp task depend(inout : counter[0])
  {
    usleep(20000);
    ++*counter;
  }
}

CASE(each_action_waits_for_its_dependences) {
  CHECK(omp_get_num_devices() > 0);
#pragma omp parallel num_threads(2)
#pragma omp single
  {
    omp_interop_t object = omp_interop_none;
    int counter = 0;
    slowly_increment(&counter);
#pragma omp interop init(targetsync : object) depend(in : counter)
    EXPECT(counter, 1);
    slowly_increment(&counter);
#pragma omp interop use(object) depend(inout : counter)
    EXPECT(counter, 2);
    slowly_increment(&counter);
#pragma omp target nowait map(tofrom : counter) depend(inout : counter)
    counter += 10;
#pragma omp interop destroy(object) depend(inout : counter)
    EXPECT(counter, 13);
  }
}

CASE(nowait) {
  omp_interop_t object = omp_interop_none;
  int x = 0;
#pragma omp interop init(targetsync : object) nowait depend(out : x)
#pragma omp target nowait map(tofrom : x) depend(inout : x)
  x = 1 + omp_is_initial_device();
#pragma omp interop use(object) nowait depend(inout : x)
#pragma omp interop destroy(object) nowait depend(inout : x)
#pragma omp taskwait
  CHECK(x == 1 && object == omp_interop_none);
}
#endif
