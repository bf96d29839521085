! The device routines from Fortran. Flang's omp_lib lacks those for UIDs, so the program declares them, bound to the
! C names.
program routines
  use iso_c_binding
  use omp_lib
  implicit none

  interface
    type(c_ptr) function uid_of(device) bind(c, name='omp_get_uid_from_device')
      import
      integer(c_int), value :: device
    end function

    integer(c_int) function device_of(uid) bind(c, name='omp_get_device_from_uid')
      import
      type(c_ptr), value :: uid
    end function
  end interface

  if (omp_get_num_devices() == 0) error stop 'there is no device'
  call uids()
  call memory()
contains
  subroutine uids()
    integer :: device

    do device = 0, omp_get_initial_device()
      if (device_of(uid_of(device)) /= device) error stop 'a C UID does not lead back to its device'
    end do
  end subroutine

  subroutine memory()
    integer, target :: a(4), b(4)
    integer :: device, host
    type(c_ptr) :: block
    integer(c_size_t), parameter :: bytes = 16, start = 0

    device = omp_get_default_device()
    host = omp_get_initial_device()
    a = 0
    b = [1, 2, 3, 4]
    block = omp_target_alloc(bytes, device)
    if (omp_target_memcpy(block, c_loc(b), bytes, start, start, device, host) /= 0) error stop 'no copy in'
    if (omp_target_associate_ptr(c_loc(a), block, bytes, start, device) /= 0) error stop 'no association'
    !$omp target map(tofrom: a)
    a(1) = a(3) + a(4)
    !$omp end target
    if (omp_target_disassociate_ptr(c_loc(a), device) /= 0) error stop 'no disassociation'
    if (omp_target_memcpy(c_loc(b), block, bytes, start, start, host, device) /= 0) error stop 'no copy out'
    if (any(a /= 0) .or. any(b /= [7, 2, 3, 4])) error stop 'wrong values in associated memory'
    call omp_target_free(block, device)
  end subroutine
end program
