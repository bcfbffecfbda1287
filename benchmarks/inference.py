"""One whole `execute` call beside ONNX Runtime and frozen TorchScript, each on one thread.

All three get float64 columns, run the same SiLU network in float32, gate on its last output and
write float64 columns. Every row is accepted. A peer is timed with each of several ways to pack and
to cut up the rows, and its best counts. The contestants take turns, so a ratio's spread is over
rounds.
"""

import argparse
import itertools
import statistics
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from timing import seconds_per_call, spread

import ams
from ams.arrays import Array
from ams.model.backend import chosen_kernel, open_backend
from ams.model.file import read_model

NETWORKS = ("2-32-32-4", "12-64-64-64-12", "54-256-256-56", "7-50-37-6")
THRESHOLD = 1e3

Engine = Callable[[Array], Array]


def network(widths: list[int]) -> torch.nn.Sequential:
    torch.manual_seed(0)
    pairs = [(torch.nn.Linear(a, b), torch.nn.SiLU()) for a, b in itertools.pairwise(widths)]
    return torch.nn.Sequential(*list(itertools.chain(*pairs))[:-1]).eval().requires_grad_(False)


def onnx_engine(module: torch.nn.Sequential) -> Engine:
    nodes, weights, value = [], [], "x"
    for i, layer in enumerate(module):
        if isinstance(layer, torch.nn.Linear):
            weights.append(numpy_helper.from_array(layer.weight.numpy(), f"w{i}"))
            weights.append(numpy_helper.from_array(layer.bias.numpy(), f"b{i}"))
            nodes.append(helper.make_node("Gemm", [value, f"w{i}", f"b{i}"], [f"y{i}"], transB=1))
        else:
            nodes.append(helper.make_node("Sigmoid", [value], [f"s{i}"]))
            nodes.append(helper.make_node("Mul", [value, f"s{i}"], [f"y{i}"]))
        value = f"y{i}"
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width])]
        for name, width in (("x", module[0].in_features), (value, module[-1].out_features))
    ]
    graph = helper.make_graph(nodes, "mlp", *ends, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda x: session.run([value], {"x": x})[0]


def torchscript_engine(module: torch.nn.Sequential) -> Engine:
    with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated
        frozen = torch.jit.freeze(torch.jit.script(module))
    return lambda x: frozen(torch.from_numpy(x)).numpy()


def peer_call(engine: Engine, ins: list[Array], outs: list[Array], matrix: Array | None) -> None:
    if matrix is None:
        matrix = np.ascontiguousarray(np.array(ins, np.float32).T)
    else:
        for i, column in enumerate(ins):
            matrix[:, i] = column
    result = engine(matrix)
    if not (np.isfinite(result).all() and (result[:, -1] < THRESHOLD).all()):
        raise AssertionError("a row was refused")
    for out, column in zip(outs, result.T, strict=False):
        out[...] = column


def best_call(engine: Engine, ins: list[Array], outs: list[Array]) -> Callable[[], None]:
    def call(pieces: list[tuple[list[Array], list[Array], Array | None]]) -> None:
        for piece in pieces:
            peer_call(engine, *piece)

    rows, ways = len(ins[0]), []
    for step, reuse in itertools.product({rows, min(rows, 1024)}, (False, True)):
        matrix = np.empty((step, len(ins)), np.float32) if reuse else None
        cuts = [slice(start, start + step) for start in range(0, rows, step)]
        pieces = [([x[cut] for x in ins], [y[cut] for y in outs], matrix) for cut in cuts]
        ways.append(partial(call, pieces))
    return min(ways, key=seconds_per_call)


def no_physics(*_: object) -> None:
    raise AssertionError("a row was refused")


def fma_peak(folder: Path) -> float:
    """In GFLOP/s, with vectors as wide as the kernel's."""
    flags = {"avx512": ["-DLANES=16", "-mavx512f"], "avx2": ["-DLANES=8", "-mavx2", "-mfma"]}
    source, program = Path(__file__).with_name("fma_peak.c"), folder / "peak"
    chosen = flags.get(chosen_kernel(), ["-DLANES=4"])
    subprocess.run(["cc", "-O3", "-ffp-contract=fast", *chosen, source, "-o", program], check=True)
    return float(subprocess.run([program], capture_output=True, check=True).stdout)


def compare(name: str, sizes: list[int], rounds: int, folder: Path) -> None:
    widths = [int(width) for width in name.split("-")]
    module, path = network(widths), folder / f"{name}.safetensors"
    ams.export_mlp(module, path)
    engines = onnx_engine(module), torchscript_engine(module)

    def columns(count: int, rows: int) -> list[Array]:
        return [np.random.default_rng(i).normal(size=rows) for i in range(count)]

    for rows in sizes:
        ins, outs, theirs = (columns(n, rows) for n in (widths[0], *[widths[-1] - 1] * 2))
        with ams.Executor("bench", model=path, threshold=THRESHOLD) as executor:
            calls = [partial(executor.execute, no_physics, ins, (), outs)]
            calls[0]()
            for engine in engines:
                calls.append(best_call(engine, ins, theirs))
                np.testing.assert_allclose(outs, theirs, atol=1e-5)
            ours, *peers = np.array([list(map(seconds_per_call, calls)) for _ in range(rounds)]).T
        beside = (f"{1e6 * np.median(t):>9.1f}  {spread(t / ours):<22}" for t in peers)
        print(f"{name:<15}{rows:>7}{1e6 * np.median(ours):>10.1f}", *beside, flush=True)

    rows, backend = 1024, open_backend(read_model(path))
    fields = columns(widths[0], rows), columns(widths[-1] - 1, rows)
    notes = np.empty(rows, np.uint8), np.empty(rows, np.float32)
    call = partial(backend.predict, *fields, THRESHOLD, *notes)
    flops = 2e-9 * rows * sum(a * b for a, b in itertools.pairwise(widths))
    pairs = [(flops / seconds_per_call(call), fma_peak(folder)) for _ in range(3)]
    speed, peak = map(statistics.median, zip(*pairs, strict=True))
    shares = spread([100 * a / b for a, b in pairs], "%", 0)
    print(f"{name:<15} the kernel: {speed:.0f} GFLOP/s, {shares} of the FMA peak of {peak:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=NETWORKS)
    parser.add_argument("--rows", type=int, nargs="*", default=[1, 64, 1024, 65536])
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    torch.set_num_threads(1)
    print(f"{chosen_kernel():<15}   rows  AMS (µs)  ONNX Runtime (µs, ratio)          TorchScript")
    with tempfile.TemporaryDirectory() as folder, torch.inference_mode():
        for name in args.networks:
            compare(name, args.rows, args.rounds, Path(folder))


if __name__ == "__main__":
    main()
