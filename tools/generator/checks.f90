! The start of each generated Fortran program.
module checks
  use iso_c_binding
  use omp_lib
  implicit none
  private
  public :: expect, check_part, check_kernel, note_device_address, check_device_address

  integer :: step, done, values(1000)
  character(1000) :: presence
  integer(c_intptr_t) :: addresses(1000)
  type(c_ptr) :: device_address
contains
  subroutine fail(number, what)
    integer, intent(in) :: number
    character(*), intent(in) :: what
    print '(a, i0, 2a)', 'step ', number, ': ', trim(what)
    stop 1, quiet=.true.
  end subroutine

  ! Says what the calls of check_part that follow must find.
  subroutine expect(number, letters, integers)
    integer, intent(in) :: number, integers(*)
    character(*), intent(in) :: letters
    step = number
    presence = letters
    values(:len(letters)) = integers(:len(letters))
    done = 0
  end subroutine

  ! Step 0 sets the values, and notes where they are.
  subroutine check_part(name, part, length)
    character(*), intent(in) :: name
    type(*), target :: part(*)
    !dir$ ignore_tkr (r) part
    integer, intent(in) :: length
    integer, pointer :: integers(:)
    character(200) :: what
    integer :: i
    logical :: is_present
    call c_f_pointer(c_loc(part), integers, [length])
    do i = 1, length
      done = done + 1
      if (step == 0) then
        addresses(done) = loc(integers(i))
        integers(i) = values(done)
      end if
      if (loc(integers(i)) /= addresses(done)) call fail(step, 'the descriptor of ' // name // ' has changed')
      if (integers(i) /= values(done)) then
        write(what, '(a, i0, 3a, i0, a, i0)') 'integer ', i, ' of ', name, ' is ', integers(i), ', not ', values(done)
        call fail(step, what)
      end if
      is_present = omp_target_is_present(c_loc(integers(i)), omp_get_default_device()) /= 0
      if (presence(done:done) == merge('n', 'y', is_present)) then
        write(what, '(a, i0, 4a)') 'integer ', i, ' of ', name, ' is ', merge('present', 'absent ', is_present)
        call fail(step, what)
      end if
    end do
  end subroutine

  ! A kernel puts the address of its `seen` before the sums.
  subroutine check_kernel(number, seen, count, sums)
    integer, intent(in) :: number, count, sums(0:count)
    integer(8), intent(in) :: seen(0:count)
    character(200) :: what
    integer :: i
    if (seen(0) == loc(seen)) call fail(number, 'the kernel ran on the host')
    do i = 1, count
      write(what, '(a, i0, a, i0, a, i0)') "the kernel's sum ", i, ' is ', seen(i), ', not ', sums(i)
      if (seen(i) /= sums(i)) call fail(number, what)
    end do
  end subroutine

  subroutine note_device_address(host)
    integer, target :: host(*)
    device_address = omp_get_mapped_ptr(c_loc(host), omp_get_default_device())
  end subroutine

  subroutine check_device_address(number, array)
    integer, intent(in) :: number
    integer, target :: array(*)
    if (.not. c_associated(c_loc(array), device_address)) call fail(number, "not the device's address")
  end subroutine
end module
