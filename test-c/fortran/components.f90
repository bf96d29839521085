! Components of records that live anywhere, entered piece by piece: a kernel reaches them, and nothing else is present.
module records
  use iso_c_binding
  use omp_lib
  implicit none
  type settings
    integer :: n = 0
    real(8), allocatable :: h(:)
    real(8), pointer :: p(:) => null()
    integer :: k = 0
  end type
  type view
    integer, pointer :: p(:) => null()
    integer :: n = 0
  end type
  type domain
    integer :: id = 0
    type(settings), allocatable :: blocks(:)
    type(settings), pointer :: link => null()
  end type
  type particle
    integer :: id
    real(8) :: depth
  end type

  type(settings), allocatable, target :: control, list(:)
  type(domain), target :: world
  integer, target :: bystander(100)
contains
  include "expect.inc"

  logical function is_present(address)
    integer(8), value :: address
    is_present = omp_target_is_present(transfer(address, c_null_ptr), omp_get_default_device()) /= 0
  end function

  subroutine of_a_module_record()
    integer, allocatable :: before(:), after(:)
    allocate(before(4), control, after(4))
    allocate(control%h(5), source=1d0)
    !$omp target enter data map(to: control%h)
    call expect(.not. (is_present(loc(bystander)) .or. is_present(loc(before)) .or. is_present(loc(after))), 'a bystander')
    !$omp target map(control%h)
    control%h(5) = size(control%h)
    !$omp end target
    call expect(control%h(5) == 1, 'the component came back early')
    control%n = 8
    !$omp target exit data map(from: control%h)
    call expect(control%h(5) == 5, 'the component did not come back')
    call expect(control%n == 8, 'a component that was not named came back')
    call expect(.not. is_present(loc(control%n)), 'the record stayed')
    deallocate(control)
  end subroutine

  subroutine update_of_one_member()
    allocate(control)
    !$omp target enter data map(to: control)
    !$omp target
    control%n = 1
    control%k = 2
    !$omp end target
    control%n = 7
    !$omp target update from(control%k)
    call expect(control%k == 2 .and. control%n == 7, 'an update moved another member')
    !$omp target exit data map(delete: control)
    deallocate(control)
  end subroutine

  subroutine delete_keeps_the_record()
    allocate(control)
    !$omp target enter data map(to: control)
    allocate(control%p(3), source=2d0)
    !$omp target enter data map(to: control%p)
    !$omp target
    control%k = int(control%p(3))
    !$omp end target
    !$omp target exit data map(delete: control%p)
    call expect(.not. is_present(loc(control%p)) .and. is_present(loc(control%k)), 'delete took the record')
    deallocate(control%p)
    !$omp target exit data map(from: control)
    call expect(control%k == 2 .and. .not. associated(control%p), 'wrong record after delete')
    deallocate(control)
  end subroutine

  subroutine of_two_elements()
    allocate(list(4))
    allocate(list(1)%h(2), list(3)%h(3), source=1d0)
    !$omp target map(list(3)%h, list(1)%h)
    list(1)%h(2) = size(list(3)%h)
    list(3)%h(3) = size(list(1)%h)
    !$omp end target
    call expect(list(1)%h(2) == 3 .and. list(3)%h(3) == 2, 'wrong components of two elements')
    deallocate(list)
  end subroutine

  subroutine of_an_element_of_a_section()
    allocate(world%blocks(3))
    !$omp target enter data map(to: world%blocks(1:2))
    allocate(world%blocks(2)%p(3), source=1d0)
    !$omp target enter data map(to: world%blocks(2)%p)
    call expect(.not. is_present(loc(world%blocks(3))), 'an element beyond the section is present')
    !$omp target map(world%blocks(2)%p)
    world%blocks(2)%p(3) = 6
    !$omp end target
    !$omp target exit data map(from: world%blocks(2)%p)
    call expect(world%blocks(2)%p(3) == 6 .and. is_present(loc(world%blocks(1))), 'wrong component within a section')
    deallocate(world%blocks(2)%p)
    !$omp target exit data map(release: world%blocks(1:2))
    deallocate(world%blocks)
  end subroutine

  subroutine at_depth()
    allocate(world%blocks(2), world%link)
    allocate(world%blocks(2)%h(3), world%link%p(4), source=1d0)
    !$omp target data map(world%blocks(2)%h, world%link%p)
    call expect(.not. is_present(loc(bystander)) .and. .not. is_present(loc(world%id)), 'a bystander at depth')
    !$omp target map(world%blocks(2)%h, world%link%p)
    world%blocks(2)%h(3) = 3
    world%link%p(4) = 4
    !$omp end target
    call expect(world%link%p(4) == 1, 'a nested component came back early')
    !$omp end target data
    call expect(world%blocks(2)%h(3) == 3 .and. world%link%p(4) == 4, 'wrong nested components')
    deallocate(world%link%p)
    deallocate(world%blocks, world%link)
  end subroutine

  subroutine member_of_an_element(n)
    type(particle), pointer :: p(:)
    integer :: n
    allocate(p(4), source=particle(1, 1d0))
    !$omp target data map(p(n)%depth)
    call expect(.not. is_present(loc(p(1))), 'another element is present')
    !$omp target map(p(n)%depth)
    p(n)%depth = 9
    !$omp end target
    p(n)%id = 5
    !$omp end target data
    call expect(p(n)%depth == 9 .and. p(n)%id == 5, 'wrong member of an element')
    deallocate(p)
  end subroutine

  ! Its descriptor has the record's address.
  subroutine first_component()
    type(view) :: v
    integer :: seen
    allocate(v%p(3), source=2)
    v%n = 10
    !$omp target enter data map(to: v)
    !$omp target enter data map(to: v%p)
    v%p = -1
    !$omp target map(from: seen)
    seen = v%n + v%p(3)
    !$omp end target
    !$omp target exit data map(release: v%p)
    call expect(seen == 12 .and. is_present(loc(v%n)), 'wrong first component')
    !$omp target exit data map(release: v)
    deallocate(v%p)
  end subroutine

  subroutine enter(this)
    class(settings) :: this
    !$omp target enter data map(to: this%h)
  end subroutine

  subroutine leave(this)
    class(settings) :: this
    !$omp target exit data map(from: this%h)
  end subroutine

  subroutine double(this)
    class(settings) :: this
    !$omp target map(this%h)
    this%h(2) = 2 * this%h(2)
    !$omp end target
  end subroutine

  subroutine of_class_dummies()
    type(settings) :: one, other
    allocate(one%h(2), source=1d0)
    allocate(other%h(3), source=5d0)
    call enter(one)
    call enter(other)
    call double(one)
    call double(other)
    call expect(one%h(2) == 1, 'a class dummy did not find its mapping')
    call leave(one)
    call leave(other)
    call expect(one%h(2) == 2 .and. other%h(2) == 10, 'wrong components of class dummies')
  end subroutine

  subroutine allocate_on_device(x)
    type(settings) :: x
    !$omp target enter data map(alloc: x)
  end subroutine

  ! The record ends in padding, which a mapper does not name.
  subroutine as_a_dummy_and_as_an_element()
    allocate(list(2))
    call allocate_on_device(list(1))
    call expect(is_present(loc(list(2)) - 1) .and. .not. is_present(loc(list(2))), 'wrong extent of a record')
    !$omp target exit data map(delete: list(1))
    deallocate(list)
  end subroutine

  subroutine with_the_whole_record()
    allocate(control)
    allocate(control%h(2), source=1d0)
    control%n = 3
    !$omp target data map(control%h, control)
    !$omp target
    control%k = control%n
    control%h(1) = 4
    !$omp end target
    call expect(control%k == 0, 'the record came back early')
    !$omp end target data
    call expect(control%k == 3 .and. control%h(1) == 4, 'wrong record with its component')
    deallocate(control)
  end subroutine
end module

program components
  use records
  call of_a_module_record()
  call update_of_one_member()
  call delete_keeps_the_record()
  call of_two_elements()
  call of_an_element_of_a_section()
  call at_depth()
  call member_of_an_element(3)
  call first_component()
  call of_class_dummies()
  call as_a_dummy_and_as_an_element()
  call with_the_whole_record()
end program
