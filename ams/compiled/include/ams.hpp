// AMS for C++17: ams.h with lambdas, objects that clean up, and exceptions in place of statuses.
#ifndef AMS_HPP
#define AMS_HPP

#include <algorithm>
#include <cstdint>
#include <exception>
#include <iterator>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "ams.h"

// After `using namespace ams`, a call of these with a literal is C's, which does not throw.
extern "C" {
[[nodiscard]] int AMSConfigureFSDatabase(AMSDBType db_type, const char *path);
[[nodiscard]] int AMSSetAllocator(AMSResourceType resource, const char *name);
}

namespace ams {

using ::AMSFinalize;  // these two return a status, as in C; Library calls them and throws
using ::AMSInit;

class Error : public std::runtime_error {
public:
    Error(int status, const std::string &message) : std::runtime_error(message), status_(status) {}
    AMSStatus status() const noexcept { return static_cast<AMSStatus>(status_); }

private:
    int status_;
};

// Throws if a function of ams.h has failed.
inline void check(int status)
{
    if (status != AMS_SUCCESS) throw Error(status, ::AMSGetLastError());
}

// Keeps the library started for as long as it lives. A program needs one.
class Library {
public:
    Library() { check(AMSInit()); }
    ~Library() { AMSFinalize(); }
    Library(const Library &) = delete;
    Library &operator=(const Library &) = delete;
};

// A view of floats, doubles, or signed integers of 32 or 64 bits.
// The first axis is the row, and strides count elements.
class Tensor {
public:
    using Index = std::int64_t;

    explicit Tensor(const ::AMSTensor &tensor) : raw(tensor) {}

    // Without strides, it is contiguous and row-major. Constant data may only be in `ins`.
    template <class T>
    static Tensor view(T *data, const std::vector<Index> &shape,
                       const std::vector<Index> &strides = {}, AMSResourceType location = AMS_HOST)
    {
        if (shape.empty() || (!strides.empty() && strides.size() != shape.size()))
            throw Error(AMS_ERROR_INPUT, "a tensor needs a shape, and a stride for each axis");
        ::AMSTensor tensor;
        check(::AMSTensorView(const_cast<std::remove_const_t<T> *>(data), dtype_of<T>(),
                              static_cast<int>(shape.size()), shape.data(),
                              strides.empty() ? nullptr : strides.data(), location, &tensor));
        Tensor made(tensor);
        made.constant_ = std::is_const_v<T>;
        return made;
    }

    // One value a row, from a std::vector, a std::array or the like.
    template <class Container> static Tensor view(Container &values)
    {
        return view(std::data(values), {static_cast<Index>(std::size(values))});
    }

    Index rows() const { return raw.shape[0]; }
    std::vector<Index> shape() const { return {raw.shape, raw.shape + raw.ndim}; }
    std::vector<Index> strides() const { return {raw.strides, raw.strides + raw.ndim}; }
    bool constant() const { return constant_; }

    // Throws if the elements are of another type.
    template <class T> T *data() const
    {
        void *found = raw.data;
        constexpr AMSDType wanted = dtype_of<T>();
        if (raw.dtype != wanted) check(::AMSTensorData(&raw, wanted, raw.ndim, &found));
        return static_cast<T *>(found);
    }

    // An element, whatever the strides: at<double>(row), at<double>(row, column) and so on.
    template <class T, class... Indices> T &at(Indices... indices) const
    {
        static_assert(sizeof...(indices) >= 1 && sizeof...(indices) <= AMS_MAX_DIMS);
        Index offset = 0;
        const Index *stride = raw.strides;
        ((offset += static_cast<Index>(indices) * *stride++), ...);
        return data<T>()[offset];
    }

    ::AMSTensor raw;

private:
    template <class T> static constexpr AMSDType dtype_of()
    {
        if constexpr (std::is_integral_v<T>) {
            static_assert(std::is_signed_v<T> && (sizeof(T) == 4 || sizeof(T) == 8),
                          "use std::int32_t or std::int64_t");
            return sizeof(T) == 4 ? AMS_INT32 : AMS_INT64;
        } else {
            constexpr bool single = std::is_same_v<const T, const float>;
            static_assert(single || std::is_same_v<const T, const double>, "use float or double");
            return single ? AMS_SINGLE : AMS_DOUBLE;
        }
    }

