! Under unified_shared_memory, kernels work on the host's arrays, and what is mapped is present.
! NEEDS: unified
program unified_memory
  use iso_c_binding
  use omp_lib
  implicit none
  !$omp requires unified_shared_memory
  type field
    integer :: id = 0
    integer, allocatable :: values(:)
  end type
  integer, allocatable, target :: a(:, :)
  integer, pointer :: row(:)
  type(field), allocatable :: f
  type(c_ptr) :: host
  logical :: on_host

  allocate(f)
  allocate(a(3, 4), f%values(2), source=0)
  row => a(2, :)
  host = c_loc(a)
  !$omp target data map(to: a, f%values)
  if (omp_target_is_present(host, omp_get_default_device()) == 0) error stop 'mapped data is absent'
  a(2, 1) = 5
  !$omp target map(to: row, f%values) map(from: on_host)
  on_host = omp_is_initial_device()
  row(4) = row(1)
  f%values(2) = size(row)
  !$omp end target
  if (on_host .or. a(2, 4) /= 5 .or. f%values(2) /= 4) error stop 'the kernel had a copy'
  !$omp target data use_device_addr(a)
  if (.not. c_associated(c_loc(a), host)) error stop 'wrong device address'
  !$omp end target data
  !$omp end target data
  if (omp_target_is_present(host, omp_get_default_device()) /= 0) error stop 'the data stayed present'
  deallocate(a, f)
end program
