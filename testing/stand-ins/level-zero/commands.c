/* Command lists and events. A command runs only when the host waits for an event that depends on it, so one that the
 * caller has not ordered runs late or never. */
#define _GNU_SOURCE
#include "stand_in.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* This many queries find an event unsignalled. */
enum { SLOW_QUERIES = 2, MOST_WAITS = 4, BRIEF_NANOSECONDS = 5000000 };

struct _ze_command_list_handle_t {
  ze_device_handle_t device;
  uint32_t group;
};

struct _ze_event_pool_handle_t {
  ze_device_handle_t device; /* null: all of them */
  uint32_t count;
  bool is_taken[];
};

struct _ze_event_handle_t {
  ze_event_pool_handle_t pool;
  bool is_signalled;
  struct command *signaller; /* if pending */
  int waiters, queries;
};

struct command {
  enum { BARRIER, COPY, FILL, LAUNCH } kind;
  ze_command_list_handle_t list;
  ze_event_handle_t done, waits[MOST_WAITS];
  uint32_t wait_count;
  char *to;
  const char *from; /* the pattern of a fill */
  size_t width, rows, to_pitch, from_pitch;
  struct block *blocks[2];
  struct launch *launch;
  pid_t thread;
  struct command *earlier; /* among the pending ones */
};

static struct command *latest;

size_t abandoned_commands(void) {
  size_t count = 0;
  for (const struct command *command = latest; command; command = command->earlier)
    count += command->thread == gettid() || tgkill(getpid(), command->thread, 0) != 0;
  return count;
}

/* ---- Running ---- */

/* A pending command that must run before this one, or null. */
static struct command *prerequisite(const struct command *command) {
  for (uint32_t i = 0; i < command->wait_count; i++)
    if (command->waits[i]->signaller) return command->waits[i]->signaller;
  bool waits_for_list = command->kind == BARRIER && !command->wait_count;
  for (struct command *other = command->earlier; other; other = other->earlier)
    if (other->list == command->list && (waits_for_list || other->kind == BARRIER)) return other;
  return NULL;
}

static void run(struct command *command) {
  for (struct command *first; (first = prerequisite(command));) run(first);
  if (command->kind == LAUNCH)
    run_launch(command->launch);
  else if (command->kind == FILL)
    memset(command->to, *command->from, command->width);
  for (size_t row = 0; row < command->rows; row++)
    memcpy(command->to + row * command->to_pitch, command->from + row * command->from_pitch, command->width);

  for (int side = 0; side < 2; side++)
    if (command->blocks[side]) command->blocks[side]->uses--;
  for (uint32_t i = 0; i < command->wait_count; i++) command->waits[i]->waiters--;
  if (command->done) {
    command->done->is_signalled = true;
    command->done->signaller = NULL;
  }
  struct command **link = &latest;
  while (*link != command) link = &(*link)->earlier;
  *link = command->earlier;
  free(command);
}

static ze_result_t complete(ze_event_handle_t event) {
  if (is_lost()) return ZE_RESULT_ERROR_DEVICE_LOST;
  if (!event->is_signalled) {
    REQUIRE(event->signaller, "nothing will signal the event");
    trace("wait\n");
    expose_device(true);
    run(event->signaller);
    expose_device(false);
  }
  return ZE_RESULT_SUCCESS;
}

/* ---- Appending ---- */

static void require_visible(ze_event_handle_t event, ze_device_handle_t device) {
  alive(EVENT, event);
  REQUIRE(!event->pool->device || event->pool->device == device, "device %d cannot see the event", device->number);
}

static ze_result_t append(struct command draft, ze_event_handle_t done, uint32_t count, ze_event_handle_t *waits) {
  if (is_lost()) return ZE_RESULT_ERROR_DEVICE_LOST;
  struct command *command = malloc(sizeof *command);
  *command = draft;
  command->thread = gettid();
  REQUIRE(count <= MOST_WAITS, "the stand-in takes %d events to wait for", MOST_WAITS);
  for (; command->wait_count < count; command->wait_count++) {
    ze_event_handle_t event = command->waits[command->wait_count] = waits[command->wait_count];
    require_visible(event, command->list->device);
    REQUIRE(event->is_signalled || event->signaller, "nothing will signal an event that the command waits for");
    event->waiters++;
  }
  if ((command->done = done)) {
    require_visible(done, command->list->device);
    REQUIRE(!done->is_signalled && !done->signaller, "the event to signal is in use, or was not reset");
    done->signaller = command;
  }
  for (int side = 0; side < 2; side++)
    if (command->blocks[side]) command->blocks[side]->uses++;
  command->earlier = latest;
  latest = command;
  return ZE_RESULT_SUCCESS;
}

