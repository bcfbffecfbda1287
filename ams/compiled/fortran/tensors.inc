  ! Views of arrays, and pointers to them. Fortran 2008 needs a procedure for each kind and rank.

  type(AMSTensor) function described(dtype, lengths, rows_last) result(t)
    integer, intent(in) :: dtype
    integer(i8), intent(in) :: lengths(:)
    logical, intent(in), optional :: rows_last
    t%c%dtype = dtype
    t%c%ndim = size(lengths)
    t%c%shape(:size(lengths)) = lengths
    if (present(rows_last)) t%rows_last = rows_last
  end function

  ! Finds the strides from the addresses of the first element and of the last along each axis.
  subroutine locate(c, corners)
    type(c_tensor), intent(inout) :: c
    type(c_ptr), intent(in) :: corners(0:)
    integer(i8) :: distance, steps
    integer :: axis
    c%data = corners(0)
    do axis = 1, ubound(corners, 1)
      distance = transfer(corners(axis), 0_c_intptr_t) - transfer(corners(0), 0_c_intptr_t)
      steps = (c%shape(axis) - 1) * merge(4, 8, c%dtype == AMS_SINGLE)
      c%strides(axis) = 1
      if (steps < 1) cycle
      c%strides(axis) = distance / steps
      if (mod(distance, steps) /= 0) c%ndim = UNEVEN
    end do
  end subroutine

  integer function checked(c, dtype, ndim) result(status)
    type(c_tensor), intent(in) :: c
    integer, intent(in) :: dtype, ndim
    type(c_ptr) :: data
    status = c_data(c, dtype, ndim, data)
  end function

  type(AMSTensor) function view_s1(a, rows_last) result(t)
    real(c_float), target :: a(:)
    logical, intent(in), optional :: rows_last
    t = described(AMS_SINGLE, shape(a, i8), rows_last)
    t%s1 => a
    if (size(a) > 0) call locate(t%c, [c_loc(a(1)), c_loc(a(size(a,1)))])
  end function

  type(AMSTensor) function view_s2(a, rows_last) result(t)
    real(c_float), target :: a(:,:)
    logical, intent(in), optional :: rows_last
    t = described(AMS_SINGLE, shape(a, i8), rows_last)
    t%s2 => a
    if (size(a) > 0) call locate(t%c, [c_loc(a(1,1)), c_loc(a(size(a,1),1)), c_loc(a(1,size(a,2)))])
  end function

  type(AMSTensor) function view_s3(a, rows_last) result(t)
    real(c_float), target :: a(:,:,:)
    logical, intent(in), optional :: rows_last
    t = described(AMS_SINGLE, shape(a, i8), rows_last)
    t%s3 => a
    if (size(a) > 0) call locate(t%c, [c_loc(a(1,1,1)), c_loc(a(size(a,1),1,1)), &
      c_loc(a(1,size(a,2),1)), c_loc(a(1,1,size(a,3)))])
  end function

  type(AMSTensor) function view_s4(a, rows_last) result(t)
    real(c_float), target :: a(:,:,:,:)
    logical, intent(in), optional :: rows_last
    t = described(AMS_SINGLE, shape(a, i8), rows_last)
    t%s4 => a
    if (size(a) > 0) call locate(t%c, [c_loc(a(1,1,1,1)), c_loc(a(size(a,1),1,1,1)), &
      c_loc(a(1,size(a,2),1,1)), c_loc(a(1,1,size(a,3),1)), c_loc(a(1,1,1,size(a,4)))])
  end function

  type(AMSTensor) function view_d1(a, rows_last) result(t)
    real(c_double), target :: a(:)
    logical, intent(in), optional :: rows_last
    t = described(AMS_DOUBLE, shape(a, i8), rows_last)
    t%d1 => a
    if (size(a) > 0) call locate(t%c, [c_loc(a(1)), c_loc(a(size(a,1)))])
  end function

  type(AMSTensor) function view_d2(a, rows_last) result(t)
    real(c_double), target :: a(:,:)
    logical, intent(in), optional :: rows_last
    t = described(AMS_DOUBLE, shape(a, i8), rows_last)
    t%d2 => a
    if (size(a) > 0) call locate(t%c, [c_loc(a(1,1)), c_loc(a(size(a,1),1)), c_loc(a(1,size(a,2)))])
  end function

  type(AMSTensor) function view_d3(a, rows_last) result(t)
    real(c_double), target :: a(:,:,:)
    logical, intent(in), optional :: rows_last
    t = described(AMS_DOUBLE, shape(a, i8), rows_last)
    t%d3 => a
    if (size(a) > 0) call locate(t%c, [c_loc(a(1,1,1)), c_loc(a(size(a,1),1,1)), &
      c_loc(a(1,size(a,2),1)), c_loc(a(1,1,size(a,3)))])
  end function

  type(AMSTensor) function view_d4(a, rows_last) result(t)
    real(c_double), target :: a(:,:,:,:)
    logical, intent(in), optional :: rows_last
    t = described(AMS_DOUBLE, shape(a, i8), rows_last)
    t%d4 => a
    if (size(a) > 0) call locate(t%c, [c_loc(a(1,1,1,1)), c_loc(a(size(a,1),1,1,1)), &
      c_loc(a(1,size(a,2),1,1)), c_loc(a(1,1,size(a,3),1)), c_loc(a(1,1,1,size(a,4)))])
  end function

  type(AMSTensor) function ends_s(first, last, rows) result(t)
    real(c_float), target :: first, last
    integer, intent(in) :: rows
    real(c_float), pointer :: between(:)
    t = described(AMS_SINGLE, [int(rows, i8)])
    call locate(t%c, [c_loc(first), c_loc(last)])
    if (t%c%strides(1) < 1) t%c%ndim = UNEVEN
    if (t%c%ndim == UNEVEN .or. rows < 1) return
    call c_f_pointer(c_loc(first), between, [t%c%strides(1) * (rows - 1) + 1])
    t%s1 => between(::t%c%strides(1))
  end function

  type(AMSTensor) function ends_d(first, last, rows) result(t)
    real(c_double), target :: first, last
    integer, intent(in) :: rows
    real(c_double), pointer :: between(:)
    t = described(AMS_DOUBLE, [int(rows, i8)])
    call locate(t%c, [c_loc(first), c_loc(last)])
    if (t%c%strides(1) < 1) t%c%ndim = UNEVEN
    if (t%c%ndim == UNEVEN .or. rows < 1) return
    call c_f_pointer(c_loc(first), between, [t%c%strides(1) * (rows - 1) + 1])
    t%d1 => between(::t%c%strides(1))
  end function

  integer function data_s1(t, p) result(status)
    type(AMSTensor), intent(in) :: t
    real(c_float), pointer, intent(out) :: p(:)
    p => t%s1
    status = checked(t%c, AMS_SINGLE, 1)
    if (status == 0 .and. .not. associated(p)) call c_f_pointer(t%c%data, p, t%c%shape(:1))
  end function

  integer function data_s2(t, p) result(status)
    type(AMSTensor), intent(in) :: t
    real(c_float), pointer, intent(out) :: p(:,:)
    p => t%s2
    status = checked(t%c, AMS_SINGLE, 2)
    if (status == 0 .and. .not. associated(p)) call c_f_pointer(t%c%data, p, t%c%shape(:2))
  end function

  integer function data_s3(t, p) result(status)
    type(AMSTensor), intent(in) :: t
    real(c_float), pointer, intent(out) :: p(:,:,:)
    p => t%s3
    status = checked(t%c, AMS_SINGLE, 3)
    if (status == 0 .and. .not. associated(p)) call c_f_pointer(t%c%data, p, t%c%shape(:3))
  end function

  integer function data_s4(t, p) result(status)
    type(AMSTensor), intent(in) :: t
    real(c_float), pointer, intent(out) :: p(:,:,:,:)
    p => t%s4
    status = checked(t%c, AMS_SINGLE, 4)
    if (status == 0 .and. .not. associated(p)) call c_f_pointer(t%c%data, p, t%c%shape(:4))
  end function

  integer function data_d1(t, p) result(status)
    type(AMSTensor), intent(in) :: t
    real(c_double), pointer, intent(out) :: p(:)
    p => t%d1
    status = checked(t%c, AMS_DOUBLE, 1)
    if (status == 0 .and. .not. associated(p)) call c_f_pointer(t%c%data, p, t%c%shape(:1))
  end function

  integer function data_d2(t, p) result(status)
    type(AMSTensor), intent(in) :: t
    real(c_double), pointer, intent(out) :: p(:,:)
    p => t%d2
    status = checked(t%c, AMS_DOUBLE, 2)
    if (status == 0 .and. .not. associated(p)) call c_f_pointer(t%c%data, p, t%c%shape(:2))
  end function

  integer function data_d3(t, p) result(status)
    type(AMSTensor), intent(in) :: t
    real(c_double), pointer, intent(out) :: p(:,:,:)
    p => t%d3
    status = checked(t%c, AMS_DOUBLE, 3)
    if (status == 0 .and. .not. associated(p)) call c_f_pointer(t%c%data, p, t%c%shape(:3))
  end function

  integer function data_d4(t, p) result(status)
    type(AMSTensor), intent(in) :: t
    real(c_double), pointer, intent(out) :: p(:,:,:,:)
    p => t%d4
    status = checked(t%c, AMS_DOUBLE, 4)
    if (status == 0 .and. .not. associated(p)) call c_f_pointer(t%c%data, p, t%c%shape(:4))
  end function
