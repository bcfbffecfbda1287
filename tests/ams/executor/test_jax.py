"""JAX runs in a process of its own: once it has started, it warns of every fork."""

from support import linear_model, run, save, script

PROGRAM = """
    import jax, jax.numpy as jnp, numpy as np, pytest, ams

    marked = dict(model={model!r}, threshold=0.5)  # accepts x < 0.5, and adds 100 to 2 * x
    sizes = set()

    @jax.jit
    def double(x):
        sizes.add(len(x))
        return 2 * x

    def in_place(x):
        y = np.empty_like(x)
        executor.execute(lambda ins, _, outs: np.copyto(outs[0], double(*ins)), [x], outs=[y])
        return y

    def physics_that_compiles_gets_few_sizes():
        jitted = ams.surrogate("d", **marked)(double)
        hidden = ams.surrogate("d", **marked)(lambda x: np.asarray(double(x)))
        for f, kind in ((jitted, jnp.asarray), (hidden, np.asarray), (in_place, np.asarray)):
            jax.clear_caches(), sizes.clear()
            f(kind(np.ones(200, "f4")))
            for misses in range(1, 201, 3):
                x = np.where(np.arange(200) < misses, 0.75, 0.25).astype("f4")
                y = f(kind(x))
                assert type(y) is type(kind(x))
                np.testing.assert_array_equal(y, 2 * x + 100 * (x < 0.5))
            assert sizes == {{200, 1, 32, 64, 128, 199}}, sizes

    def a_trace_goes_through_the_function():
        x = jnp.full(4, 0.25)
        f = ams.surrogate("d", **marked)(lambda x: 2 * x)
        f(x)
        assert jax.jit(f)(x).tolist() == jax.vmap(f)(x[None])[0].tolist() == [0.5] * 4
        assert jax.grad(lambda x: f(x).sum())(x).tolist() == [2] * 4
        assert f.stats().bypassed == 12 and f(x).tolist() == [100.5] * 4

        scaled = ams.surrogate("d", rtol=1e-3)(lambda x, k: k * x)
        assert jax.jit(jax.grad(lambda k: scaled(x, k).sum()))(2.0) == 1
        nested = ams.surrogate("d", **marked)(lambda x, p: p["k"] * x)
        assert jax.grad(lambda k: nested(x, dict(k=k)).sum())(2.0) == 1
        nested(x, dict(k=2.0))
        assert nested(x, dict(k=2.0)).tolist() == [100.5] * 4

        constant = ams.surrogate("d", **marked)(lambda x: 2 * x)
        assert jax.jit(lambda: constant(x))().tolist() == [0.5] * 4
        grid = ams.surrogate("d", **marked, row_dims=2)(lambda x: jnp.column_stack([x, x]))
        assert jax.jit(grid)(x.reshape(2, 2)).shape == (2, 2, 2)

    def an_immutable_array_is_no_output():
        y = jnp.zeros(3)
        for kind in ("outs", "inouts"):
            with pytest.raises(ams.AMSError, match=kind + ".0. is read-only"):
                executor.execute(print, [np.zeros(3)], **{{kind: [y]}})
        assert not y.any()

    executor = ams.Executor("d", **marked)
    physics_that_compiles_gets_few_sizes()
    a_trace_goes_through_the_function()
    an_immutable_array_is_no_output()
"""


def test_sizes_traces_and_immutable_arrays(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    done = run(script(PROGRAM.format(model=str(save(linear_model([[2]], 100))))))
    assert "JAX is tracing the call" in done.stderr
