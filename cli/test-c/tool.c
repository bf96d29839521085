/* An OMPT tool that prints the device events, without what differs from run to run.
 * TOOL_MODE chooses the plain callbacks, the EMI ones or tracing. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <omp-tools.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (void)printf("BROKEN: %s\n", #condition))

static const char *mode;
static _Thread_local ompt_id_t open_target, open_operation;
static ompt_id_t last_id;

static void steer_trace(unsigned teams);

static ompt_id_t new_id(void) { return __atomic_add_fetch(&last_id, 1, __ATOMIC_RELAXED); }

static const char *where(const void *code) {
  Dl_info info;
  if (!code || !dladdr(code, &info)) return "nowhere";
  return strstr(info.dli_fname, "/libomp") ? "runtime" : "program";
}

static void on_target(ompt_target_t kind, ompt_scope_endpoint_t endpoint, int device, ompt_data_t *task, ompt_id_t id,
                      const void *code) {
  REQUIRE(task && id);
  REQUIRE(open_target == (endpoint == ompt_scope_begin ? 0 : id));
  open_target = endpoint == ompt_scope_begin ? id : 0;
  printf("target kind=%d endpoint=%d device=%d from %s\n", kind, endpoint, device, where(code));
}

static void print_data_op(ompt_target_data_op_t type, void *from, int from_device, void *to, int to_device, size_t bytes,
                          const void *code) {
  printf("data type=%d %d:%s -> %d:%s bytes=%zu from %s\n", type, from_device, from ? "address" : "null", to_device,
         to ? "address" : "null", bytes, where(code));
}

static void on_data_op(ompt_id_t target, ompt_id_t id, ompt_target_data_op_t type, void *from, int from_device, void *to,
                       int to_device, size_t bytes, const void *code) {
  REQUIRE(id && target == open_target);
  print_data_op(type, from, from_device, to, to_device, bytes, code);
}

static void on_submit(ompt_id_t target, ompt_id_t id, unsigned teams) {
  REQUIRE(id && target == open_target);
  printf("submit teams=%u\n", teams);
  if (strstr(mode, "paused")) steer_trace(teams);
}

static void on_target_emi(ompt_target_t kind, ompt_scope_endpoint_t endpoint, int device, ompt_data_t *task,
                          ompt_data_t *target_task, ompt_data_t *target, const void *code) {
  if (endpoint == ompt_scope_begin) target->value = new_id();
  on_target(kind, endpoint, device, task, target->value, code);
}

/* What the tool stores at the beginning must be there at the end. */
static void follow_operation(ompt_scope_endpoint_t endpoint, ompt_data_t *target, ompt_id_t *id) {
  REQUIRE(!open_target || target->value == open_target);
  if (endpoint == ompt_scope_end) REQUIRE(*id == open_operation);
  else *id = open_operation = new_id();
  printf("endpoint=%d ", endpoint);
}

static void on_data_op_emi(ompt_scope_endpoint_t endpoint, ompt_data_t *target_task, ompt_data_t *target, ompt_id_t *id,
                           ompt_target_data_op_t type, void *from, int from_device, void *to, int to_device, size_t bytes,
                           const void *code) {
  follow_operation(endpoint, target, id);
  print_data_op(type, from, from_device, to, to_device, bytes, code);
}

static void on_submit_emi(ompt_scope_endpoint_t endpoint, ompt_data_t *target, ompt_id_t *id, unsigned teams) {
  follow_operation(endpoint, target, id);
  printf("submit teams=%u\n", teams);
}

static void on_refused(void) { REQUIRE(!"a refused callback is silent"); }

static ompt_device_t *traced;
static ompt_function_lookup_t device_lookup;
#define ENTRY(name) ((name##_t)device_lookup(#name))

/* Small, so that a run fills several. */
static void on_buffer_request(int device, ompt_buffer_t **buffer, size_t *bytes) {
  *bytes = 3 * sizeof(ompt_record_ompt_t) + 5;
  *buffer = malloc(*bytes);
}

