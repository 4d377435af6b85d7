"""Fourier transforms against NumPy's, and the distributions and streams of random numbers."""

import numpy as np
import pytest
from operator_checks import FLOATS, expect, refuse, sample

import shapevm
from support import assert_same, declare, op, program


def as_complex(x):
    x = x.astype(np.float64)
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def as_parts(z, dtype):
    return (np.stack([z.real, z.imag], -1) if np.iscomplexobj(z) else z[..., None]).astype(dtype)


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-6), ("float64", 4e-15)])
@pytest.mark.parametrize(
    ("function", "parts", "inverse", "onesided"),
    [("fft", 1, 0, 0), ("fft", 2, 0, 0), ("ifft", 1, 1, 0), ("ifft", 2, 1, 0), ("rfft", 1, 0, 1), ("irfft", 2, 1, 1)],
)
def test_dft_of_every_kind_of_length(dtype, error, function, parts, inverse, onesided):
    code = [op("dft", ["x", "n"], inverse=inverse, onesided=onesided)]
    loaded = shapevm.load(program([declare("x", dtype, [None, None, parts]), declare("n", "int64", [])], code))
    rng = np.random.default_rng(0)
    for length in [*range(1, 70), 127, 257, 400, 1001, 1024, 4099, 16411, 20000]:
        for given in (length, length // 3 + 1, length + 2):
            x = rng.standard_normal((1 + length % 6, given, parts)).astype(dtype)
            want = as_parts(getattr(np.fft, function)(as_complex(x), length), dtype)
            got = loaded.run({"x": x, "n": np.int64(length)})["y"]
            assert_same(got, want, 0, error * np.abs(want).max(), f"{length=} {given=}")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("axis", [0, 1, -2])
def test_dft_along_any_axis(dtype, axis):
    x = sample(dtype, 3, 17, 6, 2)
    want = as_parts(np.fft.fft(as_complex(x), axis=axis % 4), dtype)
    expect("dft", x, None, axis, gives=want, close=1e-2 if "16" in dtype else 1e-5)


def test_dft_of_nothing():
    expect("dft", sample("float32", 0, 5, 1), gives=np.zeros((0, 5, 2), np.float32))
    expect("dft", sample("float32", 2, 0, 1), 3, gives=np.zeros((2, 3, 2), np.float32))


def test_the_real_bins_of_a_real_signal_have_no_phase_noise():
    x = np.random.default_rng(0).standard_normal((9, 34, 1)).astype(np.float32)
    y = shapevm.load(program([declare("x")], [op("dft", ["x"])])).run({"x": x})["y"]
    assert not y[:, [0, 17], 1].view(np.uint32).any()


@pytest.mark.parametrize(("step", "length"), [(1, 1), (5, 20), (7, 7), (9, 4), (2**62, 19), (1, 50)])
@pytest.mark.parametrize("parts", [1, 2])
def test_stft_transforms_each_frame(step, length, parts):
    x, window = sample("float32", 2, 50, parts), sample("float32", length)
    frames = np.lib.stride_tricks.sliding_window_view(as_complex(x), length, 1)[:, ::step]
    transform = np.fft.rfft if parts == 1 else np.fft.fft
    expect("stft", x, step, window, gives=as_parts(transform(frames * window), "f4"), close=1e-5, onesided=parts == 1)
    signal = x[..., 0] if parts == 1 else x
    expect("stft", signal, step, None, length, gives=as_parts(np.fft.fft(frames), "f4"), close=1e-5, onesided=False)


def test_the_quiet_bins_of_a_steady_signal_keep_their_size():
    """Kokoro divides by them in every unvoiced frame."""
    window = np.hanning(21)[:20].astype(np.float32)
    x = np.repeat(sample("float32", 50, 1), 20, 1)
    loaded = shapevm.load(program([declare("x"), declare("window")], [op("stft", ["x", 5, "window"])]))
    (got,) = loaded.run({"x": x, "window": window}).values()
    want = np.fft.rfft(x.astype(np.float64) * window)
    np.testing.assert_allclose(as_complex(got[:, 0]), want, rtol=1e-4)


def test_transforms_refuse_what_has_no_meaning():
    real, pairs = sample("float32", 1, 8, 1), sample("float32", 1, 8, 2)
    refuse("dft", sample("float32", 8), saying="rank 2 or more")
    refuse("dft", sample("float32", 8, 3), saying="size 1 for real numbers or 2 for complex ones, not 3")
    refuse("dft", real, 0, saying="must be positive, not 0")
    refuse("dft", real, None, -1, saying="cannot be transformed")
    refuse("dft", pairs, onesided=True, saying="needs a real signal")
    refuse("stft", real, 0, saying="step between frames must be positive")
    refuse("stft", real, 1, None, 9, saying="a frame has 9 samples")
    refuse("stft", real, 1, sample("float32", 3), 4, saying="the window has 3 elements, but a frame has 4")


def noise(name, shape, attrs=None, **options):
    return shapevm.load(program([], [op(name, [shape], **attrs or {})]), **options)


@pytest.mark.parametrize("dtype", FLOATS)
def test_uniform_numbers_fill_the_unit_interval_evenly(dtype):
    x = noise("random_uniform", [200_001], {"dtype": dtype}, seed=1).run({})["y"]
    assert x.dtype == dtype
    x = x.astype(np.float64)
    assert 0 <= x.min() and x.max() < 1
    pairs = np.histogram2d(x[:-1], x[1:], 8, [[0, 1], [0, 1]])[0]
    assert np.abs(pairs / (200_000 / 64) - 1).max() < 0.08


@pytest.mark.parametrize("dtype", FLOATS)
def test_normal_numbers_have_the_normal_quantiles(dtype):
    x = noise("random_normal", [400, 500], {"dtype": dtype}, seed=1).run({})["y"]
    assert (x.dtype, x.shape) == (dtype, (400, 500))
    quantiles = np.quantile(x.astype(np.float64), [0.02275, 0.15866, 0.5, 0.84134, 0.97725])
    np.testing.assert_allclose(quantiles, [-2, -1, 0, 1, 2], atol=0.03)


def test_a_seed_repeats_the_whole_stream_whatever_the_other_options():
    code = [op("random_uniform", [[3]], "unused"), op("random_uniform", [[100_001]])]

    def three_runs(**options):
        loaded = shapevm.load(program([], code), **options)
        return np.stack([loaded.run({})["y"] for _ in range(3)])

    first = three_runs(seed=7, threads=1)
    assert len(set(first[:, 0])) == 3
    assert_same(three_runs(seed=7, threads=2), first)
    assert_same(three_runs(seed=7, optimize=False, isa="portable"), first)
    assert (three_runs(seed=8) != first).mean() > 0.99
    assert (three_runs() != three_runs()).mean() > 0.99


def test_an_instructions_seed_overrides_the_option():
    runs = [noise("random_normal", [9], {"seed": 3}, **options).run({})["y"] for options in ({}, {"seed": 1})]
    assert_same(*runs)


def test_draws_are_neither_merged_nor_moved_out_of_loops():
    code = [
        op("random_uniform", [[4]], "a"),
        op("random_uniform", [[4]], "b"),
        op("concat", ["a", "b"]),
        op("move", [0], "i"),
        {"label": "again"},
        op("random_uniform", [[4]], "c"),
        op("concat", ["y", "c"]),
        op("add", ["i", 1], "i"),
        op("less", ["i", 3], "more"),
        {"op": "branch", "args": ["more"], "then": "again", "else": "done"},
        {"label": "done"},
    ]
    assert len(set(shapevm.load(program([], code), seed=0).run({})["y"])) == 20