    bool constant_ = false;
};

using Tensors = std::vector<Tensor>;

// Owns a handle, and delivers the executor's rows when it goes.
class Executor {
public:
    explicit Executor(::AMSExecutor handle = -1) noexcept : handle_(handle) {}
    Executor(Executor &&other) noexcept : handle_(other.release()) {}
    Executor &operator=(Executor other) noexcept
    {
        std::swap(handle_, other.handle_);
        return *this;
    }
    ~Executor()
    {
        if (handle_ >= 0) ::AMSDestroyExecutor(handle_);  // which AMSFinalize may have done
    }
    ::AMSExecutor handle() const noexcept { return handle_; }
    ::AMSExecutor release() noexcept { return std::exchange(handle_, -1); }

private:
    ::AMSExecutor handle_;
};

inline AMSCAbstrModel AMSRegisterAbstractModel(const std::string &domain_name,
                                               double threshold = AMS_NO_THRESHOLD,
                                               const std::string &surrogate_path = "",
                                               bool store_data = true)
{
    AMSCAbstrModel model;
    check(::AMSRegisterAbstractModel(domain_name.c_str(), threshold, surrogate_path.c_str(),
                                     store_data, &model));
    return model;
}

inline void AMSSetTolerance(AMSCAbstrModel model, double rtol, double atol = 0.0,
                            double risk = AMS_DEFAULT_RISK)
{
    check(::AMSSetTolerance(model, rtol, atol, risk));
}

// One value for each output field or column. One of `rtol` and `atol` may be empty, for zeros.
inline void AMSSetTolerances(AMSCAbstrModel model, const std::vector<double> &rtol,
                             const std::vector<double> &atol = {}, double risk = AMS_DEFAULT_RISK)
{
    if (!rtol.empty() && !atol.empty() && rtol.size() != atol.size())
        throw Error(AMS_ERROR_INPUT, "rtol and atol differ in length");
    check(::AMSSetTolerances(model, static_cast<int>(std::max(rtol.size(), atol.size())),
                             rtol.empty() ? nullptr : rtol.data(),
                             atol.empty() ? nullptr : atol.data(), risk));
}

// One name for each output field or column.
inline void AMSSetOutputNames(AMSCAbstrModel model, const std::vector<std::string> &names)
{
    std::vector<const char *> pointers;
    for (const std::string &name : names) pointers.push_back(name.c_str());
    check(::AMSSetOutputNames(model, static_cast<int>(names.size()), pointers.data()));
}

// correct(inputs, outputs) gets a row's columns as pointers to doubles, and must outlive the model's
// executors. If it throws, the physics computes the row.
template <class Correct> void AMSSetCorrection(AMSCAbstrModel model, Correct &correct)
{
    AMSCellFn callback = [](void *args, const double *inputs, double *outputs) {
        try {
            return (*static_cast<Correct *>(args))(inputs, outputs), 0;
        } catch (...) {
            return 1;
        }
    };
    check(::AMSSetCorrection(model, callback, const_cast<std::remove_const_t<Correct> *>(&correct)));
}

inline void AMSSetSmooth(AMSCAbstrModel model) { check(::AMSSetSmooth(model, 1)); }

inline AMSCAbstrModel AMSQueryModel(const std::string &domain_name)
{
    AMSCAbstrModel model;
    check(::AMSQueryModel(domain_name.c_str(), &model));
    return model;
}

inline Executor AMSCreateExecutor(AMSCAbstrModel model, int process_id = -1, int world_size = -1)
{
    ::AMSExecutor handle;
    check(::AMSCreateExecutor(model, process_id, world_size, &handle));
    return Executor(handle);
}

// Starts the library, and makes an executor for a domain with this tolerance.
inline Executor AMSOpen(const std::string &domain_name, double rtol, double atol = 0.0)
{
    ::AMSExecutor handle;
    check(::AMSOpen(domain_name.c_str(), rtol, atol, &handle));
    return Executor(handle);
}

// `comm` is MPI_Comm_c2f of the communicator.
inline Executor AMSCreateDistributedExecutor(AMSCAbstrModel model, int comm, int process_id = -1,
                                             int world_size = -1,
                                             AMSExecPolicy policy = AMS_UBALANCED)
{
    ::AMSExecutor handle;
    check(::AMSCreateDistributedExecutor(model, comm, process_id, world_size, policy, &handle));
    return Executor(handle);
}

inline void AMSDestroyExecutor(Executor &executor)
{
    check(::AMSDestroyExecutor(executor.release()));
}

namespace detail {

// With `derivatives`, the call is AMSJacobian.
template <class Physics>
void execute(const Executor &executor, Physics &physics, const Tensors &ins, const Tensors &inouts,
             const Tensors &outs, int row_dims, double *derivatives)
{
    struct Call {
        Physics &physics;
        std::exception_ptr thrown;
    } call{physics, nullptr};
    // An exception must not unwind through the library, which is C.
    DomainCFn callback = [](void *args, const ::AMSTensor *a, int n_a, const ::AMSTensor *b,
                            int n_b, const ::AMSTensor *c, int n_c) {
        auto *running = static_cast<Call *>(args);
        try {
            Tensors first(a, a + n_a), second(b, b + n_b), third(c, c + n_c);
            running->physics(first, second, third);
            return 0;
        } catch (...) {
            running->thrown = std::current_exception();
            return 1;
        }
    };

    std::vector<::AMSTensor> all;
    all.reserve(ins.size() + inouts.size() + outs.size());
    bool writable = true;
    for (const Tensors *list : {&ins, &inouts, &outs})
        for (const Tensor &tensor : *list) {
            writable = writable && (all.size() < ins.size() || !tensor.constant());
            all.push_back(tensor.raw);
        }
    const int a = static_cast<int>(ins.size()), b = static_cast<int>(inouts.size());
    // A call that is refused is still made, since the other ranks of a balanced one wait for it.
    if (!writable) callback = nullptr;
    const int c = static_cast<int>(outs.size());
    const ::AMSTensor *first = all.data();
    const int status = derivatives ? ::AMSJacobian(executor.handle(), callback, &call, first, a,
                                                   first + a, b, first + a + b, c, derivatives)
                                   : ::AMSCExecuteGrid(executor.handle(), row_dims, callback, &call,
                                                       first, a, first + a, b, first + a + b, c);
    if (!writable) throw Error(AMS_ERROR_INPUT, "a tensor in inouts or outs views constant data");
    if (call.thrown) std::rethrow_exception(call.thrown);
    check(status);
}

}  // namespace detail

// Fills `outs` and updates `inouts`. physics(ins, inouts, outs) gets three `const Tensors &`, as
// DomainCFn describes them, and writes in place. What it throws is thrown from here.
template <class Physics>
void AMSExecute(const Executor &executor, Physics &&physics, const Tensors &ins,
                const Tensors &inouts, const Tensors &outs, int row_dims = 1)
{
    detail::execute(executor, physics, ins, inouts, outs, row_dims, nullptr);
}

// The same, and it fills derivatives[row][output column][input column].
template <class Physics>
void AMSJacobian(const Executor &executor, Physics &&physics, const Tensors &ins,
                 const Tensors &inouts, const Tensors &outs, double *derivatives)
{
    if (!derivatives) throw Error(AMS_ERROR_INPUT, "derivatives is a null pointer");
    detail::execute(executor, physics, ins, inouts, outs, 1, derivatives);
}

// Keeps one model and one threshold for its own scope.
class Hold {
public:
    explicit Hold(const Executor &executor) : handle_(executor.handle())
    {
        check(::AMSHold(handle_));
    }
    ~Hold() { ::AMSRelease(handle_); }
    Hold(const Hold &) = delete;
    Hold &operator=(const Hold &) = delete;

private:
    ::AMSExecutor handle_;
};

// Fills outputs[cells][n_outputs] from inputs[cells][n_inputs]. physics(inputs, outputs) gets the
// pointers of one cell. What it throws is thrown from here.
template <class Physics>
void AMSExecuteCells(const Executor &executor, Physics &&physics, Tensor::Index cells,
                     const double *inputs, int n_inputs, double *outputs, int n_outputs)
{
    const auto loop = [&](const Tensors &ins, const Tensors &, const Tensors &outs) {
        for (Tensor::Index row = 0; row < ins[0].rows(); row++)
            physics(&ins[0].at<const double>(row), &outs[0].at<double>(row));
    };
    AMSExecute(executor, loop, {Tensor::view(inputs, {cells, n_inputs})}, {},
               {Tensor::view(outputs, {cells, n_outputs})});
}

inline double AMSGetCounter(const Executor &executor, const std::string &name)
{
    double value;
    check(::AMSGetCounter(executor.handle(), name.c_str(), &value));
    return value;
}

// Times its own scope, for `ams status` and `ams report`.
class Monitor {
public:
    explicit Monitor(std::string tag) : tag_(std::move(tag))
    {
        check(::AMSMonitorStart(tag_.c_str()));
    }
    ~Monitor() { ::AMSMonitorStop(tag_.c_str()); }
    Monitor(const Monitor &) = delete;
    Monitor &operator=(const Monitor &) = delete;

    static void count(const std::string &tag, double amount = 1)
    {
        check(::AMSMonitorCount(tag.c_str(), amount));
    }

private:
    std::string tag_;
};

inline AMSStats AMSGetStats(const Executor &executor)
{
    AMSStats stats;
    check(::AMSGetStats(executor.handle(), &stats));
    return stats;
}

inline void AMSConfigureFSDatabase(AMSDBType db_type, const std::string &path)
{
    check(::AMSConfigureFSDatabase(db_type, path.c_str()));
}

inline std::string AMSGetDatabaseName(const Executor &executor)
{
    char name[4096];
    check(::AMSGetDatabaseName(executor.handle(), name, sizeof name));
    return name;
}

inline void AMSSetAllocator(AMSResourceType resource, const std::string &name)
{
    check(::AMSSetAllocator(resource, name.c_str()));
}

inline std::string AMSGetAllocatorName(AMSResourceType resource)
{
    char name[4096];
    check(::AMSGetAllocatorName(resource, name, sizeof name));
    return name;
}

}  // namespace ams

#endif
