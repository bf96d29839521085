/* The part of ROCr, AMD's HSA runtime, that the plugin uses. ROCm 5.0 has every function. `make check-amdgpu` compiles
 * this against AMD's headers. Enumerations are plain integers, as a newer ROCr may give values that are not listed. */
#include <stddef.h>
#include <stdint.h>

typedef uint32_t hsa_status_t;
enum {
  HSA_STATUS_SUCCESS = 0,
  HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION = 41,
  HSA_STATUS_ERROR = 0x1000,
  HSA_STATUS_ERROR_OUT_OF_RESOURCES = 0x1008,
  HSA_STATUS_ERROR_INVALID_SYMBOL_NAME = 0x1013,
  HSA_STATUS_ERROR_EXCEPTION = 0x1016
};

typedef struct { uint64_t handle; } hsa_agent_t;
typedef struct { uint64_t handle; } hsa_isa_t;
typedef struct { uint64_t handle; } hsa_signal_t;
typedef struct { uint64_t handle; } hsa_amd_memory_pool_t;
typedef struct { uint64_t handle; } hsa_code_object_reader_t;
typedef struct { uint64_t handle; } hsa_loaded_code_object_t;
typedef struct { uint64_t handle; } hsa_executable_t;
typedef struct { uint64_t handle; } hsa_executable_symbol_t;
typedef struct { uint32_t x, y, z; } hsa_dim3_t;

/* ---- The system and its agents ---- */

enum { HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY = 3, HSA_AMD_SYSTEM_INFO_SVM_ACCESSIBLE_BY_DEFAULT = 0x202 };
enum {
  HSA_AGENT_INFO_PROFILE = 4,
  HSA_AGENT_INFO_WAVEFRONT_SIZE = 6,
  HSA_AGENT_INFO_WORKGROUP_MAX_SIZE = 8,
  HSA_AGENT_INFO_DEVICE = 17,
  HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT = 0xA002,
  HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY = 0xA003,
  HSA_AMD_AGENT_INFO_PRODUCT_NAME = 0xA009,
  HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU = 0xA00A,
  HSA_AMD_AGENT_INFO_UUID = 0xA011,
  /* An older ROCr refuses these. */
  HSA_AMD_AGENT_INFO_MEMORY_AVAIL = 0xA015,
  HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY = 0xA016,
  HSA_AMD_AGENT_INFO_NEAREST_CPU = 0xA113,
  HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES = 0xA114
};
enum { HSA_DEVICE_TYPE_CPU = 0, HSA_DEVICE_TYPE_GPU = 1 };
/* The number of a bit, not a mask. */
enum { HSA_AMD_MEMORY_PROPERTY_AGENT_IS_APU = 1 };
enum { HSA_ISA_INFO_NAME_LENGTH = 0, HSA_ISA_INFO_NAME = 1 };

hsa_status_t hsa_init(void);
hsa_status_t hsa_status_string(hsa_status_t status, const char **text);
hsa_status_t hsa_system_get_info(uint32_t attribute, void *value);
hsa_status_t hsa_iterate_agents(hsa_status_t (*callback)(hsa_agent_t, void *), void *data);
hsa_status_t hsa_agent_get_info(hsa_agent_t agent, uint32_t attribute, void *value);
hsa_status_t hsa_agent_iterate_isas(hsa_agent_t agent, hsa_status_t (*callback)(hsa_isa_t, void *), void *data);
hsa_status_t hsa_isa_get_info_alt(hsa_isa_t isa, uint32_t attribute, void *value);

/* ---- Signals ---- */

enum { HSA_SIGNAL_CONDITION_LT = 2 };
enum { HSA_WAIT_STATE_BLOCKED = 0, HSA_WAIT_STATE_ACTIVE = 1 };

