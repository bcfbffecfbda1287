  ! What the views of all kinds and ranks share.

  type(AMSTensor) function described(dtype, lengths, rows_last) result(t)
    integer, intent(in) :: dtype
    integer(i8), intent(in) :: lengths(:)
    logical, intent(in), optional :: rows_last
    t%c%dtype = dtype
    t%c%ndim = size(lengths)
    t%c%shape(:size(lengths)) = lengths
    if (present(rows_last)) t%rows_last = rows_last
  end function

  subroutine keep(t, words)
    type(AMSTensor), intent(inout) :: t
    integer(i8), intent(in) :: words(:)
    t%kept(:size(words)) = words
    t%keeps_pointer = .true.
  end subroutine

  ! The indices of the last element along an axis, or for axis 0 of the first element.
  function corner(c, axis, ndim) result(at)
    type(c_tensor), intent(in) :: c
    integer, intent(in) :: axis, ndim
    integer(i8) :: at(ndim)
    at = 1
    if (axis > 0) at(axis) = c%shape(axis)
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
      steps = (c%shape(axis) - 1) * merge(4, 8, c%dtype == AMS_SINGLE .or. c%dtype == AMS_INT32)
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
