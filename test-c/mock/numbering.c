// Which devices a program gets, and in which order. It prints their UIDs; those of the CPU's stand as "cpu".
// NEEDS: mock
// ENV: LIBOMPTARGET_CPU_DEVICES=2
#include "cases.h"
#include "routines.h"

static void list_devices(void) {
  printf("devices:");
  for (int device = 0; device < omp_get_num_devices(); device++) {
    const char *uid = ROUTINE(omp_get_uid_from_device)(device);
    int number = -1;
#pragma omp target map(from : number) device(device)
    number = omp_get_device_num();
    CHECK(number == device && ROUTINE(omp_get_device_from_uid)(uid) == device);
    printf(" %s", strncmp(uid, "card-", 5) == 0 ? uid : "cpu");
  }
  printf("\ndefault: %d\n", omp_get_default_device());
}

// RUN:
// STDOUT: ^devices: card-0 card-1 cpu cpu$
// RUN: MOCK_DEVICES=0
// STDOUT: ^devices: cpu cpu$
// RUN: MOCK_FAIL=discover:1
// STDOUT: ^devices: cpu cpu$
// RUN: MOCK_FAIL=rank:1
// STDOUT: ^devices: card-1 cpu cpu$
// RUN: LIBOMPTARGET_PLUGIN_PATH={mocks}/whole::/no/such/folder:{mocks}/whole
// STDERR: ...
// STDOUT: ^devices: card-0 card-1 cpu cpu$
CASE(accelerators_come_first) { list_devices(); }

// RUN: LIBOMPTARGET_PLUGIN_PATH={mocks}/without-data_alloc
// STDERR: ^omptarget warning: && libomptarget\.rtl\.mock\.so && __tgt_rtl_data_alloc
// STDOUT: ^devices: cpu cpu$
// RUN: LIBOMPTARGET_PLUGIN_PATH={mocks}/unloadable
// STDERR: ^omptarget warning: && libomptarget\.rtl\.mock\.so && libX\.so\.6
// STDOUT: ^devices: cpu cpu$
// RUN: LIBOMPTARGET_PLUGIN_PATH={mocks}/truncated
// STDERR: ^omptarget warning: && libomptarget\.rtl\.mock\.so
// STDOUT: ^devices: cpu cpu$
// RUN: LIBOMPTARGET_PLUGIN_PATH={mocks}/whole:{mocks}/truncated
// STDOUT: ^devices: card-0 card-1 cpu cpu$
CASE(a_broken_plugin_is_skipped_with_its_reason) { list_devices(); }

// RUN: OMP_AVAILABLE_DEVICES=*
// STDOUT: ^devices: card-0 card-1 cpu cpu$
// RUN: OMP_AVAILABLE_DEVICES=kind(gpu)
// STDOUT: ^devices: card-0 card-1$
// RUN: "OMP_AVAILABLE_DEVICES= KIND(CPU), * "
// STDOUT: ^devices: cpu cpu card-0 card-1$
// RUN: OMP_AVAILABLE_DEVICES=uid(card-1),kind(cpu)[0],vendor(acme)
// STDOUT: ^devices: card-1 cpu card-0$
// RUN: OMP_AVAILABLE_DEVICES=(kind(gpu)&&vendor(acme))[1:]
// STDOUT: ^devices: card-1$
// RUN: OMP_AVAILABLE_DEVICES=!arch(toy)||uid(card-0)
// STDOUT: ^devices: card-0 cpu cpu$
// RUN: OMP_AVAILABLE_DEVICES=vendor(nobody)
// STDOUT: ^devices:$
// RUN: OMP_AVAILABLE_DEVICES=kind(gpu
// STDERR: ^omptarget (warning|error): && OMP_AVAILABLE_DEVICES && accepts
CASE(available_devices) { list_devices(); }

// The device on which a construct without a device clause runs.
// RUN: OMP_DEFAULT_DEVICE=3
// STDOUT: ^ran on 3$
// RUN: OMP_DEFAULT_DEVICE=kind(cpu)
// STDOUT: ^ran on 2$
// RUN: OMP_DEFAULT_DEVICE=vendor(nobody),kind(gpu)[1],0
// STDOUT: ^ran on 1$
// RUN: OMP_DEFAULT_DEVICE=uid(card-0) OMP_AVAILABLE_DEVICES=kind(cpu),*
// STDOUT: ^ran on 2$
// RUN: OMP_DEFAULT_DEVICE=Initial
// STDOUT: ^ran on 4$
// RUN: OMP_DEFAULT_DEVICE=invalid
// EXIT: abort
// STDERR: ^omptarget error: && \bdevice\b
// STDERR: {fatal}
// RUN: OMP_DEFAULT_DEVICE=fastest
// STDERR: ^omptarget (warning|error): && OMP_DEFAULT_DEVICE && accepts
CASE(default_device) {
  int number = -1;
#pragma omp target map(from : number)
  number = omp_get_device_num();
  printf("ran on %d\n", number);
  // The program's own choice overrides the variable, even where it is what libomp made of the traits.
  for (int device = 1; device >= 0; device--) {
    omp_set_default_device(device);
#pragma omp target map(from : number)
    number = omp_get_device_num();
    EXPECT(number, device);
  }
}
