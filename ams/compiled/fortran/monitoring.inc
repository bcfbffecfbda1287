  integer function AMSSetOutputNames(model, names) result(status)
    integer, intent(in) :: model
    character(*), intent(in) :: names(:)
    character(kind=c_char), target :: letters(len(names) + 1, size(names))
    type(c_ptr) :: pointers(size(names))
    integer :: i
    do i = 1, size(names)
      letters(:len_trim(names(i)) + 1, i) = transfer(trim(names(i)) // c_null_char, letters)
      pointers(i) = c_loc(letters(1, i))
    end do
    status = c_names(model, size(names), pointers)
  end function

  integer function AMSGetCounter(executor, name, value) result(status)
    integer(AMSExecutor), intent(in) :: executor
    character(*), intent(in) :: name
    real(c_double), intent(out) :: value
    status = c_counter(executor, trim(name) // c_null_char, value)
  end function

  integer function AMSMonitorStart(tag) result(status)
    character(*), intent(in) :: tag
    status = c_start(trim(tag) // c_null_char)
  end function

  integer function AMSMonitorStop(tag) result(status)
    character(*), intent(in) :: tag
    status = c_stop(trim(tag) // c_null_char)
  end function

  integer function AMSMonitorCount(tag, amount) result(status)
    character(*), intent(in) :: tag
    real(c_double), intent(in), optional :: amount
    status = c_count(trim(tag) // c_null_char, real_or(amount, 1.0_c_double))
  end function
