! Flang does not translate a c_ptr in use_device_ptr. The way round, and use_device_addr of other data, get no finding.
! FLAGS: -g -O0
! NEEDS: checker
! EXIT: 4
! STDERR: {here} && warning: 'buffer' gets no device address && compiler-fault
program c_pointers
  use iso_c_binding
  use omp_lib
  implicit none
  integer, target :: field(6)
  integer(8), target :: unmapped
  type(c_ptr) :: buffer, seen

  field = 1
  unmapped = 7
  buffer = c_loc(field)
  !$omp target data map(to: field)
  !$omp target data use_device_ptr(buffer) ! HERE
  seen = buffer
  !$omp end target data
  if (c_associated(seen, omp_get_mapped_ptr(buffer, omp_get_default_device()))) error stop 'it is translated now'
  !$omp target data use_device_addr(field, unmapped)
  seen = c_loc(field)
  !$omp end target data
  if (.not. c_associated(seen, omp_get_mapped_ptr(buffer, omp_get_default_device()))) error stop 'wrong address'
  !$omp end target data
end program
