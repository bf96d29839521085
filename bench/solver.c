// Heat flow on a ring of blocks, with the data traffic of a block-structured solver. The kernels are tiny and have no
// teams, so the runtime is the cost. `solver [STEPS]` prints nanoseconds per block and step.
#include "bench.h"

#include <string.h>

enum { BLOCKS = 400, CELLS = 16, WITH_GHOSTS = CELLS + 2 };

typedef struct {
  double rate;
  double *heat;         // resident, with a ghost cell at each end
  double *conductivity; // resident, one for each face
  double *source;       // changed by the host, and mapped at each visit
} Block;

// The same code makes the expected result, on the host.
static int offload;

static Block *new_block(int number) {
  Block *block = zeroed(1, sizeof *block);
  block->rate = 0.25;
  block->heat = zeroed(WITH_GHOSTS, sizeof(double));
  block->conductivity = zeroed(CELLS + 1, sizeof(double));
  block->source = zeroed(CELLS, sizeof(double));
  for (int i = 0; i <= CELLS; i++) {
    block->heat[i] = (number * 7 + i * 3) % 11;
    block->conductivity[i] = 0.5 + (number + i) % 4 * 0.125;
  }
#pragma omp target enter data if (offload) map(to : block[0 : 1])
#pragma omp target enter data if (offload) map(to : block->heat[0 : WITH_GHOSTS])
#pragma omp target enter data if (offload) map(to : block->conductivity[0 : CELLS + 1])
  return block;
}

// Returns the block's share of the residual.
static double advance(Block *block, Block *left, Block *right) {
  double *heat = block->heat;
  double flux[CELLS + 1];
  double residual = 0;

  heat[0] = left->heat[CELLS];
  heat[CELLS + 1] = right->heat[1];
#pragma omp target update if (offload) to(heat[0 : 1])
#pragma omp target update if (offload) to(heat[CELLS + 1 : 1])

#pragma omp target data if (offload) map(alloc : flux) map(to : block->source[0 : CELLS])
  {
#pragma omp target if (offload)
    for (int i = 0; i <= CELLS; i++) flux[i] = block->conductivity[i] * (block->heat[i + 1] - block->heat[i]);

#pragma omp target if (offload) map(tofrom : heat[1 : CELLS], residual)
    for (int i = 0; i < CELLS; i++) {
      double change = block->rate * (flux[i + 1] - flux[i]) + block->source[i];
      heat[i + 1] += change;
      residual += change * change;
    }
  }

#pragma omp target update if (offload) from(heat[1 : 1])
#pragma omp target update if (offload) from(heat[CELLS : 1])
  return residual;
}

typedef struct {
  double heat[BLOCKS][CELLS];
  double residual;
} Result;

static void collect(Block *block, double *cells) {
  double *heat = block->heat;
  memcpy(cells, heat + 1, CELLS * sizeof *cells);
#pragma omp target exit data if (offload) map(from : heat[0 : WITH_GHOSTS])
  REQUIRE(!offload || memcmp(cells, heat + 1, CELLS * sizeof *cells));
  memcpy(cells, heat + 1, CELLS * sizeof *cells);
}

static double solve(long steps, Result *result) {
  Block *blocks[BLOCKS];
  int order[BLOCKS];
  srand(1);
  for (int i = 0; i < BLOCKS; i++) {
    blocks[i] = new_block(i);
    order[i] = i;
  }

  double started = omp_get_wtime();
  for (long step = 0; step < steps; step++) {
    for (int unvisited = BLOCKS; unvisited > 0; unvisited--) {
      int pick = rand() % unvisited;
      int number = order[pick];
      order[pick] = order[unvisited - 1];
      order[unvisited - 1] = number;
      blocks[number]->source[step % CELLS] = 0.001 * (1 + step % 5);
      Block *left = blocks[(number + BLOCKS - 1) % BLOCKS], *right = blocks[(number + 1) % BLOCKS];
      result->residual += advance(blocks[number], left, right);
    }
  }
  double ns = nanoseconds_each(started, steps * BLOCKS);

  for (int i = 0; i < BLOCKS; i++) collect(blocks[i], result->heat[i]);
  return ns;
}

int main(int argc, char **argv) {
  static Result expected, found;
  long steps = count_or(100, argc, argv, 1);
  require_a_device();
  solve(steps, &expected);
  offload = 1;
  double ns = solve(steps, &found);
  REQUIRE(!memcmp(&expected, &found, sizeof found));
  printf("%.1f\n", ns);
}
