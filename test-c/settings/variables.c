// The environment variables, as people type them.
// FLAGS: -g
#include "cases.h"
#include "routines.h"

static int where_it_runs(void) {
  int device = -1;
#pragma omp target map(from : device)
  device = omp_is_initial_device() ? -1 : omp_get_device_num();
  return device;
}

// NEEDS: cpu
// RUN: LIBOMPTARGET_CPU_DEVICES=
// STDOUT: ^4 devices$
// RUN: LIBOMPTARGET_CPU_DEVICES=1
// STDOUT: ^1 devices$
// RUN: "LIBOMPTARGET_CPU_DEVICES= 64 "
// STDOUT: ^64 devices$
CASE(cpu_devices) {
  printf("%d devices\n", omp_get_num_devices());
  for (int device = 0; device == 0 || device < HOST; device++) {
    omp_set_default_device(device);
    EXPECT(where_it_runs(), device);
  }
}

// NEEDS: cpu mistake
// ENV: OMP_TARGET_OFFLOAD=default
// PASSES-ON-HOST:
// STDERR: ^omptarget (warning|error): && LIBOMPTARGET_CPU_DEVICES && \b0 to 64\b
// RUN: LIBOMPTARGET_CPU_DEVICES=65
// RUN: LIBOMPTARGET_CPU_DEVICES=-1
// RUN: LIBOMPTARGET_CPU_DEVICES=many
CASE(a_bad_count_of_cpu_devices) { EXPECT(where_it_runs(), omp_get_num_devices() ? 0 : -1); }

// PASSES-ON-HOST:
// RUN: OMP_TARGET_OFFLOAD=disabled
// RUN: "OMP_TARGET_OFFLOAD= Disabled "
// RUN: OMP_TARGET_OFFLOAD=default LIBOMPTARGET_CPU_DEVICES=0
// NEEDS: cpu
CASE(the_host_stands_in) {
  int x = 1;
  CHECK(omp_get_num_devices() == 0 && HOST == 0 && where_it_runs() == -1);
#pragma omp target data map(to : x)
  {
#pragma omp target map(present, to : x) nowait
    x = 2;
#pragma omp taskwait
#pragma omp target update from(x)
  }
  int *block = omp_target_alloc(sizeof x, DEVICE);
  CHECK(omp_target_memcpy(block, &x, sizeof x, 0, 0, DEVICE, HOST) == 0 && *block == 2);
  omp_target_free(block, DEVICE);
}

// RUN: OMP_TARGET_OFFLOAD=default
// RUN: OMP_TARGET_OFFLOAD=Mandatory
CASE(a_device_is_used_where_there_is_one) { EXPECT(where_it_runs(), 0); }

// NEEDS: cpu mistake
// ENV: LIBOMPTARGET_CPU_DEVICES=0
// EXIT: abort
// STDERR: ^omptarget error: && \bno device && LIBOMPTARGET_CPU_DEVICES
// STDERR: {fatal}
// RUN: OMP_TARGET_OFFLOAD=mandatory
// RUN: "OMP_TARGET_OFFLOAD= MANDATORY "
CASE(mandatory_without_a_device) { where_it_runs(); }

// NEEDS: cpu
// RUN: OMP_DEFAULT_DEVICE=2
// RUN: OMP_DEFAULT_DEVICE=kind(cpu)[2]
CASE(default_device) { EXPECT(where_it_runs(), 2); }

// NEEDS: cpu
// ENV: OMP_AVAILABLE_DEVICES=kind(cpu)[1:2]
CASE(available_devices) { CHECK(omp_get_num_devices() == 2 && where_it_runs() == 0); }

// NEEDS: cpu
// ENV: OMP_NUM_TEAMS=3 OMP_TEAMS_THREAD_LIMIT=2 KMP_TEAMS_THREAD_LIMIT=16
CASE(teams_and_threads) {
  int teams = 0, threads = 0;
#pragma omp target teams map(from : teams, threads)
#pragma omp parallel num_threads(5)
  if (omp_get_team_num() == 0 && omp_get_thread_num() == 0)
    teams = omp_get_num_teams(), threads = omp_get_num_threads() - omp_is_initial_device();
  CHECK(teams == 3 && threads == 2);
}

static void round_trip(void) {
  int samples[5] = {0};
#pragma omp target map(tofrom : samples)
  samples[4] = 1 - omp_is_initial_device();
  EXPECT(samples[4], 1);
}

// RUN: LIBOMPTARGET_INFO=32
// STDERR: ^omptarget device 0 info: Copying data from host to device, HstPtr=0x\w+, TgtPtr=0x\w+, Size=20, Name=samples
// STDERR: ^omptarget device 0 info: Copying data from device to host, TgtPtr=0x\w+, HstPtr=0x\w+, Size=20, Name=samples
// RUN: LIBOMPTARGET_INFO=0x8
// STDERR: ^omptarget device 0 info: Creating new map entry with && Size=20 && Name=samples
// STDERR: ^omptarget device 0 info: Removing map entry with && Size=20 && Name=samples
// RUN: LIBOMPTARGET_INFO=16
// STDERR: ^"PluginInterface" device 0 info: Launching kernel __omp_offloading_\w+_round_trip_l\d+ with
// RUN: LIBOMPTARGET_INFO=-1
// STDERR: ...
// STDERR: Copying data from device to host
// RUN: LIBOMPTARGET_INFO=0
// RUN: LIBOMPTARGET_INFO=loud
// STDERR: ^omptarget warning: && LIBOMPTARGET_INFO && accepts
// RUN: LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD=0
// RUN: LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD=large
// STDERR: ^omptarget warning: && LIBOMPTARGET_MEMORY_MANAGER_THRESHOLD && accepts
// RUN: LIBOMPTARGET_POOL_SIZE=" 1 mb"
// RUN: LIBOMPTARGET_POOL_SIZE=-1
// STDERR: ^omptarget warning: && LIBOMPTARGET_POOL_SIZE && accepts
// RUN: OMP_TARGET_OFFLOAD=sometimes
// STDERR: ^omptarget warning: && OMP_TARGET_OFFLOAD && mandatory, disabled or default
// RUN: OMPTARGET_DUMP_OFFLOAD_ENTRIES=On
// STDERR: ...
// STDERR: __omp_offloading_\w+_round_trip_l\d+
CASE(reports) { round_trip(); }

// STDERR: Copying data from host to device
// STDERR: Copying data from device to host
CASE(reports_switched_on_and_off_by_the_program) {
  round_trip();
  ROUTINE(__tgt_set_info_flag)(32);
  round_trip();
  ROUTINE(__tgt_set_info_flag)(0);
  round_trip();
}

// STDOUT: ^omptarget device 0 info: && \b72\b && \bweights\b
CASE(the_table_on_request) {
  double weights[9];
#pragma omp target data map(alloc : weights)
  ROUTINE(ompx_dump_mapping_tables)();
}

// RELEASES: 22-
// ENV: LIBOMPTARGET_TREAT_ATTACH_AUTO_AS_ALWAYS=True
CASE(attaching_always) {
  int *values = sequence(2, 0);
  struct {
    int *values;
  } s = {values};
#pragma omp target enter data map(to : values[0:2])
#pragma omp target enter data map(to : s)
#pragma omp target enter data map(to : s.values[0:2])
#pragma omp target map(alloc : s)
  s.values[1] = 9;
  EXPECT(values[1], 1);
#pragma omp target update from(values[0:2])
  EXPECT(values[1], 9);
}
