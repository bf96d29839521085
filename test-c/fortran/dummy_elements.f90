! A clause that names a component of a dummy array's element leaves the element's other components alone.
! RELEASES: 22-
module cells
  implicit none
  type cell
    integer, pointer :: values(:)
    integer :: count
  end type
contains
  subroutine enter(row)
    type(cell) :: row(:)
    !$omp target enter data map(to: row(2)%values)
  end subroutine

  subroutine fetch(row)
    type(cell) :: row(:)
    !$omp target exit data map(always, from: row(2)%values)
  end subroutine

  subroutine delete(row)
    type(cell) :: row(:)
    !$omp target exit data map(delete: row(2)%values)
  end subroutine
end module

program dummy_elements
  use cells
  use iso_c_binding
  use omp_lib
  implicit none
  type(cell), target :: row(3)
  integer, target :: values(4) = 1
  integer :: i

  do i = 1, 3
    nullify (row(i)%values)
    row(i)%count = 5
  end do
  !$omp target enter data map(to: row)
  row(2)%values => values
  row(2)%count = 6

  call enter(row)
  values = 2
  call fetch(row)
  if (any(values /= 1)) error stop 'the component did not come back'
  if (row(2)%count /= 6) error stop 'another component came back too'

  call enter(row)
  call delete(row)
  if (omp_target_is_present(c_loc(values), omp_get_default_device()) /= 0) error stop 'the component is still mapped'
  if (omp_target_is_present(c_loc(row), omp_get_default_device()) == 0) error stop 'the array was deleted too'
  !$omp target exit data map(delete: row)
end program
