! Arrays and sections, with the fields and the physics of `marked_model` in tests/compilers.py.
module cases
  use, intrinsic :: iso_c_binding
  use ams
  implicit none
  integer, parameter :: dp = c_double, sp = c_float, n = 6
  type(c_ptr) :: seen
  integer :: mark
contains

  subroutine expect(line, holds)
    character(*), intent(in) :: line
    logical, intent(in) :: holds
    if (holds) return
    print *, line, mark, AMSGetLastError()
    error stop 9
  end subroutine

  subroutine refused(words, status)
    character(*), intent(in) :: words
    integer, intent(in) :: status
    call expect(words, status /= AMS_SUCCESS .and. index(AMSGetLastError(), words) > 0)
  end subroutine

  integer function rows_first(ins, inouts, outs) result(status)
    type(AMSTensor), intent(in) :: ins(:), inouts(:), outs(:)
    real(dp), pointer :: x(:,:), y(:), z(:,:)
    status = AMSTensorData(ins(1), x) + AMSTensorData(inouts(1), y) + AMSTensorData(outs(1), z)
    if (status /= 0) return
    seen = c_loc(z(size(z, 1), 2))
    z(:, 1) = x(:, 1) + 2 * x(:, 2) + 3 * x(:, 3)
    z(:, 2) = x(:, 2) - x(:, 3)
    y = x(:, 1) + 2 * y
  end function

  ! x is in single precision and has its rows last.
  integer function mixed(ins, inouts, outs) result(status)
    type(AMSTensor), intent(in) :: ins(:), inouts(:), outs(:)
    real(sp), pointer :: x(:,:)
    real(dp), pointer :: y(:), z(:,:)
    status = AMSTensorData(ins(1), x) + AMSTensorData(inouts(1), y) + AMSTensorData(outs(1), z)
    if (status /= 0) return
    seen = c_loc(z(size(z, 1), 2))
    z(:, 1) = x(1, :) + 2 * x(2, :) + 3 * x(3, :)
    z(:, 2) = x(2, :) - x(3, :)
    y = x(1, :) + 2 * y
  end function

  pure function inputs() result(x)
    real(dp) :: x(n, 3)
    integer :: i
    x = reshape([(mod(i, 2), i = 1, n), (i, i = 1, n), (10 - i, i = 1, n)], shape(x))
  end function

  ! y started as 3.
  subroutine verify(name, y, z)
    character(*), intent(in) :: name
    real(dp), intent(in) :: y(n), z(n, 2)
    real(dp) :: x(n, 3), added(n)
    x = inputs()
    added = merge(mark, 0, x(:, 1) < 0.5)
    call expect(name, all(abs(z(:, 1) - (added + x(:, 1) + 2 * x(:, 2) + 3 * x(:, 3))) < 1e-9))
    call expect(name, all(abs(z(:, 2) - (added + x(:, 2) - x(:, 3))) < 1e-9))
    call expect(name, all(abs(y - (added + x(:, 1) + 6)) < 1e-9))
  end subroutine

  subroutine sections(executor)
    integer(AMSExecutor), intent(in) :: executor
    real(dp), target :: x(-1:n + 1, 5), y(2, n), z(2 * n, 3)
    real(sp), target :: last(4, n)
    x(n:1:-1, 1:5:2) = inputs()
    y = 3
    z = -1
    call expect("sections", 0 == AMSExecute(executor, rows_first, &
      [AMSTensorView(x(n:1:-1, 1:5:2))], [AMSTensorView(y(2, :))], [AMSTensorView(z(::2, 2:))]))
    call verify("sections", y(2, :), z(::2, 2:))
    call expect("around them", all(z(2::2, :) < 0) .and. all(z(:, 1) < 0) .and. all(y(1, :) < 4))
    call expect("no copy", c_associated(seen, c_loc(z(2 * n - 1, 3))) .eqv. mark == 0)

    last(2:, :) = real(transpose(inputs()), sp)
    call expect("rows last", 0 == AMSExecute(executor, mixed, &
      [AMSTensorView(last(2:, :), rows_last=.true.)], [AMSTensorView(y(1, :))], &
      [AMSTensorView(z(:n, :2))]))
    call verify("rows last", y(1, :), z(:n, :2))

    call expect("no rows", 0 == AMSExecute(executor, rows_first, [AMSTensorView(x(1:0, :3))], &
      [AMSTensorView(y(1, 1:0))], [AMSTensorView(z(1:0, :2))]))
    call expect("one row", 0 == AMSExecute(executor, rows_first, [AMSTensorView(x(n:n, ::2))], &
      [AMSTensorView(y(1, 1:1))], [AMSTensorView(z(1:1, ::2))]))
    call expect("its result", nint(z(1, 3)) == -8)
    call refused("is AMS_DOUBLE of rank 2, but was taken for AMS_SINGLE", AMSExecute(executor, &
      mixed, [AMSTensorView(x(n:1:-1, ::2))], [AMSTensorView(y(2, :))], [AMSTensorView(z(:n, 2:))]))
    call refused("outs[0] has 12 rows", AMSExecute(executor, mixed, &
      outs=[AMSTensorView(z(:, 2:))], ins=[AMSTensorView(x(1:n, ::2))]))
  end subroutine

  subroutine components(executor)
    integer(AMSExecutor), intent(in) :: executor
    type :: cell
      real(dp) :: before = 0, y = 3, after = 0
    end type
    type(cell), target :: cells(n)
    real(dp), target :: x(n, 3), z(n, 2)
    x = inputs()
    call expect("components", 0 == AMSExecute(executor, rows_first, [AMSTensorView(x)], &
      [AMSTensorView(cells(1)%y, cells(n)%y, n)], [AMSTensorView(z)]))
    call verify("components", [cells%y], z)
    call refused("evenly spaced", AMSExecute(executor, rows_first, [AMSTensorView(x)], &
      [AMSTensorView(cells(1)%y, cells(n - 1)%y, n)], [AMSTensorView(z)]))
  end subroutine

  subroutine grids(executor)
    integer(AMSExecutor), intent(in) :: executor
    real(sp), target :: x(3, 3, 1, 2)
    real(dp), target :: y(0:4, 1, 0:3), z(3, 1, 2, 2)
    x = reshape(real(transpose(inputs()), sp), shape(x))
    y = 3
    call expect("grids", 0 == AMSExecute(executor, mixed, [AMSTensorView(x, rows_last=.true.)], &
      [AMSTensorView(y(1:3, :, 1:2))], [AMSTensorView(z)], row_dims=3))
    call verify("grids", reshape(y(1:3, :, 1:2), [n]), reshape(z, [n, 2]))
    call expect("ghost cells", count(y > 4) == n)
    call expect("no copy", c_associated(seen, c_loc(z(3, 1, 2, 2))) .eqv. mark == 0)
  end subroutine

