! Pointers that move, aliases, empty arrays, absent optionals, and descriptors that die while their data stays mapped.
module cases
  use iso_c_binding
  use omp_lib
  implicit none
  real(8), allocatable, target :: heat(:)
  integer, pointer :: current(:) => null()
  integer, allocatable :: linked(:)
  !$omp declare target link(linked)
contains
  include "expect.inc"

  subroutine pointers_that_move()
    integer, target :: short(4), long(9)
    short = 1
    long = 2
    current => short
    !$omp target enter data map(to: current, long)
    current => long
    !$omp target
    current(size(current)) = 7
    !$omp end target
    call expect(long(9) == 2, 'a pointer did not find its new target')
    current => long(8:)
    !$omp target update from(current)
    call expect(long(9) == 7 .and. associated(current, long(8:)), 'wrong update through a pointer that has moved')
    !$omp target exit data map(from: current)
    call expect(associated(current, long(8:)), 'an exit changed a pointer')
    !$omp target exit data map(release: short)
  end subroutine

  subroutine aliases()
    integer, target :: x(6)
    integer, pointer :: low(:), high(:)
    x = 1
    low => x(1:4)
    high => x(3:6)
    !$omp target
    low(3) = 5
    high(4) = high(1) + 1
    !$omp end target
    !$omp target
    low(1) = 3
    x(5) = x(1) + 1
    !$omp end target
    call expect(all(x == [3, 1, 5, 1, 4, 6]), 'a write through an alias was lost')
  end subroutine

  subroutine empty_arrays(n)
    integer :: n, sizes(2)
    integer, allocatable, target :: halo(:), a(:)
    allocate(halo(0), a(4))
    !$omp target enter data map(to: halo, a(3:4))
    !$omp target map(present, alloc: halo) map(to: a(2:n)) map(from: sizes)
    sizes(1) = size(halo)
    sizes(2) = merge(1, 0, allocated(halo))
    !$omp end target
    call expect(all(sizes == [0, 1]), 'wrong empty array')
    !$omp target exit data map(delete: halo, a(3:n + 1))
    call expect(omp_target_is_present(c_loc(a(3)), omp_get_default_device()) /= 0, 'an empty section released another')
    !$omp target exit data map(delete: a(3:4))
  end subroutine

  integer function total(scalar, fixed, assumed)
    integer, optional :: scalar, fixed(3), assumed(:)
    !$omp target map(to: scalar, fixed, assumed) map(from: total)
    total = 0
    if (present(scalar)) total = total + scalar
    if (present(fixed)) total = total + fixed(3)
    if (present(assumed)) total = total + assumed(2)
    !$omp end target
  end function

  subroutine optionals()
    integer :: totals(4)
    totals(1) = total()
    totals(2) = total(1, [0, 0, 10], [0, 100])
    totals(3) = total(fixed=[0, 0, 20])
    totals(4) = total(2)
    call expect(all(totals == [0, 111, 20, 2]), 'wrong optionals')
  end subroutine

  subroutine enter_through_a_local()
    real(8), pointer :: view(:)
    view => heat
    !$omp target enter data map(to: view)
  end subroutine

  recursive subroutine use_the_stack(depth)
    integer :: depth
    real(8) :: scratch(3)
    scratch = depth
    !$omp target map(scratch)
    scratch(1) = scratch(1) + scratch(3) * heat(1)
    !$omp end target
    call expect(scratch(1) == 3 * depth, 'a dead descriptor was taken for a mapping')
    if (depth > 1) call use_the_stack(depth - 1)
  end subroutine

  recursive subroutine enter_at(depth)
    integer :: depth
    if (depth > 1) call enter_at(depth - 1)
    call enter_through_a_local()
  end subroutine

  subroutine dead_descriptors()
    allocate(heat(10), source=2d0)
    call enter_at(40)
    heat = -1
    call use_the_stack(40)
    !$omp target exit data map(delete: heat)
    deallocate(heat)
  end subroutine

  subroutine linked_allocatable()
    integer :: later
    allocate(linked(3), source=4)
    later = 0
    !$omp target map(linked, later)
    linked(3) = linked(3) + size(linked)
    later = linked(3)
    !$omp end target
    call expect(linked(3) == 7 .and. later == 7, 'wrong linked allocatable')
    deallocate(linked)
  end subroutine
end module

program association
  use cases
  call pointers_that_move()
  call aliases()
  call empty_arrays(1)
  call optionals()
  call dead_descriptors()
  call linked_allocatable()
end program
