/* What every call does: injected errors, and the life of the driver and its handles. */
#include "stand_in.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char SETTING_PREFIX[] = "ZE_STAND_IN_";
static pid_t process;
static bool lost, has_ended;
static long live[KINDS];
static const char *const KIND_NAMES[] = {"context", "list",   "queue", "pool",  "event",
                                         "block",   "module", "log",   "kernel"};

static struct {
  char call[64];
  int countdown;
  unsigned code;
} failure;

bool has_quirk(const char *name) {
  const char *quirks = getenv("ZE_STAND_IN_QUIRKS");
  return quirks && strstr(quirks, name);
}

bool is_lost(void) { return lost; }

__attribute__((constructor)) static void begin(void) {
  const char *fail = getenv("ZE_STAND_IN_FAIL");
  process = getpid();
  current_call = "the settings";
  if (fail)
    REQUIRE(sscanf(fail, "%63[^:]:%d:%x", failure.call, &failure.countdown, &failure.code) == 3,
            "ZE_STAND_IN_FAIL is CALL:NUMBER:STATUS");
}

__attribute__((destructor)) static void end(void) {
  if (getpid() != process) return;
  lock();
  has_ended = true;
  current_call = "exit";
  REQUIRE(!live[LOG], "%ld build logs leaked", live[LOG]);
  REQUIRE(lost || !live[QUEUE], "%ld command queues leaked", live[QUEUE]);
  REQUIRE(lost || !abandoned_commands(), "%zu commands were never waited for", abandoned_commands());
  unlock();
  if (has_quirk("slow-exit")) usleep(200000);
}

ze_result_t enter(const char *name) {
  current_call = name;
  REQUIRE(getpid() == process, "a forked child uses its parent's driver");
  lock();
  REQUIRE(!has_ended, "the driver has shut down");
  if (!strcmp(name, failure.call) && --failure.countdown == 0) {
    trace("injected %s\n", name);
    lost = failure.code == ZE_RESULT_ERROR_DEVICE_LOST;
    return failure.code;
  }
  return ZE_RESULT_SUCCESS;
}

void leave(const ze_result_t *) { unlock(); }

uint32_t how_many(uint32_t *count, const void *items, uint32_t available) {
  if (*count == 0 || *count > available) *count = available;
  return items ? *count : 0;
}

struct tag {
  alignas(max_align_t) enum kind kind;
  bool is_alive;
};

void *create(enum kind kind, size_t size) {
  struct tag *tag = calloc(1, sizeof *tag + size);
  *tag = (struct tag){kind, true};
  live[kind]++;
  if (kind != EVENT) trace("create %s\n", KIND_NAMES[kind]);
  return tag + 1;
}

void *alive(enum kind kind, const void *handle) {
  const struct tag *tag = (const struct tag *)handle - 1;
  REQUIRE(handle && tag->kind == kind && tag->is_alive, "%p is no live %s", handle, KIND_NAMES[kind]);
  return (void *)handle;
}

void destroy(enum kind kind, void *handle) {
  ((struct tag *)alive(kind, handle) - 1)->is_alive = false;
  live[kind]--;
  trace("destroy %s\n", KIND_NAMES[kind]);
}
