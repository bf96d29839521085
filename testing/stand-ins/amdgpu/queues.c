/* Queues, and the thread that works them off. It takes packets as early as HSA allows, and completes the work that is
 * ready in a random order, so that a missing dependency shows as a wrong result. It works only for as long as a thread
 * waits, or once work has lain for a long time, so that a missing wait shows too. */
#define _GNU_SOURCE
#include "stand_in.h"

#include <hsa/amd_hsa_signal.h>
#include <pthread.h>
#include <semaphore.h>

enum { MAX_QUEUES = 256, PACKET_BYTES = 64 };
/* Nothing tells the engine of a doorbell, so it looks: often while a thread waits, and seldom otherwise. Work that
 * nobody waits for runs after some of the long sleeps. */
enum { SHORT_SLEEP_NS = 50000, LONG_SLEEP_NS = 5000000, SLEEPS_BEFORE_OVERDUE = 4 };

static struct queue queues[MAX_QUEUES];
static int queue_count;
static volatile uint64_t *doorbells[MAX_GPUS];
static struct dispatch *running;
static struct waiter *waiters;
static bool is_overdue;
static sem_t wake_up;

amd_queue_t *hsa_queue_of(const struct queue *queue) {
  return (amd_queue_t *)((char *)queue->read_index - offsetof(amd_queue_t, read_dispatch_id));
}

void set_doorbells(int gpu, uint64_t *page, size_t size) { doorbells[gpu] = memset(page, 0xff, size); }

void begin_wait(struct waiter *waiter) {
  lock();
  waiter->next = waiters, waiters = waiter;
  if (queue_count) sem_post(&wake_up);
  unlock();
}

void end_wait(struct waiter *waiter) {
  lock();
  struct waiter **link = &waiters;
  while (*link != waiter) link = &(*link)->next;
  *link = waiter->next;
  unlock();
}

void hurry(void) {
  lock();
  is_overdue = true;
  if (queue_count) sem_post(&wake_up);
  unlock();
}

static bool is_awaited(void) {
  const struct waiter *waiter = waiters;
  while (waiter && waiter->signal.handle && ((amd_signal_t *)waiter->signal.handle)->value <= 0) waiter = waiter->next;
  return waiter;
}

static bool is_running(const struct queue *queue) {
  const struct dispatch *dispatch = running;
  while (dispatch && dispatch->queue != queue) dispatch = dispatch->next;
  return dispatch;
}

static bool is_barrier_open(const struct queue *queue, const hsa_barrier_and_packet_t *barrier) {
  for (size_t i = 0; i < sizeof barrier->dep_signal / sizeof *barrier->dep_signal; i++) {
    uint64_t handle = barrier->dep_signal[i].handle;
    if (handle && ((amd_signal_t *)reach(queue->gpu, handle, sizeof(amd_signal_t), "a signal"))->value) return false;
  }
  return true;
}

static void complete(const hsa_kernel_dispatch_packet_t *packet) {
  if (packet->completion_signal.handle) add_to_signal(packet->completion_signal, -1);
}

/* Takes the queue's next packet, unless it must wait. */
static bool take_packet(struct queue *queue) {
  uint64_t index = *queue->read_index;
  if (!doorbells[queue->gpu] || index >= doorbells[queue->gpu][queue - queues] + 1) return false;
  hsa_kernel_dispatch_packet_t *slot = (void *)(queue->ring + index * PACKET_BYTES % queue->ring_bytes);
  uint16_t header = __atomic_load_n(&slot->header, __ATOMIC_ACQUIRE), type = header & 0xff;
  if (type == HSA_PACKET_TYPE_INVALID || (header >> HSA_PACKET_HEADER_BARRIER & 1 && is_running(queue))) return false;
  if (type == HSA_PACKET_TYPE_BARRIER_AND && !is_barrier_open(queue, (void *)slot)) return false;
  REQUIRE(type <= HSA_PACKET_TYPE_BARRIER_AND, "packets of type %d are not imitated", type);
  hsa_kernel_dispatch_packet_t packet = *slot;
  poison(slot, PACKET_BYTES);
  slot->header = HSA_PACKET_TYPE_INVALID;
  __atomic_store_n(queue->read_index, index + 1, __ATOMIC_RELEASE);
  count_and_inject("packet");
  if (type != HSA_PACKET_TYPE_KERNEL_DISPATCH) return complete(&packet), true;
  struct dispatch *dispatch = zeroed(sizeof *dispatch);
  *dispatch = (struct dispatch){running, queue, packet, .kernel = kernel_at(packet.kernel_object)};
  if (dispatch->kernel) start_kernel(dispatch, running);
  running = dispatch;
  return true;
}