static struct command copy(ze_command_list_handle_t list, char *to, size_t to_pitch, const char *from,
                           size_t from_pitch, size_t width, size_t rows) {
  alive(LIST, list);
  REQUIRE(width && rows && to_pitch >= width && from_pitch >= width, "the copy is empty, or its rows overlap");
  struct block *target = reached_block(list->device, to, (rows - 1) * to_pitch + width);
  struct block *source = reached_block(list->device, from, (rows - 1) * from_pitch + width);
  bool is_peer = target && target->device && target->device != list->device;
  trace("copy %zu x %zu on %s%s%s\n", width, rows, list->group == COPY_GROUP ? "copy" : "compute",
        target && source ? "" : " pageable", is_peer ? " to peer" : "");
  return (struct command){.kind = COPY,
                          .list = list,
                          .to = to,
                          .from = from,
                          .width = width,
                          .rows = rows,
                          .to_pitch = to_pitch,
                          .from_pitch = from_pitch,
                          .blocks = {target, source}};
}

static ze_result_t append_copy(ze_command_list_handle_t list, void *to, const void *from, size_t size,
                               ze_event_handle_t done, uint32_t count, ze_event_handle_t *waits) {
  ENTER(zeCommandListAppendMemoryCopy);
  return append(copy(list, to, size, from, size, size, 1), done, count, waits);
}

static ze_result_t append_region(ze_command_list_handle_t list, void *to, const ze_copy_region_t *to_region,
                                 uint32_t to_pitch, uint32_t, const void *from, const ze_copy_region_t *from_region,
                                 uint32_t from_pitch, uint32_t, ze_event_handle_t done, uint32_t count,
                                 ze_event_handle_t *waits) {
  ENTER(zeCommandListAppendMemoryCopyRegion);
  const ze_copy_region_t flat = {.width = to_region->width, .height = to_region->height};
  REQUIRE(!memcmp(to_region, &flat, sizeof flat) && !memcmp(from_region, &flat, sizeof flat),
          "the stand-in takes equal, flat regions at the origin");
  return append(copy(list, to, to_pitch, from, from_pitch, flat.width, flat.height), done, count, waits);
}

static ze_result_t append_fill(ze_command_list_handle_t list, void *to, const void *pattern, size_t pattern_size,
                               size_t size, ze_event_handle_t done, uint32_t count, ze_event_handle_t *waits) {
  ENTER(zeCommandListAppendMemoryFill);
  alive(LIST, list);
  struct block *block = reached_block(list->device, to, size);
  REQUIRE(block && size && pattern_size == 1, "the fill is empty, outside every block, or has a long pattern");
  trace("fill %zu\n", size);
  struct command fill = {.kind = FILL, .list = list, .to = to, .from = pattern, .width = size, .blocks = {block}};
  return append(fill, done, count, waits);
}

static ze_result_t append_barrier(ze_command_list_handle_t list, ze_event_handle_t done, uint32_t count,
                                  ze_event_handle_t *waits) {
  ENTER(zeCommandListAppendBarrier);
  return append((struct command){.kind = BARRIER, .list = alive(LIST, list)}, done, count, waits);
}

static ze_result_t append_launch(ze_command_list_handle_t list, ze_kernel_handle_t kernel,
                                 const ze_group_count_t *teams, ze_event_handle_t done, uint32_t count,
                                 ze_event_handle_t *waits) {
  ENTER(zeCommandListAppendLaunchKernel);
  alive(LIST, list);
  REQUIRE(list->group == COMPUTE_GROUP, "the copy engine runs no kernels");
  struct command launch = {.kind = LAUNCH, .list = list, .launch = prepare_launch(kernel, list->device, teams)};
  return append(launch, done, count, waits);
}

/* ---- Lists and queues ---- */

static void check_queue(ze_context_handle_t context, const ze_command_queue_desc_t *description) {
  alive(CONTEXT, context);
  REQUIRE_TYPE(description, COMMAND_QUEUE_DESC);
  REQUIRE(description->ordinal < 2 && description->index == 0, "the device has no such engine");
  REQUIRE(description->mode == ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS, "the stand-in has only asynchronous queues");
}

static ze_result_t create_list(ze_context_handle_t context, ze_device_handle_t device,
                               const ze_command_queue_desc_t *description, ze_command_list_handle_t *out) {
  ENTER(zeCommandListCreateImmediate);
  check_queue(context, description);
  *out = create(LIST, sizeof **out);
  **out = (struct _ze_command_list_handle_t){.device = device, .group = description->ordinal};
  return ZE_RESULT_SUCCESS;
}

