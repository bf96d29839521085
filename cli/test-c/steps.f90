! Flang tells the runtime no construct's place, so the profiler must find the lines.
module fields
  real :: density(100)
end module

program steps
  use fields
  implicit none
  integer :: step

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
end program
