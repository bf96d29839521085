// A solver that never repeats itself: each visit has sections and temporaries of other sizes, so what the runtime keeps
// from one construct to the next is of little use. `irregular [VISITS]` prints nanoseconds per visit.
#include "bench.h"

#include <string.h>

enum { BLOCKS = 600, CELLS = 256, LONGEST = 200 };

typedef struct {
  double rate;
  double *value, *change; // resident
} Block;

typedef struct {
  double left, middle, right;
} Stencil;

// The same code makes the expected result, on the host.
static int offload;

// Adds a source to a few cells, and gives their sum.
static double inject(Block *block) {
  int first = rand() % (CELLS - 32), count = 8 + rand() % 24;
  double *value = block->value, source[32], sum = 0;
  for (int i = 0; i < count; i++) source[i] = 0.125 * i;
#pragma omp target if (offload) map(tofrom : value[first : count], sum) map(to : source[0 : count])
  for (int i = 0; i < count; i += 8) sum += value[first + i] += source[i];
#pragma omp target update if (offload) from(value[first : 1])
  return sum + value[first];
}

// Smooths a few cells through a work array, and gives the last one's change.
static double smooth(Block *block) {
  int count = 16 + rand() % (LONGEST - 16);
  double *work = malloc(count * sizeof *work), last;
  REQUIRE(work);
  Stencil stencil = {0.25, 0.5, 0.25};
  block->rate = 0.5 + count % 4 * 0.125;
#pragma omp target data if (offload) map(alloc : work[0 : count])
  {
#pragma omp target if (offload) map(block[0 : 1], block->value[0 : CELLS]) firstprivate(stencil)
    for (int i = count - 4; i < count; i++) {
      double *cell = block->value + i;
      work[i] = stencil.left * cell[-1] + stencil.middle * cell[0] + stencil.right * cell[1];
    }
#pragma omp target if (offload) map(always, to : block->rate) map(from : last)
    for (int i = count - 4; i < count; i++) last = block->change[i] = block->rate * work[i];
  }
  free(work);
  return last;
}

static double solve(long visits, double *total) {
  Block *blocks = zeroed(BLOCKS, sizeof *blocks);
#pragma omp target enter data if (offload) map(to : blocks[0 : BLOCKS])
  for (Block *block = blocks; block < blocks + BLOCKS; block++) {
    block->value = zeroed(CELLS, sizeof(double));
    block->change = zeroed(CELLS, sizeof(double));
#pragma omp target enter data if (offload) map(to : block->value[0 : CELLS], block->change[0 : CELLS])
  }
  srand(1);
  double started = omp_get_wtime();
  for (long visit = 0; visit < visits; visit++) {
    *total += inject(&blocks[rand() % BLOCKS]);
    *total += smooth(&blocks[rand() % BLOCKS]);
  }
  double ns = nanoseconds_each(started, visits);
  static const double untouched[CELLS];
  for (int i = 0; offload && i < BLOCKS; i++) REQUIRE(!memcmp(blocks[i].change, untouched, sizeof untouched));
  return ns;
}

int main(int argc, char **argv) {
  long visits = count_or(20000, argc, argv, 1);
  double expected = 0, found = 0;
  require_a_device();
  solve(visits, &expected);
  offload = 1;
  double ns = solve(visits, &found);
  REQUIRE(found == expected);
  printf("%.1f\n", ns);
}
