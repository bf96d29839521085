! A section is too short, an input is only allocated on the device, and a result is not copied back.
! FLAGS: -g -O0
! RELEASES: 22-
! NEEDS: checker
! EXIT: 3
! STDERR: sections.f90:20\b && writes after 'pressure
! STDERR: sections.f90:26\b && reads 'weights && nothing has written
! STDERR: sections.f90:32\b && warning: a kernel changed 'velocity
program sections
  implicit none
  real(8) :: pressure(100), velocity(64), total
  real(8), allocatable :: weights(:)
  integer :: i

  allocate (weights(32))
  pressure = 0
  velocity = 1
  weights = 1
  total = 0
  !$omp target map(tofrom: pressure(1:50))
  do i = 1, 51
    pressure(i) = 2
  end do
  !$omp end target

  !$omp target map(alloc: weights) map(tofrom: total)
  do i = 1, 32
    total = total + weights(i)
  end do
  !$omp end target

  !$omp target map(to: velocity)
  do i = 1, 64
    velocity(i) = 3*velocity(i)
  end do
  !$omp end target
end program
