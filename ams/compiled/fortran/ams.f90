! AMS for Fortran 2008. generate.sh joins this file and those that it includes into one.
! The functions are those of ams.h, with their arguments in order, and return 0 on success.
module ams
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: AMSInit, AMSFinalize, AMSGetLastError, AMSRegisterAbstractModel, AMSSetTolerance, &
    AMSSetTolerances, AMSQueryModel, AMSCreateExecutor, AMSCreateDistributedExecutor, &
    AMSDestroyExecutor, AMSTensorView, AMSTensorData, AMSExecute, AMSPhysics, AMSGetStats, &
    AMSConfigureFSDatabase, AMSGetDatabaseName, AMSSetAllocator, AMSGetAllocatorName, &
    AMSOpen, AMSExecuteCells, AMSSetOutputNames, AMSSetCorrection, AMSCorrection, AMSGetCounter, &
    AMSMonitorStart, AMSMonitorStop, AMSMonitorCount, AMSSetSmooth, AMSHold, AMSRelease, &
    AMSJacobian

  integer, parameter, public :: AMS_SUCCESS = 0, AMS_ERROR_INPUT = 1, AMS_ERROR_PHYSICS = 2, &
    AMS_ERROR_PYTHON = 3, AMS_ERROR_OTHER = 4, AMS_HOST = 0, AMS_DEVICE = 1, AMS_PINNED = 2, &
    AMS_UBALANCED = 0, AMS_BALANCED = 1, AMS_NONE = 0, AMS_HDF5 = 1, AMS_RMQ = 2
  integer, parameter, public :: AMS_VERSION_MAJOR = 0, AMS_VERSION_MINOR = 1, AMS_VERSION_PATCH = 0
  integer, parameter, public :: AMSExecutor = c_int64_t ! the kind of a handle
  integer, parameter :: i8 = c_int64_t, AMS_SINGLE = 0, AMS_DOUBLE = 1, AMS_INT32 = 3, &
    AMS_INT64 = 4, TEXT_BYTES = 4096, MAX_CELL_FIELDS = 32
  integer, parameter :: UNEVEN = -1 ! in place of a rank, for a view that cannot be made
  integer(i8), parameter :: NAN_BITS = 9221120237041090560_i8

  type, bind(C), public :: AMSStats
    integer(i8) :: calls, rows, surrogate_rows, physics_rows, no_model, not_finite, novel, &
      uncertain, recomputed, bypassed, audits, violations, sampled_out, dropped, models, withdrawn
    real(c_double) :: physics_seconds, total_seconds
  end type

  type, bind(C) :: c_tensor
    type(c_ptr) :: data = c_null_ptr
    integer(i8) :: shape(8) = 0, strides(8) = 0
    integer(c_int) :: ndim = 0, dtype = 0, location = AMS_HOST, pack_column_major = 1
  end type

  include "pointers.ranks"
  type(pointer_d7), parameter :: LARGEST_POINTER = pointer_d7(null())

  ! No pointer can be made from any strides, so a view keeps the bits of one to its array, for the
  ! physics.
  type, public :: AMSTensor
    private
    type(c_tensor) :: c ! with the axes in Fortran's order
    logical :: rows_last = .false., keeps_pointer = .false.
    integer, public :: location = AMS_HOST
    integer(i8) :: kept(storage_size(LARGEST_POINTER) / 64 + 1) = 0
  end type

  abstract interface
    integer function AMSPhysics(ins, inouts, outs)
      import
      type(AMSTensor), intent(in) :: ins(:), inouts(:), outs(:)
    end function
    ! It returns 0, or else the physics computes the row.
    integer function AMSCorrection(inputs, outputs)
      import
      real(c_double), intent(in) :: inputs(*)
      real(c_double), intent(inout) :: outputs(*)
    end function
  end interface

  type :: one_call
    procedure(AMSPhysics), pointer, nopass :: physics
    type(AMSTensor), allocatable :: given(:)
  end type

  type :: cell_call
    procedure(), pointer, nopass :: routine
    integer :: fields
  end type

  type :: correction
    procedure(AMSCorrection), pointer, nopass :: correct
  end type

  ! A view of an array or a section with the TARGET attribute. The first axis is the row, or with
  ! `rows_last` the last. A component such as cells%rho, which compilers copy when it is passed, is
  ! viewed by its ends: AMSTensorView(cells(1)%rho, cells(n)%rho, n).
  interface AMSTensorView
    module procedure ends_s, ends_d, ends_i, ends_l
    include "view_names.ranks"
  end interface

  ! Points a pointer at a tensor's elements, with the axes in the order of the caller's array.
  interface AMSTensorData
    include "data_names.ranks"
  end interface

  include "bindings.inc"

