! AMS for Fortran 2008. The build joins this file and those that it includes into one.
! The functions are those of ams.h, with their arguments in order, and return 0 on success.
module ams
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: AMSInit, AMSFinalize, AMSGetLastError, AMSRegisterAbstractModel, AMSSetTolerance, &
    AMSSetTolerances, AMSQueryModel, AMSCreateExecutor, AMSCreateDistributedExecutor, &
    AMSDestroyExecutor, AMSTensorView, AMSTensorData, AMSExecute, AMSPhysics, AMSGetStats, &
    AMSConfigureFSDatabase, AMSGetDatabaseName, AMSSetAllocator, AMSGetAllocatorName

  integer, parameter, public :: AMS_SUCCESS = 0, AMS_ERROR_INPUT = 1, AMS_ERROR_PHYSICS = 2, &
    AMS_ERROR_PYTHON = 3, AMS_ERROR_OTHER = 4, AMS_HOST = 0, AMS_DEVICE = 1, AMS_PINNED = 2, &
    AMS_UBALANCED = 0, AMS_BALANCED = 1, AMS_NONE = 0, AMS_HDF5 = 1, AMS_RMQ = 2
  integer, parameter, public :: AMSExecutor = c_int64_t ! the kind of a handle
  integer, parameter :: i8 = c_int64_t, AMS_SINGLE = 0, AMS_DOUBLE = 1, TEXT_BYTES = 4096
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

  ! No pointer can be made from any strides, so a view keeps one to its array for the physics.
  type, public :: AMSTensor
    private
    type(c_tensor) :: c ! with the axes in Fortran's order
    logical :: rows_last = .false.
    integer, public :: location = AMS_HOST
    real(c_float), pointer :: s1(:) => null(), s2(:,:) => null(), s3(:,:,:) => null(), &
      s4(:,:,:,:) => null()
    real(c_double), pointer :: d1(:) => null(), d2(:,:) => null(), d3(:,:,:) => null(), &
      d4(:,:,:,:) => null()
  end type

  abstract interface
    integer function AMSPhysics(ins, inouts, outs)
      import
      type(AMSTensor), intent(in) :: ins(:), inouts(:), outs(:)
    end function
  end interface

  type :: one_call
    procedure(AMSPhysics), pointer, nopass :: physics
    type(AMSTensor), allocatable :: given(:)
  end type

  ! A view of an array or a section with the TARGET attribute. The first axis is the row, or with
  ! `rows_last` the last. A component such as cells%rho, which compilers copy when it is passed, is
  ! viewed by its ends: AMSTensorView(cells(1)%rho, cells(n)%rho, n).
  interface AMSTensorView
    module procedure view_s1, view_s2, view_s3, view_s4, ends_s, view_d1, view_d2, view_d3, &
      view_d4, ends_d
  end interface

  ! Points a pointer at a tensor's elements, with the axes in the order of the caller's array.
  interface AMSTensorData
    module procedure data_s1, data_s2, data_s3, data_s4, data_d1, data_d2, data_d3, data_d4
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

  include "tensors.inc"

end module
