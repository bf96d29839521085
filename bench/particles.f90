! Particles in a field, kept in patches of allocatable arrays, with the data traffic of a Fortran application:
! descriptors, a module variable, assumed-shape arguments, a work array and updates. The kernels are tiny and have no
! teams, so the runtime is the cost. `particles [STEPS]` prints nanoseconds per patch and step.
module patches
  implicit none
  integer, parameter :: dp = kind(1d0), patch_count = 300, particle_count = 16

  type patch
    real(dp), allocatable :: position(:), velocity(:)
  end type

  real(dp), allocatable :: field(:)
  ! The same code makes the expected result, on the host.
  logical :: offload
contains
  subroutine push(position, velocity, energy)
    real(dp), intent(inout) :: position(:), velocity(:), energy
    real(dp) :: force(particle_count)
    integer :: i

    !$omp target data if(offload) map(alloc: force)
    !$omp target if(offload)
    do i = 1, particle_count
      force(i) = -field(i) * position(i)
    end do
    !$omp end target

    !$omp target if(offload) map(tofrom: energy)
    do i = 1, particle_count
      velocity(i) = velocity(i) + 0.01_dp * force(i)
      position(i) = position(i) + 0.01_dp * velocity(i)
      energy = energy + velocity(i) * velocity(i)
    end do
    !$omp end target
    !$omp end target data
  end subroutine

  subroutine enter(values)
    real(dp), intent(in) :: values(particle_count)
    !$omp target enter data if(offload) map(to: values)
  end subroutine

  subroutine leave(values)
    real(dp), intent(inout) :: values(particle_count)
    real(dp) :: stale(particle_count)
    stale = values
    !$omp target exit data if(offload) map(from: values)
    if (offload .and. all(values == stale)) error stop 'the device has no copy of its own'
  end subroutine

  subroutine simulate(steps, positions, energy, nanoseconds)
    use omp_lib, only: omp_get_wtime
    integer, intent(in) :: steps
    real(dp), intent(out) :: positions(particle_count, patch_count), energy, nanoseconds
    ! Coprime to the number of patches: each step visits all of them, out of order.
    integer, parameter :: stride = 113
    type(patch) :: ring(patch_count)
    real(dp) :: started
    integer :: step, visit, p, i

    field = [(1 + 0.125_dp * i, i = 1, particle_count)]
    !$omp target enter data if(offload) map(to: field)
    do p = 1, patch_count
      ring(p)%position = [(real(mod(p + 3 * i, 11), dp), i = 1, particle_count)]
      ring(p)%velocity = [(0.5_dp, i = 1, particle_count)]
      call enter(ring(p)%position)
      call enter(ring(p)%velocity)
    end do

    energy = 0
    started = omp_get_wtime()
    do step = 1, steps
      field(1 + mod(step, particle_count)) = 1 + 0.25_dp * mod(step, 5)
      !$omp target update if(offload) to(field)
      do visit = 1, patch_count
        p = 1 + mod(step + visit * stride, patch_count)
        call push(ring(p)%position, ring(p)%velocity, energy)
      end do
    end do
    nanoseconds = (omp_get_wtime() - started) * 1e9_dp / steps / patch_count

    do p = 1, patch_count
      call leave(ring(p)%position)
      call leave(ring(p)%velocity)
      positions(:, p) = ring(p)%position
    end do
    !$omp target exit data if(offload) map(delete: field)
  end subroutine
end module

program particles
  use patches
  implicit none
  real(dp) :: expected(particle_count, patch_count), found(particle_count, patch_count)
  real(dp) :: expected_energy, found_energy, nanoseconds
  character(20) :: argument
  integer :: steps

  steps = 50
  if (command_argument_count() > 0) then
    call get_command_argument(1, argument)
    read (argument, *) steps
  end if
  if (steps < 1) error stop 'usage: particles [STEPS]'

  offload = .false.
  call simulate(steps, expected, expected_energy, nanoseconds)
  offload = .true.
  call simulate(steps, found, found_energy, nanoseconds)
  if (any(found /= expected) .or. found_energy /= expected_energy) error stop 'wrong result'
  print '(f0.1)', nanoseconds
end program