static void finish(struct dispatch **link) {
  struct dispatch *dispatch = *link;
  (dispatch->kernel ? run_kernel : run_blit)(dispatch);
  *link = dispatch->next;
  complete(&dispatch->packet);
  free(dispatch->arguments);
  free(dispatch);
}

/* Runs one kernel or command of a copy engine, if any is ready. */
static bool step(unsigned *seed) {
  struct queue *copier = NULL;
  struct dispatch **kernel = NULL;
  int choices = 0;
  for (struct queue *queue = queues; queue < queues + queue_count; queue++) {
    while (queue->is_live && queue->is_compute && take_packet(queue)) {
    }
    if (queue->is_live && !queue->is_compute && can_copy(queue) && rand_r(seed) % ++choices == 0) copier = queue;
  }
  for (struct dispatch **link = &running; *link; link = &(*link)->next) {
    if (rand_r(seed) % ++choices == 0) kernel = link;
  }
  if (kernel) finish(kernel);
  if (!kernel && copier) run_copy_command(copier);
  return choices > 0;
}

static bool has_work(void) {
  const struct queue *queue = queues;
  while (queue < queues + queue_count && !(queue->is_live && *queue->read_index < *queue->write_index)) queue++;
  return running || queue < queues + queue_count;
}

static void *run_engine(void *unused) {
  unsigned seed = setting("SEED", 1);
  current_call = "the GPU";
  for (long pause = SHORT_SLEEP_NS, sleeps = 0;;) {
    struct timespec until = from_now(pause);
    bool has_slept_long = sem_clockwait(&wake_up, CLOCK_MONOTONIC, &until) && pause == LONG_SLEEP_NS;
    lock();
    sleeps = has_work() && !is_awaited() ? sleeps + has_slept_long : 0;
    is_overdue |= sleeps >= SLEEPS_BEFORE_OVERDUE;
    if (has_work() && (is_overdue || is_awaited())) {
      expose_vram(true);
      while ((is_overdue || is_awaited()) && step(&seed)) sleeps = 0;
      expose_vram(false);
    }
    is_overdue = false;
    pause = is_awaited() ? SHORT_SLEEP_NS : LONG_SLEEP_NS;
    unlock();
  }
  return unused;
}

void create_queue(struct kfd_ioctl_create_queue_args *request) {
  REQUIRE(queue_count < MAX_QUEUES, "the process has made %d queues", MAX_QUEUES);
  if (!queue_count) {
    pthread_t thread;
    REQUIRE(!sem_init(&wake_up, 0, 0) && !pthread_create(&thread, NULL, run_engine, NULL), "cannot start a thread");
  }
  struct queue queue = {
      .is_live = true,
      .is_compute = request->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE_AQL,
      .gpu = gpu_index(request->gpu_id),
      .ring = (char *)request->ring_base_address,
      .ring_bytes = request->ring_size,
      .read_index = (uint64_t *)request->read_pointer_address,
      .write_index = (uint64_t *)request->write_pointer_address,
  };
  request->queue_id = queue_count;
  request->doorbell_offset = DOORBELL_OFFSET | (uint64_t)queue.gpu << 32 | queue_count * sizeof(uint64_t);
  queues[queue_count++] = queue;
}

void destroy_queue(uint32_t id) {
  REQUIRE(!is_running(&queues[id]), "a queue was destroyed while its kernel ran");
  queues[id].is_live = false;
}