static void print_record(const ompt_record_ompt_t *record) {
  ompt_device_time_t end = record->time;
  if (record->type == ompt_callback_target) {
    printf("record target kind=%d endpoint=%d\n", record->record.target.kind, record->record.target.endpoint);
    REQUIRE(record->target_id && record->record.target.target_id == record->target_id);
  } else if (record->type == ompt_callback_target_data_op) {
    const ompt_record_target_data_op_t *op = &record->record.target_data_op;
    flockfile(stdout); /* or another thread's line could follow the prefix */
    printf("record ");
    print_data_op(op->optype, op->src_addr, op->src_device_num, op->dest_addr, op->dest_device_num, op->bytes,
                  op->codeptr_ra);
    funlockfile(stdout);
    end = op->end_time;
  } else {
    REQUIRE(record->type == ompt_callback_target_submit);
    printf("record submit teams=%u\n", record->record.target_kernel.requested_num_teams);
    end = record->record.target_kernel.end_time;
  }
  REQUIRE(record->time <= end && end <= ENTRY(ompt_get_device_time)(traced));
}

static void on_buffer_complete(int device, ompt_buffer_t *buffer, size_t bytes, ompt_buffer_cursor_t cursor, int owned) {
  for (int more = bytes != 0; more; more = ENTRY(ompt_advance_buffer_cursor)(traced, buffer, bytes, cursor, &cursor)) {
    REQUIRE(ENTRY(ompt_get_record_type)(buffer, cursor) == ompt_record_ompt);
    print_record(ENTRY(ompt_get_record_ompt)(buffer, cursor));
  }
  if (owned) free(buffer);
}

/* Only kernels are traced, from the one with a single team up to the next. */
static void steer_trace(unsigned teams) {
  if (teams == 1) {
    REQUIRE(ENTRY(ompt_set_trace_ompt)(traced, 0, 0) == ompt_set_always);
    REQUIRE(ENTRY(ompt_set_trace_ompt)(traced, 1, ompt_callback_target_submit) == ompt_set_always);
    REQUIRE(ENTRY(ompt_set_trace_ompt)(traced, 1, ompt_callback_target_map) == ompt_set_never);
    REQUIRE(ENTRY(ompt_pause_trace)(traced, 0));
  } else {
    REQUIRE(ENTRY(ompt_flush_trace)(traced));
    printf("flushed\n");
    REQUIRE(ENTRY(ompt_stop_trace)(traced));
  }
}

static void on_initialize(int number, const char *type, ompt_device_t *device, ompt_function_lookup_t lookup,
                          const char *documentation) {
  REQUIRE(type && device);
  printf("initialize device=%d\n", number);
  if (!strstr(mode, "trace")) return;
  traced = device, device_lookup = lookup;
  REQUIRE(ENTRY(ompt_set_trace_ompt)(device, 1, 0) == ompt_set_always);
  REQUIRE(ENTRY(ompt_start_trace)(device, on_buffer_request, on_buffer_complete));
  if (strstr(mode, "paused")) REQUIRE(ENTRY(ompt_pause_trace)(device, 1));
  double omp_get_wtime(void), before = omp_get_wtime();
  double now = ENTRY(ompt_translate_time)(device, ENTRY(ompt_get_device_time)(device));
  REQUIRE(before - 1e-3 < now && now < omp_get_wtime() + 1e-3);
}

static void on_finalize(int number) { printf("finalize device=%d\n", number); }

static void on_load(int number, const char *file, int64_t offset, void *in_file, size_t bytes, void *host, void *device,
                    uint64_t module) {
  REQUIRE(bytes > 4 && memcmp(host, "\177ELF", 4) == 0);
  printf("load device=%d\n", number);
}

static void on_unload(int number, uint64_t module) { printf("unload device=%d\n", number); }

static int initialize(ompt_function_lookup_t lookup, int host, ompt_data_t *data) {
  ompt_set_callback_t set = (ompt_set_callback_t)lookup("ompt_set_callback");
#define SET(event, function) set(ompt_callback_##event, (ompt_callback_t)function)
  SET(device_initialize, on_initialize), SET(device_finalize, on_finalize);
  SET(device_load, on_load), SET(device_unload, on_unload);
  if (strstr(mode, "plain")) SET(target, on_target), SET(target_data_op, on_data_op), SET(target_submit, on_submit);
  if (strstr(mode, "emi")) {
    SET(target_emi, on_target_emi), SET(target_data_op_emi, on_data_op_emi), SET(target_submit_emi, on_submit_emi);
  }
  REQUIRE(SET(target_map, on_refused) == ompt_set_never && SET(target_map_emi, on_refused) == ompt_set_never);
  return 1;
}

static void finalize(ompt_data_t *data) { printf("the tool ends\n"); }

ompt_start_tool_result_t *ompt_start_tool(unsigned version, const char *runtime) {
  static ompt_start_tool_result_t result = {initialize, finalize, {0}};
  mode = getenv("TOOL_MODE");
  return &result;
}
