! A reduction is missing, a work array is shared, the host reads its old copy, and a boundary comes back unwritten.
! FLAGS: -g -O0
! RELEASES: 22-
! NEEDS: checker
! EXIT: 3
! STDERR: races.f90:19\b && write 'total' without synchronising
! STDERR: races.f90:24\b && write 'work' at offset
! STDERR: races.f90:46\b && old copy of 'field
! STDERR: races.f90:49\b && 16 bytes of 'heat
program races
  implicit none
  real(8) :: total, work(3), heat(50)
  real(8), allocatable :: field(:)
  integer :: i, count

  allocate (field(200), source=1d0)
  total = 0
  count = 0
  !$omp target teams distribute parallel do map(to: field) map(tofrom: total)
  do i = 1, 200
    total = total + field(i)
  end do

  !$omp target teams distribute parallel do map(tofrom: field, work)
  do i = 1, 200
    work(1) = i
    work(2) = 2*i
    field(i) = work(1) + work(2)
  end do

  !$omp target teams distribute parallel do map(to: field) reduction(+: total)
  do i = 1, 200
    total = total + field(i)
  end do
  !$omp target teams distribute parallel do map(tofrom: count)
  do i = 1, 200
    !$omp atomic
    count = count + 1
  end do

  !$omp target data map(tofrom: field)
  !$omp target teams distribute parallel do
  do i = 1, 200
    field(i) = -field(i)
  end do
  print *, field(7), count
  !$omp end target data

  !$omp target teams distribute parallel do map(from: heat)
  do i = 2, 49
    heat(i) = i
  end do
end program
