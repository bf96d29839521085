! Flang's teams run at once, and still add to a reduction in a fixed order.
! NEEDS: cpu host-memory
! RUN:
! RUN: OMP_NUM_THREADS=5
program reductions
  use omp_lib
  implicit none
  integer, parameter :: n = 300000
  real(8), allocatable :: terms(:)
  real(8) :: combined, nested, row_sum, first(2)
  integer :: i, row, launch, on_host

  allocate (terms(n))
  terms = [(real(1 - 2*mod(i, 2), 8)/(1 + mod(i, 89))*2d0**mod(i, 37), i=1, n)]
  !$omp target enter data map(to: terms)
  do launch = 1, 40
    combined = 0
    nested = 0
    on_host = 0
    !$omp target teams distribute parallel do reduction(+: combined, on_host) map(combined, on_host)
    do i = 1, n
      combined = combined + terms(i)
      if (omp_is_initial_device()) on_host = on_host + 1
    end do
    !$omp target teams distribute reduction(+: nested) private(row_sum) map(nested) num_teams(7)
    do row = 0, 99
      row_sum = 0
      !$omp parallel do reduction(+: row_sum) num_threads(2)
      do i = 1, n/100
        row_sum = row_sum + terms(row*(n/100) + i)
      end do
      nested = nested + row_sum
    end do
    if (launch == 1) first = [combined, nested]
    if (on_host /= 0) error stop 'it ran on the host'
    if (any(first /= [combined, nested])) error stop 'the bits differ between launches'
  end do
  if (any(abs(first - sum(terms)) > 1d-12*sum(abs(terms)))) error stop 'wrong sum'
  !$omp target exit data map(delete: terms)
  deallocate (terms)
end program
