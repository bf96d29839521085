! Findings name the user's file and variable, also for a data construct and for the data of an allocatable component.
! FLAGS: -g -O0
! NEEDS: checker
! RELEASES: 22-
! EXIT: 4
! STDERR: names.f90:21\b && warning: a kernel changed 'pressure'
! STDERR: names.f90:28\b && warning: the kernel uses a stale copy of 'grid'
program names
  implicit none
  type mesh
    real(8), allocatable :: cells(:)
  end type
  type(mesh) :: grid
  real(8), allocatable :: pressure(:)

  allocate (pressure(64), grid%cells(64))
  pressure = 0
  grid%cells = 0

  ! Flang names only what a clause lists, so the kernels' own items have no names.
  !$omp target data map(to: pressure)
  !$omp target
  pressure(1) = 1
  !$omp end target
  !$omp end target data
  !$omp target data map(to: grid)
  grid%cells = 2
  !$omp target map(tofrom: pressure)
  pressure(1) = grid%cells(1)
  !$omp end target
  !$omp end target data
end program
