"""ONNX's operators for signals against ONNX Runtime or ONNX's reference, and its random ones by their statistics."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx_models import by_reference, check_model, floats, ints, one_node, reals

import shapevm


def check(kind, opset, *inputs, **attrs):
    model, feed = one_node(kind, opset, inputs, 1, **attrs)
    check_model(model, feed, by_reference(model, feed))


def run(kind, *inputs, options=None, **attrs):
    model, feed = one_node(kind, 22, inputs, 1, **attrs)
    return shapevm.load(model, **({"seed": 0} if options is None else options)).run(feed)["y0"]


def test_transforms():
    real, pairs = floats(2, 6, 5, 1), floats(2, 6, 5, 2)
    check("DFT", 17, real, onesided=1)
    check("DFT", 17, pairs, ints(7), axis=2, inverse=1)
    check("DFT", 20, pairs)
    check("DFT", 20, pairs, None, ints(1), inverse=1, onesided=1)
    check_model(*one_node("STFT", 17, [floats(2, 40, 1), ints(3), floats(8), ints(8)], 1))
    check_model(*one_node("STFT", 17, [floats(2, 40, 1), ints(5), None, ints(4)], 1, onesided=0))


@pytest.mark.parametrize("kind", ["HannWindow", "HammingWindow", "BlackmanWindow"])
def test_windows(kind):
    check(kind, 17, ints(10, np.int32))
    check(kind, 17, ints(33), periodic=0, output_datatype=TensorProto.DOUBLE)
    check(kind, 17, ints(0))


@pytest.mark.parametrize("settings", [(8, 16, 8192, 0, 4096), (80, 400, 16000, 0, 8000), (40, 511, 22050, 125, 7600)])
def test_mel_weights(settings):
    check_model(*one_node("MelWeightMatrix", 17, [*map(ints, settings[:3]), *map(reals, settings[3:])], 1))


def test_mel_edges_past_the_spectrum_are_refused():
    with pytest.raises(shapevm.Error, match="half the sample rate"):
        run("MelWeightMatrix", ints(8), ints(16), ints(8000), reals(0), reals(6000))


def test_distributions_have_their_parameters():
    like = np.zeros((200, 300), np.float16)
    for x in (
        run("RandomNormal", shape=[200, 300], mean=3.0, scale=2.0),
        run("RandomNormalLike", like, mean=3.0, scale=2.0),
    ):
        assert x.shape == like.shape
        np.testing.assert_allclose([x.mean(dtype="f8"), x.std(dtype="f8")], [3, 2], atol=0.03)
    x = run("RandomUniformLike", ints(like), low=-1.0, high=4.0, dtype=TensorProto.DOUBLE)
    assert x.dtype == np.float64
    np.testing.assert_allclose([x.min(), x.mean(), x.max()], [-1, 1.5, 4], atol=0.03)
    assert run("RandomUniform", shape=[2, 0]).shape == (2, 0)
    assert run("RandomUniformLike", like).dtype == np.float16


def test_choices_have_their_chances():
    chances = reals([0, 0.25, 0.75, 0])
    hits = run("Bernoulli", np.tile(np.append(chances, np.float32(1)), (20_000, 1)), dtype=TensorProto.BOOL)
    np.testing.assert_allclose(hits.mean(0), [*chances, 1], rtol=0.05)
    logits = reals([[-np.inf, 500, 500 + np.log(3), -np.inf], [0, 0, 0, 0]])
    samples = run("Multinomial", logits, sample_size=20_000)
    assert samples.dtype == np.int32
    shares = [np.bincount(row, minlength=4) / 20_000 for row in samples]
    np.testing.assert_allclose(shares, [chances, [0.25] * 4], rtol=0.05)


def test_a_nodes_seed_repeats_without_the_option():
    first, again, other = (run("RandomNormal", options={}, shape=[9], seed=seed) for seed in (0.25, 0.25, 0.5))
    assert (first == again).all() and (first != other).all()


def test_dropout_in_training_drops_its_ratio_and_keeps_the_mean():
    model, feed = one_node("Dropout", 22, [np.full((200, 300), 3, np.float32), reals(0.25), np.array(True)], 2)
    outputs = shapevm.load(model, seed=0).run(feed)
    np.testing.assert_array_equal(outputs["y0"], outputs["y1"] * 4)
    np.testing.assert_allclose(outputs["y1"].mean(), 0.75, atol=0.01)
