! use_device_addr gives the device's address and the host's bounds, and the host reads no device memory to learn them.
module cases
  use iso_c_binding
  use omp_lib
  implicit none
  integer, allocatable, target :: send(:, :)
contains
  include "expect.inc"

  type(c_ptr) function mapped(host)
    type(c_ptr), value :: host
    mapped = omp_get_mapped_ptr(host, omp_get_default_device())
    call expect(c_associated(mapped) .and. .not. c_associated(mapped, host), 'the data is not on the device')
  end function

  subroutine of_a_module_array()
    type(c_ptr) :: host, device
    allocate(send(-1:2, 3), source=1)
    host = c_loc(send(0, 2))
    !$omp target enter data map(to: send)
    device = mapped(host)
    !$omp target data use_device_addr(send)
    call expect(c_associated(c_loc(send(0, 2)), device), 'wrong address of a module array')
    call expect(all(lbound(send) == [-1, 1]) .and. size(send) == 12, 'wrong bounds')
    !$omp target has_device_addr(send)
    send(0, 2) = 5
    !$omp end target
    !$omp end target data
    call expect(c_associated(c_loc(send(0, 2)), host) .and. send(0, 2) == 1, 'the host array changed')
    !$omp target exit data map(from: send)
    call expect(send(0, 2) == 5, 'has_device_addr did not reach the mapping')
    deallocate(send)
  end subroutine

  subroutine with_a_map()
    integer, allocatable, target :: a(:)
    integer, pointer :: p(:)
    type(c_ptr) :: host
    allocate(a(6), source=1)
    p => a(3:)
    host = c_loc(a(3))
    !$omp target data map(a) use_device_addr(a)
    call expect(c_associated(c_loc(a(3)), mapped(host)), 'wrong address beside a map')
    !$omp target data use_device_addr(p)
    call expect(c_associated(c_loc(p), mapped(host)) .and. size(p) == 4, 'wrong address of a pointer')
    !$omp end target data
    !$omp end target data
    call expect(omp_target_is_present(host, omp_get_default_device()) == 0, 'the array stayed mapped')
  end subroutine

  recursive subroutine of_a_dummy(x, rest, hosts)
    integer, target :: x(:), rest(:, :)
    type(c_ptr) :: hosts(:)
    !$omp target data use_device_addr(x)
    if (size(hosts) > 1) call of_a_dummy(rest(:, 1), rest(:, 2:), hosts(2:))
    call expect(c_associated(c_loc(x), mapped(hosts(1))), 'wrong address of a dummy')
    !$omp end target data
  end subroutine

  subroutine of_dummies()
    integer, target :: a(4, 3)
    type(c_ptr) :: hosts(3)
    integer :: column
    do column = 1, 3
      hosts(column) = c_loc(a(1, column))
    end do
    !$omp target data map(alloc: a)
    call of_a_dummy(a(:, 1), a(:, 2:), hosts)
    !$omp end target data
  end subroutine

  subroutine of_what_is_not_mapped()
    integer, allocatable, target :: a(:), none(:)
    type(c_ptr) :: host
    allocate(a(2))
    host = c_loc(a)
    !$omp target data use_device_addr(a, none)
    call expect(c_associated(c_loc(a), host) .and. .not. allocated(none), 'what is absent must keep its address')
    !$omp end target data
  end subroutine
end module

program device_addresses
  use cases
  call of_a_module_array()
  call with_a_map()
  call of_dummies()
  call of_what_is_not_mapped()
end program
