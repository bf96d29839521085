/* A program with a tool in it. Each case checks one thing that the specification or LLVM's runtime promises tools. */
#include "cases.h"

#include <omp-tools.h>

enum { GENERATOR = 11, TARGET_TASK = 22, MEMSET = 8 };

static struct construct {
  int kind;
  long task, target_task, task_at_end;
} constructs[8];
static int has_started, construct_count, finalized_devices, fills, copies_in_target_task;
static ompt_finalize_tool_t finalize_tool;

static void on_implicit_task(ompt_scope_endpoint_t endpoint, ompt_data_t *parallel, ompt_data_t *task, unsigned size,
                             unsigned index, int flags) {
  static int has_marked;
  if (endpoint == ompt_scope_begin && !has_marked++) task->value = GENERATOR;
}

static void on_task_create(ompt_data_t *parent, const ompt_frame_t *frame, ompt_data_t *task, int flags, int has_depend,
                           const void *code) {
  task->value = TARGET_TASK;
}

static void on_target(ompt_target_t kind, ompt_scope_endpoint_t endpoint, int device, ompt_data_t *task,
                      ompt_data_t *target_task, ompt_data_t *target, const void *code) {
  if (endpoint == ompt_scope_begin) {
    target->value = construct_count;
    constructs[construct_count++] = (struct construct){kind, task->value, target_task->value};
  } else {
    constructs[target->value].task_at_end = task->value;
  }
}

static void on_data_op(ompt_scope_endpoint_t endpoint, ompt_data_t *target_task, ompt_data_t *target, ompt_id_t *id,
                       ompt_target_data_op_t type, void *from, int from_device, void *to, int to_device, size_t bytes,
                       const void *code) {
  if (endpoint != ompt_scope_end) return;
  fills += (int)type == MEMSET && bytes == 48 && to && to_device == 0;
  copies_in_target_task += type == ompt_target_data_transfer_to_device && target_task->value == TARGET_TASK;
}

static void on_device_finalize(int device) { finalized_devices++; }

static int initialize(ompt_function_lookup_t lookup, int host, ompt_data_t *data) {
  ompt_set_callback_t set = (ompt_set_callback_t)lookup("ompt_set_callback");
  finalize_tool = (ompt_finalize_tool_t)lookup("ompt_finalize_tool");
#define SET(event, function) set(ompt_callback_##event, (ompt_callback_t)function)
  SET(implicit_task, on_implicit_task), SET(task_create, on_task_create), SET(target_emi, on_target);
  SET(target_data_op_emi, on_data_op), SET(device_finalize, on_device_finalize);
  return has_started = 1;
}

static void finalize(ompt_data_t *data) {}

ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime) {
  static ompt_start_tool_result_t result = {initialize, finalize, {0}};
  return &result;
}

CASE(a_device_query_starts_it) {
  CHECK(omp_get_num_devices() > 0);
  CHECK(has_started);
}

CASE(deferred_constructs) {
  int on_host = 1;
#pragma omp target enter data map(to : on_host) nowait depend(inout : on_host)
#pragma omp target map(alloc : on_host) nowait depend(inout : on_host)
  on_host = omp_is_initial_device();
#pragma omp target update from(on_host) nowait depend(inout : on_host)
#pragma omp target exit data map(release : on_host) nowait depend(inout : on_host)
#pragma omp taskwait
#pragma omp target update to(on_host)
  int kinds[] = {ompt_target_enter_data_nowait, ompt_target_nowait, ompt_target_update_nowait,
                 ompt_target_exit_data_nowait, ompt_target_update};
  for (int i = 0; i < 5; i++) {
    EXPECT(constructs[i].kind, kinds[i]);
    EXPECT(constructs[i].task, GENERATOR);
    EXPECT(constructs[i].task_at_end, GENERATOR);
    EXPECT(constructs[i].target_task, i < 4 ? TARGET_TASK : 0);
  }
  EXPECT(copies_in_target_task, 1);
  EXPECT(on_host, 0);
}

CASE(a_fill_is_one_operation) {
  void *block = omp_target_alloc(48, 0);
  omp_target_memset(block, 1, 48, 0);
  omp_target_free(block, 0);
  EXPECT(fills, 1);
}

static void expect_no_further_end(void) {
  if (finalized_devices != 1) _Exit(1);
}

CASE(it_ends_itself) {
  atexit(expect_no_further_end);
  omp_target_free(omp_target_alloc(48, 0), 0);
  finalize_tool();
  EXPECT(finalized_devices, 1);
}
