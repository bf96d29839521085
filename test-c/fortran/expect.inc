! For the `contains` part of a test's module.
subroutine expect(condition, what)
  logical :: condition
  character(*) :: what
  if (.not. condition) error stop what
end subroutine
