! Strings, polymorphic arrays and strided arrays: all their elements move, and nothing between them does.
module shapes
  implicit none
  type base
    integer :: id = 0
  end type
  type, extends(base) :: wide
    integer :: extra(7) = 0
  end type
  type label
    integer :: n = 0
    character(:), allocatable :: text
  end type
  type bag
    integer, allocatable :: items(:)
  end type
  type, extends(bag) :: sack
    integer :: weight = 0
  end type
contains
  include "expect.inc"

  subroutine strings()
    character(:), allocatable :: word, words(:)
    character(3), allocatable :: codes(:)
    type(label) :: l
    word = 'longitude'
    words = ['north', 'south', 'east ', 'west ']
    codes = ['abc', 'def', 'ghi', 'jkl']
    l%text = 'latitude'
    !$omp target data map(word, words(2:3), codes(2:3), l%text)
    !$omp target map(word, words(2:3), codes(2:3), l%text)
    word(9:9) = 'E'
    words(3)(5:5) = words(2)(5:5)
    codes(3)(3:3) = codes(2)(1:1)
    l%text(8:8) = 'E'
    !$omp end target
    call expect(word == 'longitude', 'a string came back early')
    words(1) = 'NORTH'
    !$omp end target data
    call expect(word == 'longitudE' .and. l%text == 'latitudE', 'a part of a string was lost')
    call expect(all(words == ['NORTH', 'south', 'easth', 'west ']) .and. codes(3) == 'ghd', 'wrong strings')
  end subroutine

  subroutine number(a)
    class(base) :: a(:)
    integer :: i
    !$omp target map(a)
    do i = 1, size(a)
      a(i)%id = a(i)%id + i
    end do
    !$omp end target
  end subroutine

  subroutine number_middle(a)
    class(base) :: a(:)
    !$omp target map(a(2:3))
    a(3)%id = a(2)%id + 10
    !$omp end target
  end subroutine

  integer function last_extra(w)
    type(wide) :: w
    !$omp target map(present, alloc: w) map(from: last_extra)
    last_extra = w%extra(7)
    !$omp end target
  end function

  subroutine polymorphic()
    type(wide) :: w(6)
    class(base), allocatable :: one
    call number(w(1:6:2))
    call number_middle(w)
    call expect(all(w%id == [1, 0, 10, 0, 3, 0]), 'wrong polymorphic elements')
    allocate(one, source=wide(1, 7))
    !$omp target data map(to: one)
    select type (one)
    type is (wide)
      one%extra = 0
      call expect(last_extra(one) == 7, 'the extension of a type did not move')
    end select
    !$omp end target data
  end subroutine

  subroutine fill(x, value)
    integer :: x(:), value, i
    !$omp target
    do i = 1, size(x)
      x(i) = value + i
    end do
    !$omp end target
  end subroutine

  subroutine add(x, y)
    integer :: x(:), y(:), i
    !$omp target map(x) map(to: y)
    do i = 1, size(x)
      x(i) = x(i) + y(i)
    end do
    !$omp end target
  end subroutine

  subroutine negate_inside(x, around)
    integer, target :: x(:, :, :), around(:, :, :)
    integer :: i, j, k
    !$omp target data map(x)
    !$omp target
    do k = 1, size(x, 3)
      do j = 1, size(x, 2)
        do i = 1, size(x, 1)
          x(i, j, k) = -x(i, j, k)
        end do
      end do
    end do
    !$omp end target
    call expect(all(x == 1), 'a strided array came back early')
    around(1, 3, 3) = 50
    !$omp end target data
  end subroutine

  subroutine strided()
    integer :: a(4, 5), i
    integer, target :: cube(4, 4, 4)
    a = 0
    call fill(a(2, :), 0)
    call fill(a(3, 5:1:-2), 10)
    call add(a(2, :), a(3, :))
    call expect(all(a(2, :) == [14, 2, 15, 4, 16]) .and. all(a(3, :) == [13, 0, 12, 0, 11]), 'wrong rows')
    call expect(all(a(1, :) == 0) .and. all(a(4, :) == 0), 'another row changed')
    cube = 1
    call negate_inside(cube(2:3, 2:3, 2:3), cube)
    call expect(count(cube == -1) == 8 .and. all(cube(2:3, 2:3, 2:3) == -1), 'wrong interior')
    call expect(cube(1, 3, 3) == 50, 'a gap came back')
  end subroutine

  subroutine updates(row, n)
    integer :: row, n, i, j
    integer, allocatable, target :: a(:, :)
    integer, pointer :: p(:)
    allocate(a(0:3, 6), source=0)
    !$omp target data map(to: a)
    !$omp target
    do j = 1, 6
      do i = 0, 3
        a(i, j) = 1
      end do
    end do
    !$omp end target
    !$omp target update from(a(row, 1:n))
    call expect(all(a(row, 1:n) == 1) .and. sum(a) == n, 'wrong update of a row')
    a = 0
    !$omp target update from(a(1:2, :))
    call expect(all(a(1:2, :) == 1) .and. sum(a) == 12, 'wrong update of two rows')
    a = 0
    !$omp target update from(a(1, 3:5))
    call expect(all(a(1, 3:5) == 1) .and. sum(a) == 3, 'wrong update of a part of a row')
    a = 0
    p => a(3, 2:6:2)
    !$omp target update from(p)
    call expect(all(p == 1) .and. sum(a) == 3, 'wrong update through a strided pointer')
    !$omp end target data
  end subroutine
end module

program spans
  use shapes
  call strings()
  call polymorphic()
  call strided()
  call updates(2, 4)
end program
