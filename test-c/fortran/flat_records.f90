! Flang gives a mapper even to records that hold no descriptor. They move as plain data, and users' mappers still apply.
module cases
  implicit none
  type point
    integer(1) :: tag = 0
    real(8) :: x(2) = 0
  end type
  type body
    type(point) :: corners(2)
    integer :: id = 0
  end type
  type pair
    integer :: sent = 0, kept = 0
  end type
  !$omp declare mapper(pair :: p) map(p%sent)
  type cloud
    integer :: n = 0
    type(point), allocatable :: points(:)
  end type
contains
  include "expect.inc"

  subroutine resident()
    type(body), allocatable :: bodies(:)
    integer :: round
    allocate(bodies(50))
    !$omp target data map(bodies(11:40))
    do round = 1, 3
      !$omp target
      bodies(40)%id = bodies(40)%id + 1
      bodies(11)%corners(2)%x(2) = round
      !$omp end target
    end do
    call expect(bodies(40)%id == 0, 'flat records came back early')
    !$omp end target data
    call expect(bodies(40)%id == 3 .and. bodies(11)%corners(2)%x(2) == 3, 'wrong flat records')
  end subroutine

  subroutine with_a_users_mapper()
    type(pair) :: pairs(3)
    integer :: round
    do round = 1, 2
      !$omp target data map(pairs)
      !$omp target
      pairs(2)%sent = round
      !$omp end target
      pairs(2)%kept = -round
      !$omp end target data
      call expect(pairs(2)%sent == round .and. pairs(2)%kept == -round, 'a mapper was passed over')
    end do
  end subroutine

  subroutine as_a_component()
    type(cloud) :: c
    integer :: n
    do n = 5, 8
      allocate(c%points(n))
      c%points(n)%tag = 3
      !$omp target map(c)
      c%points(n)%x(2) = c%points(n)%tag + size(c%points)
      !$omp end target
      call expect(c%points(n)%x(2) == 3 + n, 'wrong component of flat records')
      deallocate(c%points)
    end do
  end subroutine
end module

program flat_records
  use cases
  call resident()
  call with_a_users_mapper()
  call as_a_component()
end program
