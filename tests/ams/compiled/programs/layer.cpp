// The C++ layer, with the fields and the physics of `marked_model` in tests/compilers.py.
#include <ams.hpp>
#include <array>
#include <iostream>
#include <memory>

#define EXPECT(condition) \
    if (!(condition)) throw std::logic_error("line " + std::to_string(__LINE__))

using namespace ams;

template <class Action> static bool refuses(const char *words, Action action)
{
    try {
        action();
    } catch (const Error &error) {
        return error.status() == AMS_ERROR_INPUT && std::string(error.what()).find(words) + 1;
    }
    return false;
}

struct Diverged {
    int step;
};

int main()
{
    EXPECT(refuses("call AMSInit first", [] { AMSQueryModel("marked"); }));
    Executor outlives_the_library;
    Library library;
    EXPECT(AMSInit() == 0);
    const auto model = AMSRegisterAbstractModel("marked", 0.5, "model.safetensors");
    EXPECT(AMSQueryModel("marked") == model);
    Executor first = AMSCreateExecutor(model, 0, 1), executor = std::move(first);
    outlives_the_library = AMSCreateExecutor(model);

    const float x[3][5] = {{0, 1, 0, 1, 1}, {1, 2, 3, 4, 5}, {9, 8, 7, 6, 5}};  // column-major
    std::array<double, 5> y{5, 4, 3, 2, 1};
    double z[5][2];
    const Tensors ins{Tensor::view(&x[0][0], {5, 3}, {1, 5})}, inouts{Tensor::view(y)},
        outs{Tensor::view(&z[0][0], {5, 2})};

    auto diverges = [](auto &, auto &, auto &) { throw Diverged{7}; };
    try {
        AMSExecute(executor, diverges, ins, inouts, outs);
        EXPECT(false);
    } catch (const Diverged &caught) {
        EXPECT(caught.step == 7);
    }
    auto misread = [](auto &a, auto &, auto &) { a[0].template data<double>(); };
    EXPECT(refuses("for AMS_DOUBLE", [&] { AMSExecute(executor, misread, ins, inouts, outs); }));
    EXPECT(refuses("constant data", [&] { AMSExecute(executor, diverges, ins, inouts, ins); }));
    EXPECT(refuses("not a live executor", [&] { AMSExecute(first, diverges, ins, inouts, outs); }));
    EXPECT(refuses("a stride for each axis", [&] { Tensor::view(&z[0][0], {5, 2}, {1}); }));

    auto physics = [two = std::make_unique<int>(2)](const Tensors &a, const Tensors &b,
                                                    const Tensors &c) {
        EXPECT((a[0].shape() == std::vector<Tensor::Index>{3, 3} && c[0].strides()[0] == 2));
        for (int i = 0; i < a[0].rows(); i++) {
            const float *row = &a[0].at<const float>(i, 0);
            c[0].at<double>(i, 0) = row[0] + *two * row[1] + 3 * row[2];
            c[0].at<double>(i, 1) = row[1] - row[2];
            b[0].data<double>()[i] = row[0] + *two * b[0].at<double>(i);
        }
    };
    AMSExecute(executor, physics, ins, inouts, outs);
    for (int i = 0; i < 5; i++) {
        const int mark = x[0][i] < 0.5 ? 100 : 0;
        EXPECT(z[i][0] == mark + x[0][i] + 2 * x[1][i] + 3 * x[2][i]);
        EXPECT(z[i][1] == mark + x[1][i] - x[2][i] && y[i] == mark + x[0][i] + 2 * (5 - i));
    }
    EXPECT(AMSGetStats(executor).surrogate_rows == 2 && AMSGetDatabaseName(executor).empty());

    const AMSExecutor handle = AMSCreateExecutor(model).handle();  // of a temporary
    EXPECT(::AMSDestroyExecutor(handle) == AMS_ERROR_INPUT);
    AMSDestroyExecutor(executor);
    EXPECT(refuses("not a live executor", [&] { AMSGetStats(executor); }));

    EXPECT(AMSGetAllocatorName(AMS_HOST) == "HOST");
    EXPECT(refuses("named 'pool'", [] { ams::AMSSetAllocator(AMS_HOST, "pool"); }));
    EXPECT(refuses("nowhere", [] { ams::AMSConfigureFSDatabase(AMS_HDF5, "nowhere"); }));
    const auto learnt = AMSRegisterAbstractModel("d");
    EXPECT(refuses("[0.1, -1.0]", [&] { AMSSetTolerances(learnt, {}, {0.1, -1}); }));
    EXPECT(refuses("differ in length", [&] { AMSSetTolerances(learnt, {1}, {1, 1}); }));

    const auto with_ids = AMSRegisterAbstractModel("ids", 0.5, "model.safetensors");
    const auto unmark = [](const double *in, double *out) {
        if (in[1] == 2) throw Diverged{0};
        out[1] -= 100;
    };
    ams::AMSSetCorrection(with_ids, unmark);
    ams::AMSSetOutputNames(with_ids, {"a", "b", "c"});
    const Executor corrected = AMSCreateExecutor(with_ids);
    const std::int32_t ids[2][4] = {{0, 1, 5, 0}, {0, 2, 5, 0}};
    long long flags[2][3];
    const auto negate = [](auto &, auto &, auto &c) { c[0].template at<long long>(0, 1) = -1; };
    AMSExecute(corrected, negate, {Tensor::view(*ids, {2, 4})}, {}, {Tensor::view(*flags, {2, 3})});
    EXPECT(flags[0][1] == -4 && flags[1][1] == -1 && AMSGetCounter(corrected, "not_finite") == 1);

    const Monitor timed("cells");
    Monitor::count("steps");
    const double lengths[] = {3, 4, 5, 12};
    double diagonals[2];
    const auto diagonal = [](const double *in, double *out) { *out = hypot(in[0], in[1]); };
    AMSExecuteCells(AMSOpen("diagonal", 1e-3), diagonal, 2, lengths, 2, diagonals, 1);
    EXPECT(diagonals[0] == 5 && diagonals[1] == 13);

    AMSSetSmooth(AMSRegisterAbstractModel("square"));
    const Executor smooth = AMSOpen("square", 1e-3);
    const Hold hold(smooth);
    const auto square = [](auto &a, auto &, auto &c) {
        for (int i = 0; i < a[0].rows(); i++)
            c[0].template at<double>(i) = pow(a[0].template at<double>(i), 2);
    };
    double slopes[2];
    AMSJacobian(smooth, square, {Tensor::view(lengths, {2})}, {}, {Tensor::view(diagonals)}, slopes);
    EXPECT(diagonals[1] == 16 && fabs(slopes[1] - 8) < 1e-8);
    std::cout << "passed" << std::endl;
}
