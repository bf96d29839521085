/* The commands that ROCr gives to a copy engine (SDMA) of gfx9, and its own kernels. */
#include "stand_in.h"

enum { NOP = 0, COPY = 1, FENCE = 5, TRAP = 6, POLL = 8, ATOMIC = 10 };
enum { LINEAR = 0, RECTANGLE = 4 };

static uint64_t wide(const uint32_t *words) { return words[0] | (uint64_t)words[1] << 32; }
static uint32_t bits(uint32_t word, int first, int count) { return word >> first & ((1u << count) - 1); }

static const uint32_t *next_command(const struct queue *queue) {
  return (const uint32_t *)(queue->ring + *queue->read_index % queue->ring_bytes);
}

static void copy(int gpu, uint64_t to, uint64_t from, size_t size) {
  REQUIRE(to + size <= from || from + size <= to, "the two sides of a copy overlap");
  memcpy(reach(gpu, to, size, "a copy's destination"), reach(gpu, from, size, "a copy's source"), size);
}

static void count_copy(struct queue *queue, uint64_t to, uint64_t from) {
  if (is_vram(to) == is_vram(from)) return;
  count_and_inject(is_vram(to) ? "upload" : "download");
  queue->has_copied[is_vram(to)] = true;
  if (queue->has_copied[!is_vram(to)]) count_and_inject("shared engine");
}

/* Each side has five words: the base, then x and y, z and the pitch, and the slice's pitch, all in elements. */
static uint64_t row_address(const uint32_t *side, int shift, uint64_t y, uint64_t z) {
  y += bits(side[2], 16, 14), z += bits(side[3], 0, 11);
  uint64_t pitch = bits(side[3], 13, 19) + 1, slice = bits(side[4], 0, 28) + 1;
  return wide(side) + ((bits(side[2], 0, 14) + y * pitch + z * slice) << shift);
}

static void copy_rectangle(int gpu, const uint32_t *command) {
  int shift = bits(command[0], 29, 3);
  for (uint32_t z = 0; z <= bits(command[12], 0, 11); z++) {
    for (uint32_t y = 0; y <= bits(command[11], 16, 14); y++) {
      copy(gpu, row_address(command + 6, shift, y, z), row_address(command + 1, shift, y, z),
           (bits(command[11], 0, 14) + 1) << shift);
    }
  }
}

bool can_copy(const struct queue *queue) {
  if (*queue->read_index >= __atomic_load_n(queue->write_index, __ATOMIC_ACQUIRE)) return false;
  const uint32_t *command = next_command(queue);
  /* Without the top bit it polls a register, to flush a cache. */
  if (bits(command[0], 0, 8) != POLL || !bits(command[0], 31, 1)) return true;
  return (*(volatile uint32_t *)reach(queue->gpu, wide(command + 1), 4, "a signal") & command[4]) == command[3];
}

/* Gives the command's length in words. */
static size_t execute(struct queue *queue, const uint32_t *command) {
  int gpu = queue->gpu;
  switch (bits(command[0], 0, 8) == COPY ? bits(command[0], 0, 16) : bits(command[0], 0, 8)) {
    case NOP: return 1 + bits(command[0], 16, 14);
    case COPY | LINEAR << 8:
      count_copy(queue, wide(command + 5), wide(command + 3));
      copy(gpu, wide(command + 5), wide(command + 3), command[1] + 1);
      return 7;
    case COPY | RECTANGLE << 8:
      count_copy(queue, wide(command + 6), wide(command + 1));
      copy_rectangle(gpu, command);
      return 13;
    case FENCE:
      __atomic_store_n((uint32_t *)reach(gpu, wide(command + 1), 4, "a signal"), command[3], __ATOMIC_SEQ_CST);
      return 4;
    case TRAP: set_event(bits(command[1], 0, 28)); return 2;
    case POLL: return 6;
    case ATOMIC:
      __atomic_fetch_add((uint64_t *)reach(gpu, wide(command + 1), 8, "a signal"), wide(command + 3), __ATOMIC_SEQ_CST);
      return 8;
    default: violation("the copy engine's command %#x is not imitated", command[0]);
  }
}

void run_copy_command(struct queue *queue) {
  __atomic_fetch_add(queue->read_index, sizeof(uint32_t) * execute(queue, next_command(queue)), __ATOMIC_RELEASE);
}

/* The kernels have no names. Their arguments are the bounds of two or four phases, and a fill has the smaller grid. */
void run_blit(const struct dispatch *dispatch) {
  int gpu = dispatch->queue->gpu;
  const uint64_t *words = reach(gpu, (uintptr_t)dispatch->packet.kernarg_address, 32, "a kernel's arguments");
  count_and_inject("blit");
  if (dispatch->packet.grid_size_x == 64u * compute_units()) {
    uint32_t *to = reach(gpu, words[0], words[2] - words[0], "a fill's destination");
    for (size_t i = 0; i < (words[2] - words[0]) / sizeof *to; i++) to[i] = words[3];
    return;
  }
  REQUIRE(dispatch->packet.grid_size_x == 256u * compute_units(), "the packet's kernel is in no loaded image");
  copy(gpu, words[1], words[0], words[(words[0] - words[1]) % 4 ? 4 : 8] - words[0]);
}