end module

program arrays
  use cases
  implicit none
  integer :: model, found
  integer(AMSExecutor) :: executor
  type(AMSStats) :: stats
  character(:), allocatable :: name
  character(40) :: padded = "model.safetensors"

  call expect("no error yet", len(AMSGetLastError()) == 0)
  call expect("init", AMSInit() == 0)
  do mark = 0, 100, 100
    if (mark == 0) then
      call expect("register", AMSRegisterAbstractModel("d   ", model=model) == 0)
      call expect("query", AMSQueryModel("d", found) == 0 .and. found == model)
      call refused("[0.5, -1.0]", AMSSetTolerances(model, 2, atol=[0.5_dp, -1.0_dp]))
      call expect("tolerance", AMSSetTolerance(model, atol=1e-3_dp) == 0)
    else
      call expect("register", AMSRegisterAbstractModel("m", 0.5_dp, padded, .false., model) == 0)
    end if
    call expect("create", AMSCreateExecutor(model, 0, 1, executor) == 0)
    call sections(executor)
    call components(executor)
    call grids(executor)
    call expect("stats", AMSGetStats(executor, stats) == 0)
    call expect("counts", stats%rows == 25 .and. stats%surrogate_rows == 12 * mark / 100)
    call expect("times", stats%total_seconds > stats%physics_seconds)
    call expect("database", AMSGetDatabaseName(executor, name) == 0)
    call expect("has no name", len(name) == 0)
    call expect("destroy", AMSDestroyExecutor(executor) == 0)
    call refused("not a live executor", AMSDestroyExecutor(executor))
  end do
  call refused("nowhere", AMSConfigureFSDatabase(AMS_HDF5, "nowhere"))
  call refused("MPI", AMSCreateDistributedExecutor(model, 0, executor=executor))
  call expect("choose", AMSSetAllocator(AMS_HOST, "HOST ") == 0)
  call expect("allocator", AMSGetAllocatorName(AMS_HOST, name) == 0)
  call expect("its name", name == "HOST")
  call expect("finalize", AMSFinalize() == 0)
  print '(a)', "passed"
end program
