// Device numbers, UIDs, and the calls that describe the runtime's state.
#include "cases.h"
#include "routines.h"
#include <unistd.h>

static int runs_on_a_device(int device) {
  int on_host = 1;
#pragma omp target map(from : on_host) device(device)
  on_host = omp_is_initial_device();
  return !on_host;
}

// PASSES-ON-HOST:
CASE(the_host_has_the_number_after_the_last_device) {
  int count = omp_get_num_devices();
  CHECK(HOST == count && omp_get_device_num() == count && omp_is_initial_device());
  CHECK(!runs_on_a_device(HOST));
  int x = 1;
#pragma omp target data map(to : x) device(HOST)
  {
#pragma omp target update from(x) device(HOST)
#pragma omp target map(to : x) device(HOST)
    x = 2;
  }
  EXPECT(x, 2);
  // libomp forwards these, but a program that is linked in another order binds to the runtime's own.
  const char *names[] = {"omp_get_num_devices", "omp_get_initial_device", "omp_get_device_num"};
  for (int i = 0; i < 3; i++) EXPECT(((int (*)(void))runtime_symbol(names[i]))(), count);
}

// NEEDS: devices
CASE(each_device_has_its_own_memory) {
  int count = omp_get_num_devices(), value;
  CHECK(count > 1);
  for (int device = 0; device < count; device++) {
    CHECK(runs_on_a_device(device) && !omp_target_is_present(&value, device));
    value = 10 * device;
#pragma omp target enter data map(to : value) device(device)
  }
  for (int device = count; device-- > 0;) {
    omp_set_default_device(device);
#pragma omp target map(tofrom : value)
    value++;
#pragma omp target exit data map(from : value)
    EXPECT(value, 10 * device + 1);
  }
}

// NEEDS: devices
CASE(the_default_device_belongs_to_the_task) {
  int values[2] = {0};
#pragma omp parallel num_threads(2)
  {
    int me = omp_get_thread_num(), *mine = values + me;
    omp_set_default_device(me);
#pragma omp barrier
#pragma omp target data map(to : mine[0:1])
    CHECK(omp_target_is_present(mine, me) && !omp_target_is_present(mine, 1 - me));
  }
}

CASE(uids_lead_back_to_their_devices) {
  omp_get_uid_from_device_type *uid = ROUTINE(omp_get_uid_from_device);
  omp_get_device_from_uid_type *device_of = ROUTINE(omp_get_device_from_uid);
  const char *first = uid(0);
  char *copy = until_exit(strdup(first));
  for (int device = 0; device <= HOST; device++) {
    CHECK(uid(device) && *uid(device));
    EXPECT(device_of(until_exit(strdup(uid(device)))), device);
  }
  CHECK(runs_on_a_device(0) && strcmp(first, copy) == 0);
  CHECK(strcmp(uid(-1), uid(HOST)) == 0);
  EXPECT(device_of("OMP_INITIAL_DEVICE"), HOST);
  CHECK(device_of("no such device") == -2 && device_of("") == -2);
}

// NEEDS: loader
CASE(uids_are_the_same_in_each_run) {
  char uids[4096] = "", command[4096];
  for (int device = 0; device < HOST; device++) strcat(uids, ROUTINE(omp_get_uid_from_device)(device));
  if (getenv("FIRST_UIDS")) exit(strcmp(uids, getenv("FIRST_UIDS")) != 0);
  CHECK(runs_on_a_device(0));
  setenv("FIRST_UIDS", uids, 1);
  snprintf(command, sizeof command, "/proc/%d/exe uids_are_the_same_in_each_run", getpid());
  EXPECT(system(command), 0);
}

// STDOUT: (?i)\bdevice\b && \b0\b
CASE(print_device_info) {
  ROUTINE(__tgt_init_all_rtls)();
  CHECK(ROUTINE(__tgt_print_device_info)(0) != 0);
  CHECK(runs_on_a_device(0));
}

CASE(init_and_deinit_leave_the_program_running) {
  int x = 1;
#pragma omp target enter data map(to : x)
  ROUTINE(__tgt_rtl_init)();
  ROUTINE(__tgt_init_all_rtls)();
  ROUTINE(__tgt_rtl_deinit)();
  x = 2;
#pragma omp target exit data map(from : x)
  CHECK(x == 1 && runs_on_a_device(0));
}

CASE(the_host_has_no_dynamic_shared_memory) {
  CHECK(runs_on_a_device(0));
  CHECK(((void *(*)(void))runtime_symbol("llvm_omp_target_dynamic_shared_alloc"))() == NULL);
  CHECK(((void *(*)(void))runtime_symbol("llvm_omp_get_dynamic_shared"))() == NULL);
  EXPECT(ROUTINE(omp_get_gprivate_limit)(HOST, 0), 0);
}
