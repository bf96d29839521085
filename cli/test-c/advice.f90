! test_advice.py edits this file as the profiler says. Its arrays come with descriptors.
program advice
  implicit none
  real, allocatable :: pressure(:), density(:)
  integer :: i, step

  allocate (pressure(1000), source=0.)
  allocate (density(1000), source=1.)
  do step = 1, 5 ! // loop
    !$omp target map(tofrom: pressure) map(to: density)
    do i = 1, 1000
      pressure(i) = pressure(i) + density(i)
    end do
    !$omp end target ! // construct
    print *, sum(pressure)
  end do ! // end
end program
