// Heat spreads over a plate whose rows are shared among MPI ranks. Each rank keeps its strip on its own device, and at
// each step sends its first and last rows to its neighbours. Rank 0 compares the result with a serial run.
//
//   OMPI_CC=clang-22 mpicc -O2 -g -fopenmp -fopenmp-targets=x86_64-pc-linux-gnu examples/mpi/halo.c -o halo
//   mpirun -n 2 build/bin/omptarget run --bind -- ./halo
#include <math.h>
#include <mpi.h>
#include <omp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 62, COLUMNS = 64, STEPS = 40 };

typedef double row[COLUMNS];

// A strip owns rows 1 to `count`. Rows 0 and `count + 1` are its halo: a neighbour's row, or the plate's edge.
static row *new_strip(int rows_above, int count) {
  row *strip = malloc((count + 2) * sizeof *strip);
  for (int r = 0; r < count + 2; r++)
    for (int c = 0; c < COLUMNS; c++) strip[r][c] = ((rows_above + r) * 37 + c * 11) % 101;
  return strip;
}

static double mean_of_neighbours(row *strip, int r, int c) {
  return (strip[r - 1][c] + strip[r + 1][c] + strip[r][c - 1] + strip[r][c + 1]) / 4;
}

static void exchange_halos(row *strip, int count, int above, int below) {
  row *first = strip + 1, *last = strip + count, *top_halo = first - 1, *bottom_halo = last + 1;
#pragma omp target update from(first[0:1], last[0:1])
  MPI_Sendrecv(first, COLUMNS, MPI_DOUBLE, above, 0, bottom_halo, COLUMNS, MPI_DOUBLE, below, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
  MPI_Sendrecv(last, COLUMNS, MPI_DOUBLE, below, 0, top_halo, COLUMNS, MPI_DOUBLE, above, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
#pragma omp target update to(top_halo[0:1], bottom_halo[0:1])
}

// Gives false if the work was done on the host.
static bool relax(row *now, row *next, int count) {
  int on_host = 0;
#pragma omp target teams distribute parallel for reduction(| : on_host)
  for (int r = 1; r <= count; r++) {
    for (int c = 1; c < COLUMNS - 1; c++) next[r][c] = mean_of_neighbours(now, r, c);
    on_host |= omp_is_initial_device();
  }
  return !on_host;
}

static bool agrees_with_a_serial_run(row *plate) {
  row *now = new_strip(0, ROWS), *next = new_strip(0, ROWS);
  for (int step = 0; step < STEPS; step++) {
    for (int r = 1; r <= ROWS; r++)
      for (int c = 1; c < COLUMNS - 1; c++) next[r][c] = mean_of_neighbours(now, r, c);
    memcpy(now, next, (ROWS + 2) * sizeof *now);
  }
  bool agrees = true;
  for (int r = 0; r < ROWS; r++)
    for (int c = 0; c < COLUMNS; c++) agrees &= fabs(plate[r][c] - now[r + 1][c]) < 1e-9;
  free(now);
  free(next);
  return agrees;
}

static void give_up(int rank, const char *reason) {
  fprintf(stderr, "rank %d: %s\n", rank, reason);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char **argv) {
  int provided, rank, ranks;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (ranks > ROWS) give_up(rank, "there are more ranks than rows");

  // Rank i has the rows from starts[i] up to starts[i + 1].
  int starts[ROWS + 1], counts[ROWS];
  for (int i = 0; i <= ranks; i++) starts[i] = i * ROWS / ranks;
  for (int i = 0; i < ranks; i++) counts[i] = starts[i + 1] - starts[i];
  int count = counts[rank];
  int above = rank > 0 ? rank - 1 : MPI_PROC_NULL, below = rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL;

  // No device is named anywhere: with --bind, the rank has only its own.
  row *a = new_strip(starts[rank], count), *b = new_strip(starts[rank], count);
#pragma omp target data map(tofrom : a[0:count + 2], b[0:count + 2])
  for (int step = 0; step < STEPS; step++) {
    // STEPS is even, so the result ends in `a`.
    row *now = step % 2 ? b : a, *next = step % 2 ? a : b;
    exchange_halos(now, count, above, below);
    if (!relax(now, next, count)) give_up(rank, "the kernel ran on the host");
  }
  printf("rank %d: %d rows on %s (devices: %d)\n", rank, count, omp_get_uid_from_device(omp_get_default_device()),
         omp_get_num_devices());

  static row plate[ROWS];
  MPI_Datatype row_type;
  MPI_Type_contiguous(COLUMNS, MPI_DOUBLE, &row_type);
  MPI_Type_commit(&row_type);
  MPI_Gatherv(a + 1, count, row_type, plate, counts, starts, row_type, 0, MPI_COMM_WORLD);
  if (rank == 0) {
    if (!agrees_with_a_serial_run(plate)) give_up(rank, "the result differs from a serial run's");
    printf("%d steps on %d ranks agree with a serial run\n", STEPS, ranks);
  }
  MPI_Type_free(&row_type);
  free(a);
  free(b);
  MPI_Finalize();
}
