! An update whose elements Flang leaves in doubt is refused, rather than moving others.
! FLAGS: -g
! RELEASES: 22-
! NEEDS: mistake
! EXIT: abort
! STDERR: ^omptarget error: && not contiguous && 'a\(i:j,i:j\)'
! STDERR: {fatal}
program obscure_section
  implicit none
  integer, allocatable :: a(:, :)
  integer :: i, j
  allocate(a(4, 4), source=0)
  i = 2
  j = 3
  !$omp target data map(to: a)
  !$omp target update from(a(i:j, i:j))
  !$omp end target data
end program
