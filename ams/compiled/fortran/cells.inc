  ! AMSExecute with a subroutine of one cell. It takes an argument for each of the ins, the inouts
  ! and the outs, in that order: a scalar, or an array of explicit shape for a field that has more
  ! axes than the rows'.
  recursive integer function AMSExecuteCells(executor, routine, ins, inouts, outs, row_dims) &
      result(status)
    integer(AMSExecutor), intent(in) :: executor
    procedure() :: routine
    type(AMSTensor), intent(in), optional :: ins(:), inouts(:), outs(:)
    integer, intent(in), optional :: row_dims
    type(cell_call), target :: this
    type(AMSTensor), allocatable :: given(:)
    type(c_tensor), allocatable :: c(:)
    integer :: a, b
    call join_fields(ins, inouts, outs, integer_or(row_dims, 1), given, c, a, b)
    if (size(c) > MAX_CELL_FIELDS) error stop "AMSExecuteCells takes at most 32 fields"
    this%routine => routine
    this%fields = size(c)
    status = c_cells(executor, integer_or(row_dims, 1), c_funloc(cell_callback), c_loc(this), &
      c(:a), a, c(a + 1:b), b - a, c(b + 1:), size(c) - b)
  end function

  ! Fortran passes addresses, whatever the types, and a subroutine ignores those beyond its last
  ! argument. So this one call serves any of them.
  recursive integer(c_int) function cell_callback(args, fields) result(status) bind(C, name="")
    type(c_ptr), value :: args
    type(c_ptr), intent(in) :: fields(*)
    type(cell_call), pointer :: this
    type :: address
      integer(c_int8_t), pointer :: to
    end type
    type(address) :: p(MAX_CELL_FIELDS)
    integer :: i
    call c_f_pointer(args, this)
    do i = 1, MAX_CELL_FIELDS
      call c_f_pointer(fields(min(i, this%fields)), p(i)%to)
    end do
    call this%routine( &
      p(1)%to, p(2)%to, p(3)%to, p(4)%to, p(5)%to, p(6)%to, p(7)%to, p(8)%to, &
      p(9)%to, p(10)%to, p(11)%to, p(12)%to, p(13)%to, p(14)%to, p(15)%to, p(16)%to, &
      p(17)%to, p(18)%to, p(19)%to, p(20)%to, p(21)%to, p(22)%to, p(23)%to, p(24)%to, &
      p(25)%to, p(26)%to, p(27)%to, p(28)%to, p(29)%to, p(30)%to, p(31)%to, p(32)%to)
    status = 0
  end function
