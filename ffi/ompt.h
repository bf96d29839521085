/* The parts of OpenMP's tool interface (OMPT, as of 5.2) that concern devices. Tools include their own omp-tools.h. */
#ifndef OMPTARGET_OMPT_H
#define OMPTARGET_OMPT_H

#include <stddef.h>
#include <stdint.h>

enum {
  OMPT_TARGET = 8,
  OMPT_DATA_OP = 9,
  OMPT_SUBMIT = 10,
  OMPT_DEVICE_INITIALIZE = 12,
  OMPT_DEVICE_FINALIZE = 13,
  OMPT_DEVICE_LOAD = 14,
  OMPT_DEVICE_UNLOAD = 15,
  OMPT_TARGET_EMI = 33,
  OMPT_DATA_OP_EMI = 34,
  OMPT_SUBMIT_EMI = 35
};
enum { OMPT_BEGIN = 1, OMPT_END = 2 };
enum { OMPT_KIND_TARGET = 1, OMPT_KIND_ENTER_DATA = 2, OMPT_KIND_EXIT_DATA = 3, OMPT_KIND_UPDATE = 4 };
/* Added to a kind. */
enum { OMPT_KIND_NOWAIT = 8 };
enum {
  OMPT_OP_ALLOC = 1,
  OMPT_OP_TO_DEVICE = 2,
  OMPT_OP_FROM_DEVICE = 3,
  OMPT_OP_DELETE = 4,
  OMPT_OP_ASSOCIATE = 5,
  OMPT_OP_DISASSOCIATE = 6,
  OMPT_OP_MEMSET = 8 /* of 6.0 */
};
enum { OMPT_SET_ERROR = 0, OMPT_SET_NEVER = 1, OMPT_SET_ALWAYS = 5 };
enum { OMPT_RECORD_OMPT = 1, OMPT_RECORD_INVALID = 3 };

/* The specification's is a union of this and a pointer. */
typedef uint64_t ompt_data;

typedef void *(*ompt_lookup)(const char *name);
typedef int (*ompt_get_callback)(uint32_t event, void **callback);
typedef ompt_data *(*ompt_get_data)(void);

/* How libomp starts a tool, and the offload runtime. */
typedef struct ompt_start_result {
  int (*initialize)(ompt_lookup lookup, int host_device, ompt_data *data);
  void (*finalize)(ompt_data *data);
  ompt_data data;
} ompt_start_result;
typedef void (*ompt_connect)(ompt_start_result *result);

typedef void (*ompt_on_device_initialize)(int number, const char *type, const void *device, ompt_lookup lookup,
                                          const char *documentation);
typedef void (*ompt_on_device_finalize)(int number);
typedef void (*ompt_on_device_load)(int number, const char *file, int64_t offset_in_file, uintptr_t address_in_file,
                                    size_t bytes, const void *host_address, uintptr_t device_address, uint64_t module);
typedef void (*ompt_on_device_unload)(int number, uint64_t module);
typedef void (*ompt_on_target)(uint32_t kind, uint32_t endpoint, int device, ompt_data *task, uint64_t target_id,
                               uintptr_t code);
typedef void (*ompt_on_target_emi)(uint32_t kind, uint32_t endpoint, int device, ompt_data *task,
                                   ompt_data *target_task, ompt_data *target, uintptr_t code);
typedef void (*ompt_on_data_op)(uint64_t target_id, uint64_t id, uint32_t op, uintptr_t from, int from_device,
                                uintptr_t to, int to_device, size_t bytes, uintptr_t code);
typedef void (*ompt_on_data_op_emi)(uint32_t endpoint, ompt_data *target_task, ompt_data *target, uint64_t *id,
                                    uint32_t op, uintptr_t from, int from_device, uintptr_t to, int to_device,
                                    size_t bytes, uintptr_t code);
typedef void (*ompt_on_submit)(uint64_t target_id, uint64_t id, unsigned teams);
typedef void (*ompt_on_submit_emi)(uint32_t endpoint, ompt_data *target, uint64_t *id, unsigned teams);
typedef void (*ompt_on_buffer_request)(int device, uintptr_t *buffer, size_t *bytes);
typedef void (*ompt_on_buffer_complete)(int device, uintptr_t buffer, size_t bytes, uint64_t first, int is_owned);

typedef struct ompt_target_record {
  uint32_t kind, endpoint;
  int device;
  uint64_t task_id, target_id;
  uintptr_t code;
} ompt_target_record;

typedef struct ompt_data_op_record {
  uint64_t id;
  uint32_t op;
  uintptr_t from;
  int from_device;
  uintptr_t to;
  int to_device;
  size_t bytes;
  uint64_t end_time;
  uintptr_t code;
} ompt_data_op_record;

typedef struct ompt_kernel_record {
  uint64_t id;
  unsigned requested_teams, granted_teams;
  uint64_t end_time;
} ompt_kernel_record;

/* The specification has more members, and none is larger. */
typedef union ompt_record_body {
  ompt_target_record target;
  ompt_data_op_record data_op;
  ompt_kernel_record kernel;
} ompt_record_body;

typedef struct ompt_record {
  uint32_t event;
  uint64_t time, thread_id, target_id;
  ompt_record_body body;
} ompt_record;

#endif
