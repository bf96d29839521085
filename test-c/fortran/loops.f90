! Descriptors that are mapped again and again at one address, each time for other data.
program loops
  implicit none
  integer, allocatable :: resident(:), passing(:)
  integer :: round, total

  resident = [(0, round = 1, 20)]
  !$omp target enter data map(to: resident)
  do round = 1, 200
    call add(resident(1 + mod(round, 3):12), round, total)
    if (total /= 12 - mod(round, 3)) error stop 'the device has stale bounds'
    passing = [(round, total = 1, 1 + mod(round, 4))]
    call add(passing, 1, total)
    if (total /= size(passing) .or. any(passing /= round + 1)) error stop 'the device has stale data'
  end do
  if (any(resident /= 0)) error stop 'the device has no copy of its own'
  !$omp target exit data map(from: resident)
  if (any(resident(3:12) /= 200 * 201 / 2) .or. any(resident(13:) /= 0)) error stop 'wrong sums'
contains
  subroutine add(values, amount, count)
    integer, intent(inout) :: values(:)
    integer, intent(in) :: amount
    integer, intent(out) :: count
    integer :: i
    !$omp target map(tofrom: values) map(from: count)
    count = size(values)
    do i = 1, count
      values(i) = values(i) + amount
    end do
    !$omp end target
  end subroutine
end program