hsa_status_t hsa_signal_create(int64_t value, uint32_t count, const hsa_agent_t *consumers, hsa_signal_t *signal);
int64_t hsa_signal_load_scacquire(hsa_signal_t signal);
void hsa_signal_silent_store_relaxed(hsa_signal_t signal, int64_t value);
void hsa_signal_store_screlease(hsa_signal_t signal, int64_t value);
int64_t hsa_signal_wait_scacquire(hsa_signal_t signal, uint32_t condition, int64_t value, uint64_t ticks,
                                  uint32_t state);

/* ---- Queues ---- */

enum { HSA_QUEUE_TYPE_MULTI = 0 };
enum { HSA_PACKET_TYPE_KERNEL_DISPATCH = 2, HSA_PACKET_TYPE_BARRIER_AND = 3 };
/* Where a header's fields begin. */
enum {
  HSA_PACKET_HEADER_BARRIER = 8,
  HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE = 9,
  HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE = 11
};
enum { HSA_FENCE_SCOPE_SYSTEM = 2 };

typedef struct {
  uint32_t type, features;
  void *base_address;
  hsa_signal_t doorbell_signal;
  uint32_t size, reserved1;
  uint64_t id;
} hsa_queue_t;

typedef struct {
  uint16_t header, setup, workgroup_size_x, workgroup_size_y, workgroup_size_z, reserved0;
  uint32_t grid_size_x, grid_size_y, grid_size_z, private_segment_size, group_segment_size;
  uint64_t kernel_object;
  void *kernarg_address;
  uint64_t reserved2;
  hsa_signal_t completion_signal;
} hsa_kernel_dispatch_packet_t;

typedef struct {
  uint16_t header, reserved0;
  uint32_t reserved1;
  hsa_signal_t dep_signal[5];
  uint64_t reserved2;
  hsa_signal_t completion_signal;
} hsa_barrier_and_packet_t;

hsa_status_t hsa_queue_create(hsa_agent_t agent, uint32_t size, uint32_t type,
                              void (*callback)(hsa_status_t, hsa_queue_t *, void *), void *data, uint32_t private_bytes,
                              uint32_t group_bytes, hsa_queue_t **queue);
uint64_t hsa_queue_add_write_index_relaxed(const hsa_queue_t *queue, uint64_t count);
uint64_t hsa_queue_load_read_index_scacquire(const hsa_queue_t *queue);

/* ---- Code ---- */

enum { HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT = 0 };
enum {
  HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_SIZE = 9,
  HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS = 21,
  HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT = 22
};

hsa_status_t hsa_code_object_reader_create_from_memory(const void *bytes, size_t size,
                                                       hsa_code_object_reader_t *reader);
hsa_status_t hsa_code_object_reader_destroy(hsa_code_object_reader_t reader);
hsa_status_t hsa_executable_create_alt(uint32_t profile, uint32_t rounding, const char *options,
                                       hsa_executable_t *executable);
hsa_status_t hsa_executable_agent_global_variable_define(hsa_executable_t executable, hsa_agent_t agent,
                                                         const char *name, void *address);
hsa_status_t hsa_executable_load_agent_code_object(hsa_executable_t executable, hsa_agent_t agent,
                                                   hsa_code_object_reader_t reader, const char *options,
                                                   hsa_loaded_code_object_t *loaded);
hsa_status_t hsa_executable_freeze(hsa_executable_t executable, const char *options);
hsa_status_t hsa_executable_destroy(hsa_executable_t executable);
hsa_status_t hsa_executable_get_symbol_by_name(hsa_executable_t executable, const char *name, const hsa_agent_t *agent,
                                               hsa_executable_symbol_t *symbol);
hsa_status_t hsa_executable_symbol_get_info(hsa_executable_symbol_t symbol, uint32_t attribute, void *value);

/* ---- Memory ---- */

