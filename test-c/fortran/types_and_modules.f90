! Derived types and module variables.
module model
  implicit none
  type field
    integer :: id
    real, allocatable :: values(:)
    integer :: total
  end type

  type mesh
    type(field) :: inner
    integer, pointer :: links(:) => null()
  end type

  integer :: calls = 100
  real :: table(3) = [1, 2, 3]
  integer, allocatable :: workspace(:)
  integer :: linked(2) = [5, 6]
  !$omp declare target(calls, table, workspace)
  !$omp declare target link(linked)
contains
  integer function next_call()
    !$omp declare target
    calls = calls + 1
    next_call = calls
  end function
end module

program types_and_modules
  use model
  implicit none
  call components()
  call nested_components()
  call module_variables()
contains
  subroutine components()
    type(field) :: f

    f = field(7, [1., 2., 3.], 0)
    !$omp target map(to: f%id, f%values) map(from: f%total)
    f%total = f%id + int(f%values(3))
    f%values(1) = -1
    f%id = -1
    !$omp end target
    if (f%total /= 10 .or. f%id /= 7 .or. f%values(1) /= 1) error stop 'wrong components'

    !$omp target enter data map(to: f, f%values)
    !$omp target
    f%values(2) = 20
    f%total = size(f%values)
    !$omp end target
    if (f%values(2) /= 2) error stop 'the host component changed early'
    !$omp target exit data map(from: f%values, f)
    if (f%total /= 3 .or. f%values(2) /= 20) error stop 'wrong components after exit data'
  end subroutine

  subroutine nested_components()
    type(mesh), allocatable :: m
    integer, target :: links(4)

    links = [4, 3, 2, 1]
    allocate(m)
    m%inner = field(1, [10., 20., 30., 40.], 0)
    m%links => links
    !$omp target map(tofrom: m%inner%values) map(to: m%links)
    m%inner%values(1) = m%inner%values(m%links(1))
    m%links(2) = -1
    !$omp end target
    if (m%inner%values(1) /= 40 .or. links(2) /= 3) error stop 'wrong nested components'
    if (.not. associated(m%links, links)) error stop 'the host pointer component changed'
  end subroutine

  subroutine module_variables()
    integer :: got, round

    table(2) = 20
    !$omp target update to(table)
    table(2) = 0
    !$omp target map(from: got) map(to: linked)
    got = next_call() + int(table(2)) + linked(2)
    !$omp end target
    if (got /= 127 .or. calls /= 100) error stop 'wrong module variables'
    !$omp target update from(calls)
    if (calls /= 101) error stop 'wrong update of a module variable'

    do round = 1, 2
      allocate(workspace(3 * round), source=round)
      !$omp target enter data map(to: workspace)
      !$omp target
      workspace(3 * round) = workspace(1) + size(workspace)
      !$omp end target
      if (workspace(3 * round) /= round) error stop 'the host module array changed early'
      !$omp target exit data map(from: workspace)
      if (workspace(3 * round) /= 4 * round) error stop 'wrong allocatable module array'
      deallocate(workspace)
    end do
  end subroutine
end program
