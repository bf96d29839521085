! Flang tells the runtime no kernel's place and no file, so the profiler must find them.
module fields
  real :: density(100)
end module

program steps
  use fields
  implicit none
  integer :: step
  real, allocatable :: pressure(:)

  do step = 1, 3
    density(1) = step
    !$omp target map(tofrom: density) ! // first
    density(2) = 2*density(1)
    !$omp end target
  end do
  density(1) = 0
  !$omp target map(to: density) ! // second
  density(2) = 0
  !$omp end target
  allocate (pressure(5000), source=0.)
  !$omp target enter data map(to: pressure) ! // third
  !$omp target
  pressure(1) = 1
  !$omp end target
end program
