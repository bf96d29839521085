! Threads map their own sections of one array at the same time, and so share its descriptor on the host.
module cases
  use omp_lib
  implicit none
  integer, parameter :: part = 5000, rounds = 25, threads = 3
  type field
    integer :: id = 0
    integer, allocatable :: values(:)
  end type
  integer, allocatable :: shared(:)
  type(field), allocatable :: record
contains
  subroutine raise_sections(lo, hi)
    integer :: lo, hi, i
    logical :: on_host
    !$omp target map(shared(lo:hi)) map(from: on_host)
    on_host = omp_is_initial_device()
    do i = lo, hi
      shared(i) = shared(i) + 1
    end do
    !$omp end target
    if (on_host) error stop 'ran on the host'
    !$omp target map(record%values(lo:hi))
    do i = lo, hi
      record%values(i) = record%values(i) + 1
    end do
    !$omp end target
  end subroutine

  subroutine raise_row(x)
    integer :: x(:), i
    !$omp target
    do i = 1, size(x)
      x(i) = x(i) + 1
    end do
    !$omp end target
  end subroutine
end module

program sections_by_threads
  use cases
  implicit none
  integer, allocatable :: matrix(:, :)
  integer :: thread, round
  allocate(record)
  allocate(shared(threads * part), record%values(threads * part), matrix(threads, 8), source=0)
  !$omp parallel do num_threads(threads) private(round)
  do thread = 1, threads
    do round = 1, rounds
      call raise_sections((thread - 1) * part + 1, thread * part)
      call raise_row(matrix(thread, :))
    end do
  end do
  if (any(shared /= rounds)) error stop 'lost updates of an array'
  if (any(record%values /= rounds)) error stop 'lost updates of a component'
  if (any(matrix /= rounds)) error stop 'lost updates of a row'
  deallocate(shared, record, matrix)
end program
