! A message names the user's file and variable, for a kernel and for a data construct.
! FLAGS: -g
! NEEDS: mistake
! EXIT: abort
! RUN: CONSTRUCT=kernel
! RELEASES: 22-
! STDERR: ^omptarget message: && variable 'pressure'; at \S*messages.f90:20:\d+$
! STDERR: {fatal}
! RUN: CONSTRUCT=data
! STDERR: ^omptarget message: && variable 'pressure'; at \S*messages.f90:24:\d+$
! STDERR: {fatal}
program messages
  implicit none
  real(8), allocatable :: pressure(:)
  character(10) :: construct

  allocate (pressure(8), source=0d0)
  call get_environment_variable('CONSTRUCT', construct)
  if (construct == 'kernel') then
    !$omp target map(present, to: pressure)
    pressure(1) = 1
    !$omp end target
  else
    !$omp target enter data map(present, to: pressure)
  end if
end program
