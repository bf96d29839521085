/* What every call does: the lock, injected errors, the trace, and the life of handles. */
#include "stand_in.h"

#include <fcntl.h>
#include <level_zero/zes_ddi.h>
#include <level_zero/zet_ddi.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const char *current_call;
static pid_t process;
static bool lost, has_ended;
static int trace_file = -1;
static long live[KINDS];
static const char *const KIND_NAMES[] = {"context", "list",   "queue", "pool",  "event",
                                         "block",   "module", "log",   "kernel"};

static struct {
  char call[64];
  int countdown;
  unsigned code;
} failure;

static void write_line(int file, const char *format, va_list arguments) {
  char line[1024];
  vsnprintf(line, sizeof line, format, arguments);
  dprintf(file, "%s\n", line);
}

void violation(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  dprintf(STDERR_FILENO, "Level Zero stand-in: in %s: ", current_call);
  write_line(STDERR_FILENO, format, arguments);
  _exit(99);
}

void trace(const char *format, ...) {
  if (trace_file < 0)
    return;
  va_list arguments;
  va_start(arguments, format);
  write_line(trace_file, format, arguments);
  va_end(arguments);
}

bool has_quirk(const char *name) {
  const char *quirks = getenv("ZE_STAND_IN_QUIRKS");
  return quirks && strstr(quirks, name);
}

bool is_lost(void) { return lost; }

__attribute__((constructor)) static void begin(void) {
  const char *path = getenv("ZE_STAND_IN_TRACE"), *fail = getenv("ZE_STAND_IN_FAIL");
  process = getpid();
  current_call = "the settings";
  if (path)
    REQUIRE((trace_file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600)) >= 0, "cannot open %s", path);
  if (fail)
    REQUIRE(sscanf(fail, "%63[^:]:%d:%x", failure.call, &failure.countdown, &failure.code) == 3,
            "ZE_STAND_IN_FAIL is CALL:NUMBER:STATUS");
}

__attribute__((destructor)) static void end(void) {
  if (getpid() != process)
    return;
  has_ended = true;
  current_call = "exit";
  REQUIRE(!live[LOG], "%ld build logs leaked", live[LOG]);
  REQUIRE(lost || !live[QUEUE], "%ld command queues leaked", live[QUEUE]);
  REQUIRE(lost || !pending_commands(), "%zu commands were never waited for", pending_commands());
}

ze_result_t enter(const char *name) {
  if (getpid() != process) {
    current_call = name;
    violation("a forked child uses its parent's driver");
  }
  pthread_mutex_lock(&lock);
  current_call = name;
  REQUIRE(!has_ended, "the driver has shut down");
  if (!strcmp(name, failure.call) && --failure.countdown == 0) {
    trace("injected %s", name);
    lost = failure.code == ZE_RESULT_ERROR_DEVICE_LOST;
    return failure.code;
  }
  return ZE_RESULT_SUCCESS;
}

void leave(const ze_result_t *) { pthread_mutex_unlock(&lock); }

uint32_t how_many(uint32_t *count, const void *items, uint32_t available) {
  if (*count == 0 || *count > available)
    *count = available;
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
  if (kind != EVENT)
    trace("create %s", KIND_NAMES[kind]);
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
  trace("destroy %s", KIND_NAMES[kind]);
}

/* The loader drops a driver that lacks any of the tables. */
#define EMPTY_TABLE(prefix, Name, name)                                                             \
  ze_result_t prefix##Get##Name##ProcAddrTable(ze_api_version_t, prefix##_##name##_dditable_t *) { \
    return ZE_RESULT_SUCCESS;                                                                       \
  }

EMPTY_TABLE(ze, Fence, fence)
EMPTY_TABLE(ze, Image, image)
EMPTY_TABLE(ze, PhysicalMem, physical_mem)
EMPTY_TABLE(ze, Sampler, sampler)
EMPTY_TABLE(ze, VirtualMem, virtual_mem)
EMPTY_TABLE(zes, Device, device)
EMPTY_TABLE(zes, Diagnostics, diagnostics)
EMPTY_TABLE(zes, Driver, driver)
EMPTY_TABLE(zes, Engine, engine)
EMPTY_TABLE(zes, FabricPort, fabric_port)
EMPTY_TABLE(zes, Fan, fan)
EMPTY_TABLE(zes, Firmware, firmware)
EMPTY_TABLE(zes, Frequency, frequency)
EMPTY_TABLE(zes, Led, led)
EMPTY_TABLE(zes, Memory, memory)
EMPTY_TABLE(zes, PerformanceFactor, performance_factor)
EMPTY_TABLE(zes, Power, power)
EMPTY_TABLE(zes, Psu, psu)
EMPTY_TABLE(zes, Ras, ras)
EMPTY_TABLE(zes, Scheduler, scheduler)
EMPTY_TABLE(zes, Standby, standby)
EMPTY_TABLE(zes, Temperature, temperature)
EMPTY_TABLE(zet, CommandList, command_list)
EMPTY_TABLE(zet, Context, context)
EMPTY_TABLE(zet, Debug, debug)
EMPTY_TABLE(zet, Device, device)
EMPTY_TABLE(zet, Kernel, kernel)
EMPTY_TABLE(zet, Metric, metric)
EMPTY_TABLE(zet, MetricGroup, metric_group)
EMPTY_TABLE(zet, MetricQuery, metric_query)
EMPTY_TABLE(zet, MetricQueryPool, metric_query_pool)
EMPTY_TABLE(zet, MetricStreamer, metric_streamer)
EMPTY_TABLE(zet, Module, module)
EMPTY_TABLE(zet, TracerExp, tracer_exp)
