! A kernel's fault names its line and its file, though Flang passes no place for a kernel.
! FLAGS: -g
! NEEDS: cpu mistake
! RELEASES: 22-
! EXIT: -11
! STDERR: ^omptarget error: kernel \w+ failed on device 0: && 'pressure' && ; at line 14; see \S*faults.f90:\d+:\d+$
program faults
  implicit none
  real(8) :: pressure(8)
  integer(8) :: far

  pressure = 0
  far = 2_8**50
  !$omp target map(pressure)
  pressure(far) = 1
  !$omp end target
end program
