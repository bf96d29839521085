! Flang's CPU kernels get their teams, threads and loops from the runtime.
! NEEDS: cpu
program kernels
  use omp_lib
  implicit none
  integer :: trips

  call identity()
  do trips = 0, 1001, 143
    call loops(trips)
  end do
  call loops(1)
  call reductions()
  call clauses()
  call absurd_counts()
  call assignment_by_flangs_runtime()
  !$omp parallel num_threads(3)
  call identity()
  call reductions()
  !$omp end parallel
contains
  subroutine identity()
    integer :: device, seen(5), strangers
    logical :: on_host

    do device = 0, omp_get_num_devices() - 1
      strangers = 0
      call omp_set_default_device(device) ! Flang 21 has no device clause
      !$omp target map(from: seen, on_host) map(tofrom: strangers)
      on_host = omp_is_initial_device()
      seen(1) = omp_get_device_num()
      seen(2) = omp_get_thread_num()
      seen(3) = omp_get_num_threads()
      seen(4) = omp_get_team_num()
      seen(5) = omp_get_num_teams()
      !$omp parallel num_threads(2)
      if (omp_is_initial_device() .or. omp_get_device_num() /= seen(1)) strangers = 1
      !$omp end parallel
      !$omp end target
      if (on_host .or. any(seen /= [device, 0, 1, 0, 1]) .or. strangers /= 0) error stop 'not an initial thread'
    end do
    call omp_set_default_device(0)
    if (device == 0 .or. .not. omp_is_initial_device()) error stop 'the host is confused'
  end subroutine

  subroutine assignment_by_flangs_runtime()
    integer, allocatable :: scalar

    scalar = 5
    !$omp target map(tofrom: scalar)
    scalar = scalar + merge(0, 1, omp_is_initial_device())
    !$omp end target
    if (scalar /= 6) error stop 'wrong allocatable scalar'
  end subroutine

  ! Each form visits each iteration once, and no other.
  subroutine loops(n)
    integer :: n, i, j, visits(0:1002)
    integer(8) :: wide

    visits = 0
    !$omp target data map(tofrom: visits)
    !$omp target teams distribute parallel do num_teams(3) num_threads(3)
    do i = 1, n
      visits(i) = visits(i) + 1
    end do
    !$omp target teams distribute num_teams(4)
    do i = n, 1, -1
      visits(i) = visits(i) + 1
    end do
    !$omp target parallel do num_threads(4) schedule(static, 7)
    do i = 1, n
      visits(i) = visits(i) + 1
    end do
    !$omp target teams distribute parallel do
    do wide = 1, int(n, 8)
      visits(wide) = visits(wide) + 1
    end do
    !$omp target teams distribute num_teams(2)
    do j = 0, 10
      !$omp parallel do num_threads(2)
      do i = 100 * j + 1, min(100 * j + 100, n)
        visits(i) = visits(i) + 1
      end do
    end do
    if (any(visits /= 0)) error stop 'a loop ran on the host'
    !$omp end target data
    if (any(visits(1:n) /= 5) .or. sum(visits) /= 5 * n) error stop 'an iteration was missed or repeated'
  end subroutine

  subroutine reductions()
    integer :: i, j, cells, peak
    real(8) :: total

    cells = 1000
    peak = 0
    total = 0.5d0
    !$omp target teams distribute parallel do collapse(2) num_teams(3) num_threads(2) &
    !$omp   reduction(+: cells, total) reduction(max: peak)
    do j = 1, 11
      do i = 1, 37
        cells = cells + 1
        total = total + i
        peak = max(peak, 100 * j + i)
      end do
    end do
    if (cells /= 1407 .or. total /= 7733.5d0 .or. peak /= 1137) error stop 'wrong reduction over teams'
    !$omp target parallel do num_threads(3) reduction(+: cells) map(tofrom: cells)
    do i = 1, 100
      cells = cells + i
    end do
    if (cells /= 6457) error stop 'wrong reduction over threads'
  end subroutine

  subroutine clauses()
    integer :: threads, teams(0:2), counts(0:2), limit, i, sizes(64)
    logical :: never

    !$omp target parallel num_threads(5) map(from: threads)
    if (omp_get_thread_num() == 4) threads = omp_get_num_threads()
    !$omp end target parallel
    if (threads /= 5) error stop 'num_threads was not honoured'

    never = threads < 0
    !$omp target parallel num_threads(5) if(parallel: never) map(from: threads)
    threads = omp_get_num_threads()
    !$omp end target parallel
    if (threads /= 1) error stop 'if was not honoured'

    teams = 0
    counts = 0
    !$omp target teams num_teams(3) map(tofrom: teams, counts)
    teams(omp_get_team_num()) = teams(omp_get_team_num()) + 1
    counts(omp_get_team_num()) = omp_get_num_teams()
    !$omp end target teams
    if (any(teams /= 1) .or. any(counts /= 3)) error stop 'num_teams was not honoured'

    !$omp target teams distribute parallel do num_teams(1) thread_limit(2) num_threads(8) map(from: sizes, limit)
    do i = 1, 64
      sizes(i) = omp_get_num_threads()
      if (i == 1) limit = omp_get_thread_limit()
    end do
    if (any(sizes > 2) .or. limit /= 2) error stop 'thread_limit was not honoured'
  end subroutine

  subroutine absurd_counts()
    integer :: i, total

    total = 0
    !$omp target teams distribute parallel do num_teams(1000000) num_threads(1000000) reduction(+: total)
    do i = 1, 1000
      total = total + i
    end do
    if (total /= 500500) error stop 'wrong result with absurd counts'
  end subroutine
end program
