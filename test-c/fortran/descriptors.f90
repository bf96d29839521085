! Allocatables, pointers, sections and assumed shapes: the data moves, and each side keeps its own descriptor.
program descriptors
  implicit none
  call allocatables()
  call not_allocated()
  call pointers()
  call sections()
  call assumed_shapes()
  call device_addresses()
contains
  subroutine allocatables()
    real(8), allocatable, target :: t(:, :)
    integer, allocatable :: scalar
    integer :: round, bounds(2)
    integer(8) :: address

    do round = 1, 3
      allocate(t(-round:round, 0:4 * round), source=1d0)
      address = loc(t)
      !$omp target enter data map(to: t)
      !$omp target map(from: bounds)
      bounds(1) = lbound(t, 1)
      bounds(2) = ubound(t, 2)
      t(-round, 2) = t(-round, 2) + round
      !$omp end target
      if (any(bounds /= [-round, 4 * round])) error stop 'wrong bounds on the device'
      if (any(t /= 1)) error stop 'the host array changed before an update'
      !$omp target update from(t)
      if (loc(t) /= address) error stop 'an update left a device address in the descriptor'
      if (t(-round, 2) /= 1 + round) error stop 'wrong value after update from'
      t(0, 0) = 50
      !$omp target update to(t)
      t(0, 0) = 0
      !$omp target
      t(0, 1) = t(0, 0) + 1
      !$omp end target
      !$omp target exit data map(from: t)
      if (loc(t) /= address .or. t(0, 1) /= 51) error stop 'wrong value after exit data'
      deallocate(t)
    end do

    scalar = 5
    !$omp target data map(tofrom: scalar)
    !$omp target
    ! To assign to the allocatable itself, a kernel needs Flang's runtime, which is not packaged for GPUs.
    associate (value => scalar)
      value = value + 1
    end associate
    !$omp end target
    if (scalar /= 5) error stop 'the host scalar changed early'
    !$omp end target data
    if (scalar /= 6) error stop 'wrong allocatable scalar'
  end subroutine

  subroutine not_allocated()
    integer, allocatable :: none(:), empty(:)
    integer :: answers(2)

    allocate(empty(0))
    !$omp target map(to: none, empty) map(from: answers)
    answers(1) = merge(1, 0, allocated(none))
    answers(2) = size(empty)
    !$omp end target
    if (any(answers /= 0) .or. allocated(none) .or. .not. allocated(empty)) error stop 'wrong allocation status'
  end subroutine

  subroutine pointers()
    integer, target :: first(4), second(6)
    integer, pointer :: p(:)

    first = 1
    second = 2
    p => first
    !$omp target map(tofrom: p)
    p(4) = size(p)
    !$omp end target
    p => second(3:5)
    !$omp target data map(tofrom: second)
    !$omp target map(tofrom: p)
    p(1) = 10 * size(p)
    !$omp end target
    if (second(3) /= 2) error stop 'a pointer did not find the mapping of its target'
    !$omp end target data
    if (first(4) /= 4 .or. second(3) /= 30) error stop 'wrong values through a pointer'
    if (.not. associated(p, second(3:5))) error stop 'the host pointer changed'
  end subroutine

  subroutine sections()
    integer :: fixed(10, 3), i
    integer, allocatable :: grown(:)

    fixed = 0
    grown = [(i, i = 1, 20)]
    !$omp target map(tofrom: fixed(:, 2:3)) map(to: grown(11:15))
    fixed(10, 3) = grown(11) + grown(15)
    grown(12) = -1
    !$omp end target
    if (fixed(10, 3) /= 26 .or. grown(12) /= 12) error stop 'wrong sections'

    !$omp target data map(to: grown)
    !$omp target
    do i = 1, 20
      grown(i) = -i
    end do
    !$omp end target
    !$omp target update from(grown(4:5))
    !$omp end target data
    if (any(grown(3:6) /= [3, -4, -5, 6])) error stop 'wrong update of a section'
  end subroutine

  ! Each call has a new descriptor, often at the same address.
  subroutine add(a, amount)
    integer :: a(:), amount, i
    !$omp target teams distribute parallel do
    do i = 1, size(a)
      a(i) = a(i) + amount
    end do
  end subroutine

  subroutine map_for_long(a)
    integer :: a(:)
    !$omp target enter data map(to: a)
  end subroutine

  subroutine unmap(a)
    integer :: a(:)
    !$omp target exit data map(from: a)
  end subroutine

  subroutine assumed_shapes()
    integer :: short(3), long(50)

    short = 0
    long = 0
    call map_for_long(short)
    call map_for_long(long)
    call add(short, 1)
    call add(long, 2)
    call add(long(11:20), 3)
    if (any(short /= 0) .or. any(long /= 0)) error stop 'a dummy argument did not find its mapping'
    call unmap(long)
    call unmap(short)
    if (any(short /= 1) .or. sum(long) /= 130 .or. long(11) /= 5) error stop 'wrong values through dummy arguments'
  end subroutine

  subroutine device_addresses()
    use iso_c_binding
    use omp_lib
    integer, allocatable, target :: a(:)
    type(c_ptr) :: host, device

    allocate(a(8), source=3)
    host = c_loc(a)
    !$omp target data map(to: a)
    !$omp target data use_device_addr(a)
    device = c_loc(a)
    !$omp end target data
    if (.not. c_associated(device, omp_get_mapped_ptr(host, omp_get_default_device()))) error stop 'wrong address'
    !$omp end target data
    if (c_associated(device, host) .or. .not. c_associated(host, c_loc(a))) error stop 'the addresses are mixed up'
    if (omp_target_is_present(host, omp_get_default_device()) /= 0) error stop 'the array stayed mapped'
  end subroutine
end program
