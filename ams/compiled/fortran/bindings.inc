  ! The functions of ams.h, as C has them.
  interface
    integer(c_int) function AMSInit() bind(C, name="AMSInit")
      import
    end function
    integer(c_int) function AMSFinalize() bind(C, name="AMSFinalize")
      import
    end function
    integer(c_int) function AMSDestroyExecutor(executor) bind(C, name="AMSDestroyExecutor")
      import
      integer(i8), value :: executor
    end function
    integer(c_int) function AMSHold(executor) bind(C, name="AMSHold")
      import
      integer(i8), value :: executor
    end function
    integer(c_int) function AMSRelease(executor) bind(C, name="AMSRelease")
      import
      integer(i8), value :: executor
    end function
    integer(c_int) function AMSGetStats(executor, stats) bind(C, name="AMSGetStats")
      import
      integer(i8), value :: executor
      type(AMSStats), intent(out) :: stats
    end function
    type(c_ptr) function c_error() bind(C, name="AMSGetLastError")
      import
    end function
    integer(c_int) function c_register(name, threshold, path, store, model) &
        bind(C, name="AMSRegisterAbstractModel")
      import
      character(kind=c_char) :: name(*), path(*)
      real(c_double), value :: threshold
      integer(c_int), value :: store
      integer(c_int) :: model
    end function
    integer(c_int) function c_tolerances(model, n, rtol, atol, risk) &
        bind(C, name="AMSSetTolerances")
      import
      integer(c_int), value :: model, n
      real(c_double) :: rtol(*), atol(*)
      real(c_double), value :: risk
    end function
    integer(c_int) function c_query(name, model) bind(C, name="AMSQueryModel")
      import
      character(kind=c_char) :: name(*)
      integer(c_int) :: model
    end function
    integer(c_int) function c_create(model, rank, ranks, executor) bind(C, name="AMSCreateExecutor")
      import
      integer(c_int), value :: model, rank, ranks
      integer(i8) :: executor
    end function
    integer(c_int) function c_distribute(model, comm, rank, ranks, policy, executor) &
        bind(C, name="AMSCreateDistributedExecutor")
      import
      integer(c_int), value :: model, comm, rank, ranks, policy
      integer(i8) :: executor
    end function
    integer(c_int) function c_data(tensor, dtype, ndim, data) bind(C, name="AMSTensorData")
      import
      type(c_tensor), intent(in) :: tensor
      integer(c_int), value :: dtype, ndim
      type(c_ptr) :: data
    end function
    integer(c_int) function c_execute(executor, row_dims, physics, args, ins, n_ins, inouts, &
        n_inouts, outs, n_outs) bind(C, name="AMSCExecuteGrid")
      import
      integer(i8), value :: executor
      integer(c_int), value :: row_dims, n_ins, n_inouts, n_outs
      type(c_funptr), value :: physics
      type(c_ptr), value :: args
      type(c_tensor) :: ins(*), inouts(*), outs(*)
    end function
    integer(c_int) function c_cells(executor, row_dims, physics, args, ins, n_ins, inouts, &
        n_inouts, outs, n_outs) bind(C, name="AMSExecuteGridCells")
      import
      integer(i8), value :: executor
      integer(c_int), value :: row_dims, n_ins, n_inouts, n_outs
      type(c_funptr), value :: physics
      type(c_ptr), value :: args
      type(c_tensor) :: ins(*), inouts(*), outs(*)
    end function
    integer(c_int) function c_jacobian(executor, physics, args, ins, n_ins, inouts, n_inouts, &
        outs, n_outs, derivatives) bind(C, name="AMSJacobian")
      import
      integer(i8), value :: executor
      integer(c_int), value :: n_ins, n_inouts, n_outs
      type(c_funptr), value :: physics
      type(c_ptr), value :: args
      type(c_tensor) :: ins(*), inouts(*), outs(*)
      real(c_double) :: derivatives(*)
    end function
    integer(c_int) function c_smooth(model, smooth) bind(C, name="AMSSetSmooth")
      import
      integer(c_int), value :: model, smooth
    end function
    integer(c_int) function c_open(name, rtol, atol, executor) bind(C, name="AMSOpen")
      import
      character(kind=c_char) :: name(*)
      real(c_double), value :: rtol, atol
      integer(i8) :: executor
    end function
    integer(c_int) function c_names(model, count, names) bind(C, name="AMSSetOutputNames")
      import
      integer(c_int), value :: model, count
      type(c_ptr) :: names(*)
    end function
    integer(c_int) function c_correction(model, correct, args) bind(C, name="AMSSetCorrection")
      import
      integer(c_int), value :: model
      type(c_funptr), value :: correct
      type(c_ptr), value :: args
    end function
    integer(c_int) function c_counter(executor, name, value) bind(C, name="AMSGetCounter")
      import
      integer(i8), value :: executor
      character(kind=c_char) :: name(*)
      real(c_double) :: value
    end function
    integer(c_int) function c_start(tag) bind(C, name="AMSMonitorStart")
      import
      character(kind=c_char) :: tag(*)
    end function
    integer(c_int) function c_stop(tag) bind(C, name="AMSMonitorStop")
      import
      character(kind=c_char) :: tag(*)
    end function
    integer(c_int) function c_count(tag, amount) bind(C, name="AMSMonitorCount")
      import
      character(kind=c_char) :: tag(*)
      real(c_double), value :: amount
    end function
    integer(c_int) function c_configure(db_type, path) bind(C, name="AMSConfigureFSDatabase")
      import
      integer(c_int), value :: db_type
      character(kind=c_char) :: path(*)
    end function
    integer(c_int) function c_database(executor, name, size) bind(C, name="AMSGetDatabaseName")
      import
      integer(i8), value :: executor
      character(kind=c_char) :: name(*)
      integer(c_size_t), value :: size
    end function
    integer(c_int) function c_set_allocator(resource, name) bind(C, name="AMSSetAllocator")
      import
      integer(c_int), value :: resource
      character(kind=c_char) :: name(*)
    end function
    integer(c_int) function c_allocator(resource, name, size) bind(C, name="AMSGetAllocatorName")
      import
      integer(c_int), value :: resource
      character(kind=c_char) :: name(*)
      integer(c_size_t), value :: size
    end function
    integer(c_size_t) function c_length(text) bind(C, name="strlen")
      import
      type(c_ptr), value :: text
    end function
  end interface
