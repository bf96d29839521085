/* Copies and fills, with their bounds and the lifetimes of pinned buffers checked. */
#include "stand_in.h"

struct copy {
  struct work work;
  size_t width, rows, to_pitch, from_pitch;
  /* An upload's source as it was at the call, packed. Pageable memory is read then; pinned memory must not change. */
  bool from_snapshot, matches_snapshot;
  bool is_download;
  char snapshot[];
};

struct fill {
  struct work work;
  unsigned char byte;
};

/* While there is none, no upload needs to search the pending work. */
static size_t pending_downloads;

static void check_device_range(const void *start, size_t size, CUcontext context) {
  struct block *block = block_at(start);
  REQUIRE(block, "%p is not device memory", start);
  REQUIRE(holds(block, start, size), "%zu bytes at %p pass the end of their block", size, start);
  REQUIRE(block->kind > GLOBAL || block->context == context, "%p is on another device", start);
}

/* Gives whether the range is pageable. With the host's page tables, the GPU takes such memory as it takes pinned. */
static bool check_host_range(const void *start, size_t size) {
  struct block *block = block_at(start);
  if (!block) return !setting("ATS", 0);
  REQUIRE(block->kind > GLOBAL, "%p is not host memory", start);
  REQUIRE(holds(block, start, size), "%zu bytes at %p are only partly pinned", size, start);
  return false;
}

static void run_copy(struct work *work) {
  struct copy *copy = (struct copy *)work;
  pending_downloads -= copy->is_download;
  for (size_t row = 0; row < copy->rows; row++) {
    const char *from = work->from + row * copy->from_pitch, *kept = copy->snapshot + row * copy->width;
    REQUIRE(!copy->matches_snapshot || memcmp(from, kept, copy->width) == 0,
            "pinned memory at %p changed while a copy from it was pending", (void *)from);
    memcpy(work->to + row * copy->to_pitch, copy->from_snapshot ? kept : from, copy->width);
  }
}

/* A null context stands for the host. */
static CUresult enqueue_copy(struct copy plan, CUcontext to_context, CUcontext from_context, CUstream stream) {
  struct work *work = &plan.work;
  if (plan.width == 0 || plan.rows == 0) return CUDA_SUCCESS;
  work->run = run_copy;
  work->to_size = (plan.rows - 1) * plan.to_pitch + plan.width;
  work->from_size = (plan.rows - 1) * plan.from_pitch + plan.width;
  if (to_context) check_device_range(work->to, work->to_size, to_context);
  if (from_context) check_device_range(work->from, work->from_size, from_context);
  bool to_pageable = !to_context && check_host_range(work->to, work->to_size);
  plan.from_snapshot = !from_context && check_host_range(work->from, work->from_size);
  plan.matches_snapshot =
      !from_context && !plan.from_snapshot && !(pending_downloads && is_written(work->from, work->from_size));
  plan.is_download = !to_context;
  pending_downloads += plan.is_download;
  /* Tests count copies by direction, whichever function made them. */
  count_and_inject(!from_context ? "upload" : !to_context ? "download" : "exchange");
  if (to_pageable || plan.from_snapshot) count_and_inject("pageable");

  size_t kept_rows = plan.from_snapshot || plan.matches_snapshot ? plan.rows : 0;
  struct copy *copy = zeroed(sizeof *copy + kept_rows * plan.width);
  *copy = plan;
  for (size_t row = 0; row < kept_rows; row++) {
    memcpy(copy->snapshot + row * plan.width, work->from + row * plan.from_pitch, plan.width);
  }
  enqueue(stream, &copy->work);
  return to_pageable ? drain(stream) : CUDA_SUCCESS;
}

static struct copy one_row(CUdeviceptr to, CUdeviceptr from, size_t size) {
  return (struct copy){.work = {.to = (char *)to, .from = (const char *)from}, .width = size, .rows = 1};
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  return enqueue_copy(one_row(to, (CUdeviceptr)from, size), current, NULL, stream);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  return enqueue_copy(one_row((CUdeviceptr)to, from, size), NULL, current, stream);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  return enqueue_copy(one_row(to, from, size), current, current, stream);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t size,
                           CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(from_context->peers[to_context->ordinal], "a peer copy was made without peer access");
  return enqueue_copy(one_row(to, from, size), to_context, from_context, stream);
}

CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D *copy, CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  bool from_host = copy->srcMemoryType == CU_MEMORYTYPE_HOST, to_host = copy->dstMemoryType == CU_MEMORYTYPE_HOST;
  REQUIRE((from_host || copy->srcMemoryType == CU_MEMORYTYPE_DEVICE) &&
              (to_host || copy->dstMemoryType == CU_MEMORYTYPE_DEVICE),
          "cuMemcpy2DAsync was given an unknown memory type");
  REQUIRE(!copy->srcXInBytes && !copy->srcY && !copy->dstXInBytes && !copy->dstY, "offsets are not imitated");
  REQUIRE(copy->srcPitch >= copy->WidthInBytes && copy->dstPitch >= copy->WidthInBytes, "a pitch is below the width");
  /* The driver may refuse these. */
  if (copy->srcPitch > INT32_MAX || copy->dstPitch > INT32_MAX) return CUDA_ERROR_INVALID_VALUE;
  if (!from_host && !to_host && (copy->srcPitch | copy->dstPitch) % 512) return CUDA_ERROR_INVALID_VALUE;
  struct copy plan = one_row(to_host ? (CUdeviceptr)copy->dstHost : copy->dstDevice,
                             from_host ? (CUdeviceptr)copy->srcHost : copy->srcDevice, copy->WidthInBytes);
  plan.rows = copy->Height;
  plan.to_pitch = copy->dstPitch;
  plan.from_pitch = copy->srcPitch;
  return enqueue_copy(plan, to_host ? NULL : current, from_host ? NULL : current, stream);
}

static CUcontext side_of(CUdeviceptr address) {
  struct block *block = block_at((void *)address);
  return block && block->kind <= GLOBAL ? current : NULL;
}

CUresult cuMemcpyBatchAsync_v2(CUdeviceptr *to, CUdeviceptr *from, size_t *sizes, size_t count,
                               CUmemcpyAttributes *attributes, size_t *starts, size_t attribute_count,
                               CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  REQUIRE(attribute_count == 1 && starts[0] == 0 && attributes->srcAccessOrder == CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
          "only batches in stream order are imitated");
  /* Backwards, since no order is promised. */
  for (size_t i = count; i-- > 0;) {
    CUresult status = enqueue_copy(one_row(to[i], from[i], sizes[i]), side_of(to[i]), side_of(from[i]), stream);
    if (status) return status;
  }
  return CUDA_SUCCESS;
}

static void run_fill(struct work *work) { memset(work->to, ((struct fill *)work)->byte, work->to_size); }

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream stream) {
  ENTER(NEEDS_CONTEXT);
  if (size == 0) return CUDA_SUCCESS;
  check_device_range((void *)to, size, current);
  struct fill *fill = zeroed(sizeof *fill);
  *fill = (struct fill){{.run = run_fill, .to = (char *)to, .to_size = size}, byte};
  enqueue(stream, &fill->work);
  return CUDA_SUCCESS;
}
