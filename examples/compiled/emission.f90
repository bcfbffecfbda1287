! The emission of a hot layer in three bands of frequency, on a grid with ghost cells.
!
!     gfortran -O2 $(ams config --fortran-source) emission.f90 -o emission $(ams config --libs)
!     ams run -- ./emission [STEPS]     # 0 steps: until the surrogate has answered 20,000 rows
module radiation
  use, intrinsic :: iso_fortran_env, only: real64
  use ams
  implicit none
contains

  ! Planck's law times the layer's emissivity, integrated over each band.
  pure function bands(temperature, depth)
    real(real64), intent(in) :: temperature, depth
    real(real64) :: bands(3), energy
    integer, parameter :: points = 250
    integer :: band, i
    bands = 0
    do band = 1, 3
      do i = 1, points
        energy = band + (i - 0.5_real64) / points
        bands(band) = bands(band) + &
          (1 - exp(-depth / energy)) * energy**3 / (exp(energy / temperature) - 1) / points
      end do
    end do
  end function

  integer function physics(ins, inouts, outs) result(status)
    type(AMSTensor), intent(in) :: ins(:), inouts(:), outs(:)
    real(real64), pointer :: temperature(:), depth(:), emitted(:,:)
    integer :: row
    status = size(inouts) ! there are none
    if (status == 0) status = AMSTensorData(ins(1), temperature)
    if (status == 0) status = AMSTensorData(ins(2), depth)
    if (status == 0) status = AMSTensorData(outs(1), emitted)
    if (status /= 0) return
    do row = 1, size(temperature)
      emitted(:, row) = bands(temperature(row), depth(row))
    end do
  end function

  subroutine check(status)
    integer, intent(in) :: status
    if (status == AMS_SUCCESS) return
    print '(2a)', "emission: ", AMSGetLastError()
    error stop 1
  end subroutine

end module

program emission
  use radiation
  implicit none
  integer, parameter :: nx = 25, ny = 20
  real(real64), target :: temperature(0:nx + 1, 0:ny + 1), depth(nx, ny), emitted(3, nx, ny)
  integer(AMSExecutor) :: executor
  type(AMSStats) :: stats, before
  integer :: model, i, steps = 6000, step = 0, checked = 0, wrong = 0
  character(16) :: word

  call get_command_argument(1, word)
  if (word /= "") read (word, *) steps
  call check(AMSInit())
  call check(AMSRegisterAbstractModel("emission", model=model))
  call check(AMSSetTolerance(model, rtol=1e-3_real64))
  call check(AMSCreateExecutor(model, executor=executor))
  call check(AMSGetStats(executor, stats))

  do while (merge(step < steps, stats%surrogate_rows < 20000, steps > 0))
    step = step + 1
    call random_number(temperature)
    call random_number(depth)
    temperature = 1 + temperature
    depth = 0.5 + 2 * depth

    before = stats
    call check(AMSExecute(executor, physics, row_dims=2, &
      ins=[AMSTensorView(temperature(1:nx, 1:ny)), AMSTensorView(depth)], &
      outs=[AMSTensorView(emitted, rows_last=.true.)]))
    call check(AMSGetStats(executor, stats))

    do i = 1, merge(10, 0, stats%surrogate_rows > before%surrogate_rows)
      checked = checked + 1
      if (any(abs(emitted(:, i, 2) / bands(temperature(i, 2), depth(i, 2)) - 1) > 1e-3)) &
        wrong = wrong + 1
    end do
  end do
  print '(4(a, i0), a)', "emission: the surrogate answered ", stats%surrogate_rows, " of ", &
    stats%rows, " rows; ", wrong, " of ", checked, " checked rows were off"
  call check(AMSFinalize())
end program