static ze_result_t create_queue(ze_context_handle_t context, ze_device_handle_t,
                                const ze_command_queue_desc_t *description, ze_command_queue_handle_t *out) {
  ENTER(zeCommandQueueCreate);
  check_queue(context, description);
  *out = create(QUEUE, 0);
  return ZE_RESULT_SUCCESS;
}

static ze_result_t synchronize_queue(ze_command_queue_handle_t queue, uint64_t) {
  ENTER(zeCommandQueueSynchronize);
  alive(QUEUE, queue);
  trace("wait for queue\n");
  return is_lost() ? ZE_RESULT_ERROR_DEVICE_LOST : ZE_RESULT_SUCCESS;
}

static ze_result_t destroy_queue(ze_command_queue_handle_t queue) {
  ENTER(zeCommandQueueDestroy);
  destroy(QUEUE, queue);
  return ZE_RESULT_SUCCESS;
}

/* ---- Events ---- */

static ze_result_t create_pool(ze_context_handle_t context, const ze_event_pool_desc_t *description, uint32_t count,
                               ze_device_handle_t *devices, ze_event_pool_handle_t *out) {
  ENTER(zeEventPoolCreate);
  alive(CONTEXT, context);
  REQUIRE_TYPE(description, EVENT_POOL_DESC);
  REQUIRE(description->flags == ZE_EVENT_POOL_FLAG_HOST_VISIBLE, "the host could not wait for the events");
  REQUIRE(count <= 1, "the stand-in has pools for one device or all");
  *out = create(POOL, sizeof **out + description->count * sizeof(bool));
  (*out)->device = count ? devices[0] : NULL;
  (*out)->count = description->count;
  return ZE_RESULT_SUCCESS;
}

static ze_result_t create_event(ze_event_pool_handle_t pool, const ze_event_desc_t *description,
                                ze_event_handle_t *out) {
  ENTER(zeEventCreate);
  alive(POOL, pool);
  REQUIRE_TYPE(description, EVENT_DESC);
  REQUIRE(description->index < pool->count && !pool->is_taken[description->index], "the index is not free");
  REQUIRE(description->signal & ZE_EVENT_SCOPE_FLAG_HOST, "the host would not see what the command wrote");
  pool->is_taken[description->index] = true;
  *out = create(EVENT, sizeof **out);
  (*out)->pool = pool;
  return ZE_RESULT_SUCCESS;
}

static ze_result_t synchronize_event(ze_event_handle_t event, uint64_t timeout) {
  ENTER(zeEventHostSynchronize);
  alive(EVENT, event);
  REQUIRE(timeout, "a wait without a timeout prints no output");
  trace("synchronize\n");
  if (has_quirk("long-kernels") && !event->is_signalled) {
    trace(timeout > BRIEF_NANOSECONDS ? "spin\n" : "poll\n");
    if (timeout != UINT64_MAX && event->queries++ < SLOW_QUERIES) return ZE_RESULT_NOT_READY;
  }
  return complete(event);
}

static ze_result_t query_event(ze_event_handle_t event) {
  ENTER(zeEventQueryStatus);
  alive(EVENT, event);
  return !event->is_signalled && event->queries++ < SLOW_QUERIES ? ZE_RESULT_NOT_READY : complete(event);
}

static ze_result_t reset_event(ze_event_handle_t event) {
  ENTER(zeEventHostReset);
  alive(EVENT, event);
  REQUIRE(!event->signaller && !event->waiters, "a pending command signals or awaits the event");
  *event = (struct _ze_event_handle_t){.pool = event->pool};
  return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetCommandListProcAddrTable(ze_api_version_t, ze_command_list_dditable_t *table) {
  table->pfnCreateImmediate = create_list;
  table->pfnAppendBarrier = append_barrier;
  table->pfnAppendMemoryCopy = append_copy;
  table->pfnAppendMemoryCopyRegion = append_region;
  table->pfnAppendMemoryFill = append_fill;
  table->pfnAppendLaunchKernel = append_launch;
  return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetCommandQueueProcAddrTable(ze_api_version_t, ze_command_queue_dditable_t *table) {
  table->pfnCreate = create_queue;
  table->pfnSynchronize = synchronize_queue;
  table->pfnDestroy = destroy_queue;
  return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetEventPoolProcAddrTable(ze_api_version_t, ze_event_pool_dditable_t *table) {
  table->pfnCreate = create_pool;
  return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetEventProcAddrTable(ze_api_version_t, ze_event_dditable_t *table) {
  table->pfnCreate = create_event;
  table->pfnHostSynchronize = synchronize_event;
  table->pfnQueryStatus = query_event;
  table->pfnHostReset = reset_event;
  return ZE_RESULT_SUCCESS;
}
