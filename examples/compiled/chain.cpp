// One time step of the reactions A + A -> B -> C, which updates three fractions in place.
//
//     c++ -std=c++17 -O2 chain.cpp -o chain $(ams config --cflags --libs)
//     ams run -- ./chain [STEPS]     # 0 steps: until the surrogate has answered 20,000 rows
#include <ams.hpp>
#include <array>
#include <cmath>
#include <iostream>
#include <random>

using Fractions = std::array<double, 3>;

static Fractions react(double temperature, Fractions y)
{
    constexpr int substeps = 2000;
    const double first = 40 * std::exp(-5000 / temperature) / substeps;
    const double second = 90 * std::exp(-7000 / temperature) / substeps;
    for (int i = 0; i < substeps; i++) {
        const double paired = first * y[0] * y[0], decayed = second * y[1];
        y = {y[0] - paired, y[1] + paired - decayed, y[2] + decayed};
    }
    return y;
}

static void physics(const ams::Tensors &ins, const ams::Tensors &inouts, const ams::Tensors &)
{
    for (ams::Tensor::Index row = 0; row < ins[0].rows(); row++) {
        Fractions y;
        for (int k = 0; k < 3; k++) y[k] = inouts[0].at<double>(row, k);
        y = react(ins[0].at<float>(row), y);
        for (int k = 0; k < 3; k++) inouts[0].at<double>(row, k) = y[k];
    }
}

int main(int argc, char **argv)
try {
    ams::Library library;
    const auto model = ams::AMSRegisterAbstractModel("chain");
    ams::AMSSetTolerance(model, 1e-3);
    const ams::Executor executor = ams::AMSCreateExecutor(model);

    constexpr int cells = 500;
    std::vector<float> temperature(cells);
    std::vector<Fractions> fractions(cells);
    std::mt19937 random;
    std::uniform_real_distribution<double> uniform;

    AMSStats stats{};
    int steps = argc > 1 ? std::stoi(argv[1]) : 6000, checked = 0, wrong = 0;
    for (int step = 0; steps ? step < steps : stats.surrogate_rows < 20000; step++) {
        for (int i = 0; i < cells; i++) {
            temperature[i] = static_cast<float>(1000 + 300 * uniform(random));
            const double a = 0.2 + 0.2 * uniform(random), b = 0.2 + 0.2 * uniform(random);
            fractions[i] = {a, b, 1 - a - b};
        }
        const auto start = fractions;
        const auto before = stats.surrogate_rows;
        ams::AMSExecute(executor, physics, {ams::Tensor::view(temperature)},
                        {ams::Tensor::view(fractions[0].data(), {cells, 3})}, {});
        stats = ams::AMSGetStats(executor);

        for (int i = 0; i < 10 && stats.surrogate_rows > before; i++, checked++) {
            const Fractions exact = react(temperature[i], start[i]);
            const auto close = [](double x, double y) { return std::abs(y / x - 1) <= 1e-3; };
            wrong += !std::equal(exact.begin(), exact.end(), fractions[i].begin(), close);
        }
    }
    std::cout << "chain: the surrogate answered " << stats.surrogate_rows << " of " << stats.rows
              << " rows; " << wrong << " of " << checked << " checked rows were off" << std::endl;
} catch (const std::exception &error) {
    std::cerr << "chain: " << error.what() << '\n';
    return 1;
}
