! Subroutines of one cell, integers, seven axes, and the functions around a call.
module routines
  use, intrinsic :: iso_fortran_env, only: int64, real32, real64
  use ams
  implicit none
  integer :: calls = 0
contains

  subroutine expect(condition, what)
    logical, intent(in) :: condition
    character(*), intent(in) :: what
    if (condition) return
    print *, what, ": ", AMSGetLastError()
    error stop 9
  end subroutine

  ! The physics of `marked_model` in tests/compilers.py.
  subroutine marked(x, y, z)
    integer, intent(in) :: x(3)
    real(real64), intent(inout) :: y
    real(real32), intent(out) :: z(2)
    calls = calls + 1
    z = [x(1) + 2 * x(2) + 3 * x(3), x(2) - x(3)]
    y = x(1) + 2 * y
  end subroutine

  subroutine transposes(a, b, flag, at, bt)
    real(real64), intent(in) :: a(2, 3), b(2, 3)
    integer(int64), intent(out) :: flag
    real(real64), intent(out) :: at(3, 2), bt(3, 2)
    at = transpose(a)
    bt = transpose(b)
    flag = huge(flag) - 1
  end subroutine

  integer function doubles(ins, inouts, outs) result(status)
    type(AMSTensor), intent(in) :: ins(:), inouts(:), outs(:)
    integer, pointer :: a(:,:,:,:,:,:,:)
    status = size(ins) + size(outs) + AMSTensorData(inouts(1), a)
    if (status == 0) a = 2 * a
  end function

  integer function product_of(ins, inouts, outs) result(status)
    type(AMSTensor), intent(in) :: ins(:), inouts(:), outs(:)
    real(real64), pointer :: x(:,:), y(:)
    status = size(inouts) + AMSTensorData(ins(1), x)
    if (status == 0) status = AMSTensorData(outs(1), y)
    if (status == 0) y = x(:, 1) * x(:, 2)
  end function

  integer function unmark(inputs, outputs) result(status)
    real(real64), intent(in) :: inputs(*)
    real(real64), intent(inout) :: outputs(*)
    outputs(:3) = outputs(:3) - 99
    status = merge(1, 0, inputs(2) > 10)
  end function

end module

program by_cell
  use routines
  implicit none
  integer, target :: x(0:5, 0:4, 3), seven(4, 2, 1, 2, 3, 1, 2)
  real(real64), target :: y(4, 3), a(5, 2, 3), b(2, 3, 5), at(3, 2, 5), bt(5, 3, 2)
  real(real32), target :: z(2, 4, 3)
  integer(int64), target :: flag(5)
  integer(AMSExecutor) :: executor
  real(real64) :: rows, derivatives(2, 1, 5)
  integer :: model, i, j, n, mark

  x = 99
  do j = 1, 3
    do i = 1, 4
      n = i + 4 * (j - 1)
      x(i, j, :) = [mod(n, 2), n, 10 - n]
      y(i, j) = n
    end do
  end do
  call expect(AMSInit() == 0, "init")
  call expect(AMSRegisterAbstractModel("marked", 0.5d0, "model.safetensors", model=model) == 0, "")
  call expect(AMSSetCorrection(model, unmark) == 0, "correction")
  call expect(AMSCreateExecutor(model, executor=executor) == 0, "executor")
  call expect(AMSExecuteCells(executor, marked, row_dims=2, ins=[AMSTensorView(x(1:4, 1:3, :))], &
    inouts=[AMSTensorView(y)], outs=[AMSTensorView(z, rows_last=.true.)]) == 0, "grid")
  do j = 1, 3
    do i = 1, 4
      n = i + 4 * (j - 1)
      mark = merge(1, 0, mod(n, 2) == 0 .and. n <= 10)
      call expect(nint(y(i, j)) == mark + mod(n, 2) + 2 * n, "y")
      call expect(nint(z(2, i, j)) == mark + 2 * n - 10, "z")
    end do
  end do
  call expect(AMSGetCounter(executor, "surrogate_rows", rows) == 0, "counter")
  call expect(calls == 7 .and. nint(rows) == 5, "only the misses")

  call random_number(a)
  call random_number(b)
  call expect(AMSRegisterAbstractModel("matrices", model=model) == 0, "register")
  call expect(AMSSetOutputNames(model, [character(5) :: "flag", "A", "B"]) == 0, "names")
  call expect(AMSOpen("matrices", 1d-3, executor=executor) == 0, "open")
  call expect(AMSMonitorStart("cells ") == 0, "start")
  call expect(AMSExecuteCells(executor, transposes, &
    ins=[AMSTensorView(a), AMSTensorView(b, .true.)], &
    outs=[AMSTensorView(flag), AMSTensorView(at, .true.), AMSTensorView(bt)]) == 0, "matrices")
  call expect(AMSMonitorStop("cells") == 0, "stop")
  call expect(AMSMonitorCount("steps") == 0, "count")
  do i = 1, 5
    call expect(all(abs(at(:, :, i) - transpose(a(i, :, :))) <= 0), "rows first to rows last")
    call expect(all(abs(bt(i, :, :) - transpose(b(:, :, i))) <= 0), "rows last to rows first")
  end do
  call expect(all(flag == huge(flag) - 1), "flag")

  call expect(AMSRegisterAbstractModel("product", model=model) == 0, "register")
  call expect(AMSSetSmooth(model, .true.) == 0, "smooth")
  call expect(AMSOpen("product", 1d-3, executor=executor) == 0, "open")
  call expect(AMSHold(executor) == 0, "hold")
  call expect(AMSJacobian(executor, product_of, ins=[AMSTensorView(a(:, :, 1))], &
    outs=[AMSTensorView(a(:, 1, 2))], derivatives=derivatives) == 0, "jacobian")
  call expect(AMSRelease(executor) == 0, "release")
  call expect(all(abs(derivatives(1, 1, :) - a(:, 2, 1)) < 1d-8), "derivatives")

  seven = 3
  call expect(AMSOpen("seven", atol=0.1d0, executor=executor) == 0, "open")
  call expect(AMSExecute(executor, doubles, &
    inouts=[AMSTensorView(seven(4:1:-2, :, :, :, 2:, :, :))]) == 0, "seven axes")
  call expect(all(seven(2::2, :, :, :, 2:, :, :) == 6) .and. count(seven == 6) == 32, "section")
  call expect(AMSFinalize() == 0, "finalize")
  print '(a)', "passed"
end program
