! The UID routines with the specification's Fortran interfaces. libomp 22 and later take these names for routines
! with C's arguments, so this holds only for the older libomp that Debian 12 has.
! RELEASES: 22
program uids
  use omp_lib
  implicit none

  interface
    function omp_get_uid_from_device(device) result(uid)
      integer(4) :: device
      character(:), pointer :: uid
    end function

    function omp_get_uid_from_device_8(device) result(uid)
      integer(8) :: device
      character(:), pointer :: uid
    end function

    integer function omp_get_device_from_uid(uid)
      character(*) :: uid
    end function
  end interface

  integer :: device
  character(:), pointer :: uid
  character(200) :: padded

  if (omp_get_num_devices() == 0) error stop 'there is no device'
  do device = 0, omp_get_initial_device()
    uid => omp_get_uid_from_device(device)
    if (uid /= omp_get_uid_from_device_8(int(device, 8))) error stop 'the two kinds disagree'
    if (omp_get_device_from_uid(uid) /= device) error stop 'a UID does not lead back to its device'
    padded = uid
    if (omp_get_device_from_uid(padded) /= device) error stop 'trailing blanks matter'
  end do
  if (omp_get_device_from_uid('OMP_INITIAL_DEVICE') /= omp_get_initial_device()) error stop 'wrong host'
  if (omp_get_device_from_uid('no such device') /= -2) error stop 'an unknown UID names a device'
end program
