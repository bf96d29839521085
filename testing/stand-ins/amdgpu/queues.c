/* Queues, and the thread that works them off. It takes packets as early as HSA allows, and completes the work that is
 * ready in a random order, so that a missing dependency shows as a wrong result. */
#define _GNU_SOURCE
#include "stand_in.h"

#include <hsa/amd_hsa_signal.h>
#include <pthread.h>
#include <semaphore.h>

enum { MAX_QUEUES = 256, PACKET_BYTES = 64 };
/* Nothing tells the engine of a doorbell. Until it looks, or a thread sleeps on the driver, work piles up. */
enum { SHORTEST_SLEEP_NS = 50000, LONGEST_SLEEP_NS = 2000000 };

static struct queue queues[MAX_QUEUES];
static int queue_count;
static volatile uint64_t *doorbells[MAX_GPUS];
static struct dispatch *running;
static sem_t wake_up;

amd_queue_t *hsa_queue_of(const struct queue *queue) {
  return (amd_queue_t *)((char *)queue->read_index - offsetof(amd_queue_t, read_dispatch_id));
}

void set_doorbells(int gpu, uint64_t *page, size_t size) { doorbells[gpu] = memset(page, 0xff, size); }

void wake_engine(void) {
  if (queue_count) sem_post(&wake_up);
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
  return queue < queues + queue_count;
}

static void *run_engine(void *unused) {
  unsigned seed = setting("SEED", 1);
  current_call = "the GPU";
  for (long pause = SHORTEST_SLEEP_NS;; pause += pause < LONGEST_SLEEP_NS ? pause / 16 : 0) {
    struct timespec until = from_now(pause);
    sem_clockwait(&wake_up, CLOCK_MONOTONIC, &until);
    lock();
    if (has_work()) {
      expose_vram(true);
      while (step(&seed)) pause = SHORTEST_SLEEP_NS;
      expose_vram(false);
    }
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
