/* The driver's events, on which ROCr's threads sleep. */
#define _GNU_SOURCE
#include "stand_in.h"

#include <errno.h>
#include <hsa/amd_hsa_signal.h>
#include <pthread.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
/* How often each event has been set, and how often by the thread's last wait. So it wakes all its waiters. */
static uint32_t ages[KFD_SIGNAL_EVENT_LIMIT];
static _Thread_local uint32_t seen_ages[KFD_SIGNAL_EVENT_LIMIT];
static uint32_t event_count = 1, fault_event;
static struct kfd_hsa_memory_exception_data fault;

int create_event(struct kfd_ioctl_create_event_args *request) {
  if (event_count == KFD_SIGNAL_EVENT_LIMIT) return ENOSPC;
  request->event_id = request->event_trigger_data = request->event_slot_index = event_count++;
  request->event_page_offset = MEMORY_OFFSET;
  if (request->event_type == KFD_IOC_EVENT_MEMORY) fault_event = request->event_id;
  return 0;
}

void set_event(uint32_t id) {
  pthread_mutex_lock(&mutex);
  ages[id % KFD_SIGNAL_EVENT_LIMIT]++;
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&mutex);
}

void report_memory_fault(int gpu, uint64_t address) {
  /* A GPU tells only the page. */
  fault = (struct kfd_hsa_memory_exception_data){{.NotPresent = 1}, address & -PAGE, FIRST_GPU_ID + gpu, 0};
  set_event(fault_event);
}

void add_to_signal(hsa_signal_t handle, int64_t amount) {
  amd_signal_t *signal = (amd_signal_t *)handle.handle;
  /* Its waiter may destroy the signal as soon as the value changes. */
  uint32_t event = signal->event_mailbox_ptr ? signal->event_id : 0;
  __atomic_fetch_add(&signal->value, amount, __ATOMIC_SEQ_CST);
  if (event) set_event(event);
}

static bool take_any(struct kfd_event_data *events, uint32_t count) {
  bool has_any = false;
  for (struct kfd_event_data *event = events; event < events + count; event++) {
    if (seen_ages[event->event_id] == ages[event->event_id]) continue;
    seen_ages[event->event_id] = ages[event->event_id];
    if (event->event_id == fault_event) event->memory_exception_data = fault;
    has_any = true;
  }
  return has_any;
}

struct timespec from_now(long nanoseconds) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  nanoseconds += now.tv_nsec;
  return (struct timespec){now.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
}

void wait_for_events(struct kfd_ioctl_wait_events_args *request) {
  struct timespec deadline = from_now(request->timeout * 1000000l);
  pthread_mutex_lock(&mutex);
  bool has_any;
  while (!(has_any = take_any((struct kfd_event_data *)request->events_ptr, request->num_events)) &&
         !pthread_cond_clockwait(&changed, &mutex, CLOCK_MONOTONIC, &deadline)) {
  }
  pthread_mutex_unlock(&mutex);
  request->wait_result = has_any ? KFD_IOC_WAIT_RESULT_COMPLETE : KFD_IOC_WAIT_RESULT_TIMEOUT;
}