enum {
  HSA_AMD_MEMORY_POOL_INFO_SEGMENT = 0,
  HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS = 1,
  HSA_AMD_MEMORY_POOL_INFO_SIZE = 2
};
enum { HSA_AMD_SEGMENT_GLOBAL = 0, HSA_AMD_SEGMENT_GROUP = 3 };
enum {
  HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT = 1,
  HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED = 2,
  HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED = 4
};
enum { HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS = 0 };
enum { HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED = 0 };
enum { HSA_EXT_POINTER_TYPE_UNKNOWN = 0 };
enum { hsaHostToDevice = 1, hsaDeviceToHost = 2, hsaDeviceToDevice = 3 };

typedef struct {
  void *base;
  size_t pitch, slice;
} hsa_pitched_ptr_t;

typedef struct {
  uint32_t size, type;
  void *agentBaseAddress, *hostBaseAddress;
  size_t sizeInBytes;
  void *userData;
  hsa_agent_t agentOwner;
  uint32_t global_flags;
} hsa_amd_pointer_info_t;

hsa_status_t hsa_amd_agent_iterate_memory_pools(hsa_agent_t agent,
                                                hsa_status_t (*callback)(hsa_amd_memory_pool_t, void *), void *data);
hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t pool, uint32_t attribute, void *value);
hsa_status_t hsa_amd_agent_memory_pool_get_info(hsa_agent_t agent, hsa_amd_memory_pool_t pool, uint32_t attribute,
                                                void *value);
hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t pool, size_t size, uint32_t flags, void **block);
hsa_status_t hsa_amd_memory_pool_free(void *block);
hsa_status_t hsa_amd_agents_allow_access(uint32_t count, const hsa_agent_t *agents, const uint32_t *flags,
                                         const void *block);
hsa_status_t hsa_amd_memory_lock_to_pool(void *host, size_t size, hsa_agent_t *agents, int count,
                                         hsa_amd_memory_pool_t pool, uint32_t flags, void **agent_address);
hsa_status_t hsa_amd_memory_unlock(void *host);
hsa_status_t hsa_amd_pointer_info(const void *address, hsa_amd_pointer_info_t *info, void *(*allocate)(size_t),
                                  uint32_t *count, hsa_agent_t **agents);
hsa_status_t hsa_amd_memory_fill(void *words, uint32_t value, size_t count);
hsa_status_t hsa_amd_memory_async_copy(void *to, hsa_agent_t to_agent, const void *from, hsa_agent_t from_agent,
                                       size_t size, uint32_t count, const hsa_signal_t *dependencies,
                                       hsa_signal_t completion);
hsa_status_t hsa_amd_memory_async_copy_rect(const hsa_pitched_ptr_t *to, const hsa_dim3_t *to_offset,
                                            const hsa_pitched_ptr_t *from, const hsa_dim3_t *from_offset,
                                            const hsa_dim3_t *range, hsa_agent_t agent, uint32_t direction,
                                            uint32_t count, const hsa_signal_t *dependencies, hsa_signal_t completion);

/* ---- Faults ---- */

enum { HSA_AMD_GPU_MEMORY_FAULT_EVENT = 0, HSA_AMD_GPU_HW_EXCEPTION_EVENT = 1 };
enum {
  HSA_AMD_MEMORY_FAULT_READ_ONLY = 0x2,
  HSA_AMD_MEMORY_FAULT_NX = 0x4,
  HSA_AMD_MEMORY_FAULT_DRAMECC = 0x10,
  HSA_AMD_MEMORY_FAULT_SRAMECC = 0x40
};

typedef struct {
  hsa_agent_t agent;
  uint64_t virtual_address;
  uint32_t fault_reason_mask;
} hsa_amd_gpu_memory_fault_info_t;

/* Other kinds of event have other fields in the place of `memory_fault`. */
typedef struct {
  uint32_t event_type;
  hsa_amd_gpu_memory_fault_info_t memory_fault;
} hsa_amd_event_t;

hsa_status_t hsa_amd_register_system_event_handler(hsa_status_t (*callback)(const hsa_amd_event_t *, void *),
                                                   void *data);
