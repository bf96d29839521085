/* The device files and their requests, and the calls of libdrm that ROCr makes. */
#define _GNU_SOURCE
#include "stand_in.h"

#include <errno.h>
#include <fcntl.h>
#include <libdrm/amdgpu.h>
#include <libdrm/amdgpu_drm.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

const char SETTING_PREFIX[] = "AMDGPU_STAND_IN_";
static int driver_file = -1;
static pid_t started_by;

void require_same_process(void) { REQUIRE(started_by == getpid(), "a forked child uses its parent's driver"); }

static int blank_file(void) { return memfd_create("stand-in", MFD_CLOEXEC); }

EXPORTED int open(const char *path, int flags, ...) {
  if (!strcmp(path, "/dev/kfd")) {
    if (setting("NO_DRIVER", 0)) return errno = ENOENT, -1;
    started_by = getpid();
    return driver_file = blank_file();
  }
  if (starts_with(path, "/dev/dri/renderD")) return blank_file();
  va_list rest;
  va_start(rest, flags);
  int mode = flags & (O_CREAT | O_TMPFILE) ? va_arg(rest, int) : 0;
  va_end(rest);
  return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

EXPORTED void *mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
  if (!(offset & (MEMORY_OFFSET | VRAM_OFFSET | DOORBELL_OFFSET))) {
    return (void *)syscall(SYS_mmap, address, size, protection, flags, file, offset);
  }
  lock();
  if (offset & VRAM_OFFSET && is_vram_exposed()) protection = PROT_READ | PROT_WRITE;
  flags = (flags & MAP_FIXED) | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void *pages = (void *)syscall(SYS_mmap, address, size, protection, flags, -1, 0);
  if (offset & DOORBELL_OFFSET) set_doorbells(offset >> 32 & 0xff, pages, size);
  unlock();
  return pages;
}

static void tell_apertures(struct kfd_ioctl_get_process_apertures_new_args *request) {
  struct kfd_process_device_apertures *all = (void *)request->kfd_process_device_apertures_ptr;
  request->num_of_nodes = gpu_count();
  for (int gpu = 0; all && gpu < gpu_count(); gpu++) {
    all[gpu] = (struct kfd_process_device_apertures){
        .lds_base = 1ul << 48,
        .lds_limit = 1ul << 48 | UINT32_MAX,
        .scratch_base = 2ul << 48,
        .scratch_limit = 2ul << 48 | UINT32_MAX,
        .gpuvm_base = 1 << 16,
        .gpuvm_limit = (1ul << 47) - 1,
        .gpu_id = FIRST_GPU_ID + gpu,
    };
  }
}

static void tell_time(struct kfd_ioctl_get_clock_counters_args *request) {
  struct timespec now;
  clock_gettime(CLOCK_BOOTTIME, &now);
  request->system_clock_freq = 1000000000;
  request->cpu_clock_counter = request->system_clock_counter = now.tv_sec * request->system_clock_freq + now.tv_nsec;
  request->gpu_clock_counter = request->cpu_clock_counter / 10;
}

/* Sizes differ between releases, so only the number tells a request. */
#define REQUEST(name) _IOC_NR(AMDKFD_IOC_##name)
#define AS(type) ((struct kfd_ioctl_##type##_args *)argument)

/* Gives 0 or an error number. */
static int serve(unsigned number, void *argument) {
  switch (number) {
    case REQUEST(GET_VERSION): *AS(get_version) = (struct kfd_ioctl_get_version_args){1, 11}; break;
    case REQUEST(GET_PROCESS_APERTURES_NEW): tell_apertures(argument); break;
    case REQUEST(GET_CLOCK_COUNTERS): tell_time(argument); break;
    case REQUEST(CREATE_QUEUE): create_queue(argument); break;
    case REQUEST(DESTROY_QUEUE): destroy_queue(AS(destroy_queue)->queue_id); break;
    case REQUEST(CREATE_EVENT): return create_event(argument);
    case REQUEST(SET_EVENT): set_event(AS(set_event)->event_id); break;
    case REQUEST(ALLOC_MEMORY_OF_GPU): return allocate_memory(argument);
    case REQUEST(FREE_MEMORY_OF_GPU): free_memory(AS(free_memory_of_gpu)->handle); break;
    case REQUEST(MAP_MEMORY_TO_GPU): map_memory(argument, true); break;
    case REQUEST(UNMAP_MEMORY_FROM_GPU): map_memory(argument, false); break;
    case REQUEST(SVM):
      if (!setting("SVM", 1)) return EINVAL;
      register_range(argument);
      break;
    case REQUEST(AVAILABLE_MEMORY):
      AS(get_available_memory)->available = free_bytes(gpu_index(AS(get_available_memory)->gpu_id));
      break;
    case REQUEST(SET_XNACK_MODE):
      if (AS(set_xnack_mode)->xnack_enabled >= 0) has_xnack = AS(set_xnack_mode)->xnack_enabled;
      AS(set_xnack_mode)->xnack_enabled = has_xnack;
      break;
    case REQUEST(ACQUIRE_VM):
    case REQUEST(SET_MEMORY_POLICY):
    case REQUEST(SET_SCRATCH_BACKING_VA):
    case REQUEST(SET_TRAP_HANDLER):
    case REQUEST(SET_CU_MASK):
    case REQUEST(UPDATE_QUEUE):
    case REQUEST(RESET_EVENT):
    case REQUEST(DESTROY_EVENT):
    case REQUEST(GET_TILE_CONFIG): break;
    default: return EINVAL;
  }
  return 0;
}

EXPORTED int ioctl(int file, unsigned long request, ...) {
  va_list rest;
  va_start(rest, request);
  void *argument = va_arg(rest, void *);
  va_end(rest);
  if (file < 0 || file != driver_file) return syscall(SYS_ioctl, file, request, argument);
  require_same_process();
  if (_IOC_NR(request) == REQUEST(WAIT_EVENTS)) return wait_for_events(argument), 0;
  lock();
  int error = serve(_IOC_NR(request), argument);
  unlock();
  return error ? (errno = error, -1) : 0;
}

/* ---- libdrm ---- */

#pragma GCC diagnostic ignored "-Wunused-parameter"

EXPORTED int drmOpenRender(int minor) { return blank_file(); }
EXPORTED int drmClose(int file) { return close(file); }
EXPORTED int amdgpu_device_get_fd(amdgpu_device_handle device) { return blank_file(); }
EXPORTED int amdgpu_device_deinitialize(amdgpu_device_handle device) { return 0; }
EXPORTED const char *amdgpu_get_marketing_name(amdgpu_device_handle device) { return "Stand-in GPU"; }

EXPORTED int amdgpu_device_initialize(int file, uint32_t *major, uint32_t *minor, amdgpu_device_handle *device) {
  *device = (amdgpu_device_handle)&driver_file;
  return 0;
}

EXPORTED int amdgpu_query_gpu_info(amdgpu_device_handle device, struct amdgpu_gpu_info *info) {
  *info = (struct amdgpu_gpu_info){
      .family_id = AMDGPU_FAMILY_AI,
      .ids_flags = setting("APU", 0) ? AMDGPU_IDS_FLAGS_FUSION : 0,
      .gpu_counter_freq = 100000,
  };
  return 0;
}
