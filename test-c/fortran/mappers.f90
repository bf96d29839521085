! A named mapper. Flang 21 passes only the allocatable component that a region uses, in place of the record.
! RELEASES: 22-
program mappers
  implicit none
  type field
    integer :: id
    real, allocatable :: values(:)
    integer :: total
  end type
  !$omp declare mapper(deep: field :: x) map(x%id, x%values, x%total)
  type(field) :: f

  f = field(2, [1., 2., 3.], 0)
  !$omp target map(mapper(deep), to: f)
  f%values(1) = -1
  !$omp end target
  !$omp target map(mapper(deep), tofrom: f)
  f%values(3) = f%values(1) + f%id * 10
  f%total = 1
  !$omp end target
  if (any(f%values /= [1, 2, 21]) .or. f%total /= 1) error stop 'wrong values through a mapper'
end program
