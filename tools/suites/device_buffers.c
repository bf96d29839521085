// Two ranks exchange device buffers. With an argument, the host first reads one of them itself.
#include <mpi.h>
#include <omp.h>
#include <stdlib.h>

enum { COUNT = 100000 };

int main(int argc, char **argv) {
  int rank, ranks, *sent = malloc(COUNT * sizeof(int)), *received = malloc(COUNT * sizeof(int)), wrong = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  int other = ranks - 1 - rank;
#pragma omp target data map(alloc : sent[0:COUNT], received[0:COUNT])
  {
#pragma omp target
    for (int i = 0; i < COUNT; i++) sent[i] = rank + i;
#pragma omp target data use_device_ptr(sent, received)
    {
      if (argc > 1) wrong = sent[0];
      MPI_Request requests[2];
      MPI_Irecv(received, COUNT, MPI_INT, other, 0, MPI_COMM_WORLD, &requests[0]);
      MPI_Isend(sent, COUNT, MPI_INT, other, 0, MPI_COMM_WORLD, &requests[1]);
      MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
#pragma omp target map(wrong)
    for (int i = 0; i < COUNT; i++) wrong += received[i] != other + i || omp_is_initial_device();
  }
  MPI_Finalize();
  return wrong != 0;
}
