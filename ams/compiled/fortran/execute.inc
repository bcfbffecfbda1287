  ! Fills `outs` and updates `inouts`. With `row_dims`, that many axes are a grid of rows, which
  ! the physics sees as one axis.
  recursive integer function AMSExecute(executor, physics, ins, inouts, outs, row_dims) &
      result(status)
    integer(AMSExecutor), intent(in) :: executor
    procedure(AMSPhysics) :: physics
    type(AMSTensor), intent(in), optional :: ins(:), inouts(:), outs(:)
    integer, intent(in), optional :: row_dims
    type(one_call), target :: this
    type(c_tensor), allocatable :: c(:)
    integer :: a, b
    this%physics => physics
    call join_fields(ins, inouts, outs, integer_or(row_dims, 1), this%given, c, a, b)
    status = c_execute(executor, integer_or(row_dims, 1), c_funloc(callback), c_loc(this), c(:a), &
      a, c(a + 1:b), b - a, c(b + 1:), size(c) - b)
  end function

  ! AMSExecute, which also fills derivatives(input column, output column, row).
  recursive integer function AMSJacobian(executor, physics, ins, inouts, outs, derivatives) &
      result(status)
    integer(AMSExecutor), intent(in) :: executor
    procedure(AMSPhysics) :: physics
    type(AMSTensor), intent(in), optional :: ins(:), inouts(:), outs(:)
    real(c_double), intent(out) :: derivatives(*)
    type(one_call), target :: this
    type(c_tensor), allocatable :: c(:)
    integer :: a, b
    this%physics => physics
    call join_fields(ins, inouts, outs, 1, this%given, c, a, b)
    status = c_jacobian(executor, c_funloc(callback), c_loc(this), c(:a), a, c(a + 1:b), b - a, &
      c(b + 1:), size(c) - b, derivatives)
  end function

  ! Lists all fields, also as C takes them. The ins end at `a`, and the inouts at `b`.
  subroutine join_fields(ins, inouts, outs, row_dims, given, c, a, b)
    type(AMSTensor), intent(in), optional :: ins(:), inouts(:), outs(:)
    integer, intent(in) :: row_dims
    type(AMSTensor), allocatable, intent(out) :: given(:)
    type(c_tensor), allocatable, intent(out) :: c(:)
    integer, intent(out) :: a, b
    integer :: i
    allocate (given(0))
    if (present(ins)) given = ins
    a = size(given)
    if (present(inouts)) given = [given, inouts]
    b = size(given)
    if (present(outs)) given = [given, outs]
    allocate (c(size(given)))
    do i = 1, size(c)
      c(i) = for_c(given(i), row_dims)
    end do
  end subroutine

  ! C wants the rows first. A grid's axes are reversed, so that it flattens without a copy.
  type(c_tensor) function for_c(t, row_dims) result(c)
    type(AMSTensor), intent(in) :: t
    integer, intent(in) :: row_dims
    c = reversed(t%c, merge(t%c%ndim, min(row_dims, t%c%ndim), t%rows_last))
    c%location = t%location
    c%pack_column_major = merge(0, 1, t%rows_last)
  end function

  ! The caller's own view, or one of packed rows, which are contiguous in Fortran's order.
  type(AMSTensor) function from_c(c, given) result(t)
    type(c_tensor), intent(in) :: c
    type(AMSTensor), intent(in) :: given
    if (c_associated(c%data, given%c%data) .and. c%ndim == given%c%ndim) then
      t = given
    else
      t%c = reversed(c, merge(c%ndim, 0, given%rows_last))
      t%rows_last = given%rows_last
      t%location = c%location
    end if
  end function

  type(c_tensor) function reversed(c, axes)
    type(c_tensor), intent(in) :: c
    integer, intent(in) :: axes
    reversed = c
    reversed%shape(:axes) = c%shape(axes:1:-1)
    reversed%strides(:axes) = c%strides(axes:1:-1)
  end function

  recursive integer(c_int) function callback(args, ins, n_ins, inouts, n_inouts, outs, n_outs) &
      result(status) bind(C, name="")
    type(c_ptr), value :: args
    integer(c_int), value :: n_ins, n_inouts, n_outs
    type(c_tensor), intent(in) :: ins(n_ins), inouts(n_inouts), outs(n_outs)
    type(one_call), pointer :: this
    type(c_tensor) :: c(n_ins + n_inouts + n_outs)
    type(AMSTensor) :: t(size(c))
    integer :: i
    call c_f_pointer(args, this)
    c = [ins, inouts, outs]
    do i = 1, size(c)
      t(i) = from_c(c(i), this%given(i))
    end do
    status = this%physics(t(:n_ins), t(n_ins + 1:n_ins + n_inouts), t(n_ins + n_inouts + 1:))
  end function