contains

  function AMSGetLastError() result(message)
    character(:), allocatable :: message
    character(kind=c_char), pointer :: letters(:)
    call c_f_pointer(c_error(), letters, [c_length(c_error())])
    allocate (character(size(letters)) :: message)
    message(:) = transfer(letters, message)
  end function

  integer function AMSRegisterAbstractModel(domain_name, threshold, surrogate_path, store_data, &
      model) result(status)
    character(*), intent(in) :: domain_name
    real(c_double), intent(in), optional :: threshold
    character(*), intent(in), optional :: surrogate_path
    logical, intent(in), optional :: store_data
    integer, intent(out) :: model
    character(:), allocatable :: path
    integer :: store
    path = c_null_char
    if (present(surrogate_path)) path = trim(surrogate_path) // c_null_char
    store = 1
    if (present(store_data)) store = merge(1, 0, store_data)
    status = c_register(trim(domain_name) // c_null_char, &
      real_or(threshold, transfer(NAN_BITS, 0.0_c_double)), path, store, model)
  end function

  integer function AMSSetTolerance(model, rtol, atol, risk) result(status)
    integer, intent(in) :: model
    real(c_double), intent(in), optional :: rtol, atol, risk
    status = AMSSetTolerances(model, 1, [real_or(rtol, 0.0_c_double)], &
      [real_or(atol, 0.0_c_double)], risk)
  end function

  integer function AMSSetTolerances(model, count, rtol, atol, risk) result(status)
    integer, intent(in) :: model, count
    real(c_double), intent(in), optional :: rtol(count), atol(count), risk
    real(c_double) :: relative(count), absolute(count)
    relative = 0
    absolute = 0
    if (present(rtol)) relative = rtol
    if (present(atol)) absolute = atol
    status = c_tolerances(model, count, relative, absolute, real_or(risk, 0.01_c_double))
  end function

  integer function AMSSetSmooth(model, smooth) result(status)
    integer, intent(in) :: model
    logical, intent(in) :: smooth
    status = c_smooth(model, merge(1, 0, smooth))
  end function

  integer function AMSSetCorrection(model, correct) result(status)
    integer, intent(in) :: model
    procedure(AMSCorrection) :: correct
    type(correction), pointer :: this
    allocate (this) ! it must last as long as any executor of the model, so it is never freed
    this%correct => correct
    status = c_correction(model, c_funloc(correction_callback), c_loc(this))
  end function

  recursive integer(c_int) function correction_callback(args, inputs, outputs) result(status) &
      bind(C, name="")
    type(c_ptr), value :: args
    real(c_double), intent(in) :: inputs(*)
    real(c_double), intent(inout) :: outputs(*)
    type(correction), pointer :: this
    procedure(AMSCorrection), pointer :: correct
    call c_f_pointer(args, this)
    correct => this%correct
    status = correct(inputs, outputs)
  end function

  integer function AMSOpen(domain_name, rtol, atol, executor) result(status)
    character(*), intent(in) :: domain_name
    real(c_double), intent(in), optional :: rtol, atol
    integer(AMSExecutor), intent(out) :: executor
    status = c_open(trim(domain_name) // c_null_char, real_or(rtol, 0.0_c_double), &
      real_or(atol, 0.0_c_double), executor)
  end function

  integer function AMSQueryModel(domain_name, model) result(status)
    character(*), intent(in) :: domain_name
    integer, intent(out) :: model
    status = c_query(trim(domain_name) // c_null_char, model)
  end function

  integer function AMSCreateExecutor(model, process_id, world_size, executor) result(status)
    integer, intent(in) :: model
    integer, intent(in), optional :: process_id, world_size
    integer(AMSExecutor), intent(out) :: executor
    status = c_create(model, integer_or(process_id, -1), integer_or(world_size, -1), executor)
  end function

  ! With mpi_f08, pass comm%MPI_VAL.
  integer function AMSCreateDistributedExecutor(model, comm, process_id, world_size, policy, &
      executor) result(status)
    integer, intent(in) :: model, comm
    integer, intent(in), optional :: process_id, world_size, policy
    integer(AMSExecutor), intent(out) :: executor
    status = c_distribute(model, comm, integer_or(process_id, -1), integer_or(world_size, -1), &
      integer_or(policy, AMS_UBALANCED), executor)
  end function

  integer function AMSConfigureFSDatabase(db_type, path) result(status)
    integer, intent(in) :: db_type
    character(*), intent(in) :: path
    status = c_configure(db_type, trim(path) // c_null_char)
  end function

  integer function AMSGetDatabaseName(executor, name) result(status)
    integer(AMSExecutor), intent(in) :: executor
    character(:), allocatable, intent(out) :: name
    character(TEXT_BYTES, c_char) :: buffer
    status = c_database(executor, buffer, len(buffer, c_size_t))
    name = buffer(:index(buffer, c_null_char) - 1)
  end function

  integer function AMSSetAllocator(resource, name) result(status)
    integer, intent(in) :: resource
    character(*), intent(in) :: name
    status = c_set_allocator(resource, trim(name) // c_null_char)
  end function

  integer function AMSGetAllocatorName(resource, name) result(status)
    integer, intent(in) :: resource
    character(:), allocatable, intent(out) :: name
    character(TEXT_BYTES, c_char) :: buffer
    status = c_allocator(resource, buffer, len(buffer, c_size_t))
    name = buffer(:index(buffer, c_null_char) - 1)
  end function

  integer function integer_or(given, otherwise) result(chosen)
    integer, intent(in), optional :: given
    integer, intent(in) :: otherwise
    chosen = otherwise
    if (present(given)) chosen = given
  end function

  real(c_double) function real_or(given, otherwise) result(chosen)
    real(c_double), intent(in), optional :: given
    real(c_double), intent(in) :: otherwise
    chosen = otherwise
    if (present(given)) chosen = given
  end function

  include "execute.inc"

  include "cells.inc"

  include "monitoring.inc"

  include "tensors.inc"
  include "views.ranks"
  include "ends.kinds"

end module
