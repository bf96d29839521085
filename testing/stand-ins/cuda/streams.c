/* Streams and events. Work runs as late as the driver's rules allow: only when something waits for it. */
#define _GNU_SOURCE
#include "stand_in.h"

#include <signal.h>
#include <unistd.h>

/* A query answers "not ready" this often before the work runs. */
enum { PATIENCE = 2 };

struct CUstream_st {
  CUcontext context;
  struct work *first, **end;
  /* How much work it has been given, and has done. */
  size_t given, done;
  int queries;
  bool is_destroyed;
  CUstream older;
};

struct CUevent_st {
  CUcontext context;
  CUstream stream;
  size_t position;
  int queries;
  bool sleeps, is_destroyed;
};

struct dependence {
  struct work work;
  struct CUevent_st on;
};

/* Handles are never freed, so that one used after its end is recognised. */
static CUstream newest;
/* The stream that got work last. */
static CUstream latest;

static void check_stream(CUstream stream) {
  CUstream known = newest;
  while (known && known != stream) known = known->older;
  REQUIRE(known && !stream->is_destroyed, "%p is no live stream", (void *)stream);
  REQUIRE(stream->context == current, "a stream was used while another device's context was current");
}

static void check_event(CUevent event) { REQUIRE(event && !event->is_destroyed, "that is no live event"); }

static void run_until(CUstream stream, size_t position) {
  expose_device(true);
  while (stream->done < position) {
    struct work *work = stream->first;
    stream->first = work->next;
    if (!stream->first) stream->end = &stream->first;
    stream->done++;
    if (!sticky) work->run(work);
    free(work);
  }
  expose_device(false);
}

/* For tests, a wait that finds work pending counts as a spin or as a sleep. */
static CUresult wait_until(CUstream stream, size_t position, bool sleeps) {
  if (stream->done >= position) return sticky;
  count_and_inject(sleeps || stream->context->flags & CU_CTX_SCHED_BLOCKING_SYNC ? "wait asleep" : "wait spinning");
  run_until(stream, position);
  return sticky;
}

CUresult drain(CUstream stream) { return wait_until(stream, stream->given, false); }

/* With LONG_KERNELS, the work outlasts any number of queries. */
static CUresult poll_until(CUstream stream, size_t position, int *queries) {
  if (stream->done >= position) return sticky;
  if (setting("LONG_KERNELS", 0) || (*queries)++ < PATIENCE) return CUDA_ERROR_NOT_READY;
  *queries = 0;
  count_and_inject("wait polling");
  run_until(stream, position);
  return sticky;
}

static void run_dependence(struct work *work) {
  struct CUevent_st *on = &((struct dependence *)work)->on;
  run_until(on->stream, on->position);
}

/* Whether what is enqueued on `later` now cannot start before the work at `position` in `earlier` has ended. */
static bool follows(CUstream later, size_t end, CUstream earlier, size_t position) {
  if (later == earlier) return position < end;
  size_t at = later->done;
  for (struct work *work = later->first; work && at < end; work = work->next, at++) {
    if (work->run != run_dependence) continue;
    struct CUevent_st *on = &((struct dependence *)work)->on;
    if (follows(on->stream, on->position, earlier, position)) return true;
  }
  return false;
}

static void check_exclusive(CUstream stream, const void *exclusive) {
  for (CUstream other = newest; other; other = other->older) {
    size_t position = other->done;
    for (struct work *work = other->first; work; work = work->next, position++) {
      REQUIRE(work->exclusive != exclusive || follows(stream, stream->given, other, position),
              "two kernels that may run at the same time share a reduction buffer");
    }
  }
}

void enqueue(CUstream stream, struct work *work) {
  check_stream(stream);
  if (work->exclusive) check_exclusive(stream, work->exclusive);
  work->thread = gettid();
  *stream->end = work;
  stream->end = &work->next;
  stream->given++;
  latest = stream;
}

#define EACH_PENDING(work)                                     \
  for (CUstream stream = newest; stream; stream = stream->older) \
    for (struct work *work = stream->first; work; work = work->next)

static bool overlap(const char *a, size_t a_size, const char *b, size_t b_size) {
  return a_size && a < b + b_size && b < a + a_size;
}

bool is_read(const void *start, size_t size) {
  EACH_PENDING(work) if (overlap(work->from, work->from_size, start, size)) return true;
  return false;
}

bool is_written(const void *start, size_t size) {
  EACH_PENDING(work) if (overlap(work->to, work->to_size, start, size)) return true;
  return false;
}

bool is_running(CUmodule module) {
  EACH_PENDING(work) if (work->module == module) return true;
  return false;
}

size_t abandoned_kernels(void) {
  size_t count = 0;
  EACH_PENDING(work) count += work->module && (work->thread == gettid() || tgkill(getpid(), work->thread, 0) != 0);
  return count;
}

/* Each stream runs to its end, and the one that got work last goes first, since only events order them. */
CUresult cuCtxSynchronize(void) {
  ENTER(NEEDS_CONTEXT);
  if (latest && latest->context == current) wait_until(latest, latest->given, false);
  for (CUstream stream = newest; stream; stream = stream->older) {
    if (stream->context == current) wait_until(stream, stream->given, false);
  }
  return sticky;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(flags == CU_STREAM_NON_BLOCKING, "a stream that waits for the null stream was created");
  *stream = zeroed(sizeof **stream);
  **stream = (struct CUstream_st){.context = current, .end = &(*stream)->first, .older = newest};
  newest = *stream;
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  check_stream(stream);
  REQUIRE(!stream->first, "a stream was destroyed with work that nothing waited for");
  stream->is_destroyed = true;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  check_stream(stream);
  return drain(stream);
}

CUresult cuStreamQuery(CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  check_stream(stream);
  return poll_until(stream, stream->given, &stream->queries);
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  check_event(event);
  REQUIRE(flags == 0, "cuStreamWaitEvent takes no flags here");
  if (event->stream) {
    struct dependence *dependence = zeroed(sizeof *dependence);
    *dependence = (struct dependence){{.run = run_dependence}, *event};
    enqueue(stream, &dependence->work);
  }
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  ENTER(NEEDS_CONTEXT);
  if (flags > 7) return CUDA_ERROR_INVALID_VALUE;
  *event = zeroed(sizeof **event);
  (*event)->context = current;
  (*event)->sleeps = flags & CU_EVENT_BLOCKING_SYNC;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event) {
  ENTER(NEEDS_CONTEXT);
  check_event(event);
  event->is_destroyed = true;
  return CUDA_SUCCESS;
}

/* LLVM asks for the older name. */
EXPORTED CUresult cuEventDestroy(CUevent event) { return cuEventDestroy_v2(event); }

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  check_event(event);
  check_stream(stream);
  REQUIRE(event->context == stream->context, "an event was recorded in another context's stream");
  event->stream = stream;
  event->position = stream->given;
  return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
  ENTER(NEEDS_CONTEXT);
  check_event(event);
  return event->stream ? wait_until(event->stream, event->position, event->sleeps) : sticky;
}

CUresult cuEventQuery(CUevent event) {
  ENTER(NEEDS_CONTEXT);
  check_event(event);
  return event->stream ? poll_until(event->stream, event->position, &event->queries) : sticky;
}
