"""Streams give what feeding the outputs back by hand gives, and copy little on the way."""

import copy
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import parser
from stream_models import CAPACITY, HEADS, MODELS, SIZE, attend

import shapevm
from support import ROOT, assert_same, declare, op, program


class SetLater:
    """An event that is clear when a run starts, and set when it next looks."""

    looks = 0

    def is_set(self):
        self.looks += 1
        return self.looks > 1


class Pair:
    """A stream, and the same state kept in NumPy for plain runs of the program as written."""

    def __init__(self, model, stream, plain, rng):
        self.model, self.stream, self.plain, self.rng = model, stream, plain, rng
        self.state, self.batch, self.held = {}, 2, 0

    def feed(self):
        feed = self.model.feed(self.rng, self.batch, self.held, int(self.rng.choice([1, 1, 1, 2, 5])))
        if not self.state and not (self.model.starts_empty and self.rng.random() < 0.5):
            return feed | self.model.start(self.batch)
        return feed | self.state if self.rng.random() < 0.1 else feed

    def run(self):
        feed = self.feed()
        before = {name: x.copy() for name, x in feed.items()}
        want = self.plain.run((self.state or self.model.start(self.batch)) | feed)
        got = self.stream.run(feed)
        assert set(got) == set(want) - set(self.model.carry.values())
        for name, value in got.items():
            assert_same(value, want[name], 1e-4, 1e-4, name)
            value[...] = np.nan  # An output is the host's own.
        for name, value in feed.items():
            assert_same(value, before[name], label=f"input {name} was written")
        self.state = {name: want[output] for name, output in self.model.carry.items()}
        self.held += feed["x"].shape[2]

    def fail(self):
        forever = {"spins": np.array(2**60)}
        change, options, code = [
            ({"probe": np.array(10**6)}, {}, "index"),
            ({"x": np.zeros((self.batch, HEADS, 1, SIZE + 1), np.float32)}, {}, "invalid_input"),
            (forever, {"budget": 3000}, "budget"),
            (forever, {"timeout": 1e-3}, "deadline"),
            (forever, {"cancel": SetLater()}, "cancelled"),
        ][self.rng.choice(5, p=[0.4, 0.1, 0.3, 0.15, 0.05])]
        with pytest.raises(shapevm.Error) as raised:
            self.stream.run(self.feed() | change, **options)
        assert raised.value.code == code

    def truncate(self):
        if not self.state or not self.model.growing:
            return
        most = min(self.held, *(self.state[name].shape[axis] for name, axis in self.model.growing.items()))
        self.held = int(self.rng.integers(most + 1))
        self.stream.truncate(self.held)
        for name, axis in self.model.growing.items():
            self.state[name] = self.state[name].take(range(self.held), axis)

    def select(self):
        if self.state:
            rows = self.rng.integers(self.batch, size=self.rng.integers(1, 4))
            self.stream.select(rows)
            self.state = {name: x.take(rows, self.model.batch_axis) for name, x in self.state.items()}
            self.batch = len(rows)

    def reset(self):
        self.stream.reset()
        self.state, self.held = {}, 0

    def fork(self):
        other = copy.copy(self)
        other.stream, other.state = self.stream.fork(), dict(self.state)
        return other

    def check(self):
        assert set(self.stream.state) == set(self.state)
        for name, want in self.state.items():
            assert_same(self.stream.state[name], want, 1e-5, 1e-5, name)


@pytest.mark.parametrize("name", MODELS)
def test_random_uses_of_a_stream_match_feeding_the_outputs_back(name, optimize):
    model, rng = MODELS[name], np.random.default_rng([optimize, *name.encode()])
    pairs = [Pair(model, model.load(optimize=optimize).stream(model.carry), model.load(optimize=False), rng)]
    if name == "shared":
        # Only the runs show that `lagging` grows.
        pairs[0].model = copy.copy(model)
        pairs[0].model.growing = {}
    for _ in range(200 if optimize else 60):
        pair = pairs[rng.integers(len(pairs))]
        action = rng.choice(
            ["run", "fail", "truncate", "select", "reset", "fork"], p=[0.55, 0.15, 0.1, 0.1, 0.03, 0.07]
        )
        if action == "fork":
            pairs = [*pairs[-2:], pair.fork()]
        else:
            getattr(pair, action)()
        for each in pairs:
            each.check()


@pytest.mark.parametrize(
    "name", ["concat", "time_major", "float16", "float16_inside", "branches", "attention", "grouped"]
)
def test_a_long_stream_copies_at_most_twice_its_cache_and_compiles_only_at_first(name):
    model, rng = MODELS[name], np.random.default_rng(0)
    stream, copied = model.load().stream(), 0
    for step in range(4000 if name == "concat" else 300):
        stream.run(model.feed(rng, 2, step + 2, 1) if step else model.feed(rng, 2, 0, 3))
        copied += stream.stats.copied_bytes
        assert step < 2 or stream.stats.jit_compilations == 0, step
    assert stream.length == step + 3
    assert 0 < copied <= 2 * sum(x.nbytes for x in stream.state.values())


@pytest.mark.parametrize("name", ["tensor_scatter", "scatter_elements", "scatter_nd", "grouped_full_length"])
def test_a_cache_of_fixed_length_is_written_in_place(name):
    model, rng = MODELS[name], np.random.default_rng(0)
    stream = model.load().stream(model.carry)
    stream.run(model.feed(rng, 8, 0, 1) | model.start(8))
    for step in range(1, 4):
        stream.run(model.feed(rng, 8, step, 1))
        assert stream.stats.copied_bytes == 0
        assert stream.stats.peak_bytes < 1.9 * len(model.carry) * 8 * HEADS * CAPACITY * SIZE * 4


def test_a_cache_that_is_copied_is_counted():
    model, rng = MODELS["window"], np.random.default_rng(0)
    stream = model.load().stream()
    for step in range(3):
        stream.run(model.feed(rng, 1, step, 6))
    assert stream.stats.copied_bytes >= stream.state["past"].nbytes


def test_the_placeholder_of_a_merged_decoder_keeps_the_encoders_keys():
    shape = f"[batch, {HEADS}, {{}}, {SIZE}]".format
    merged = parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 21]>
        step (float{shape("seq")} x, float{shape("frames")} sound, bool use_cache,
              float{shape("past")} "past_key_values.0.decoder", float{shape("frames")} "past_key_values.0.encoder")
            => (y, "present.0.decoder", "present.0.encoder") {{
          y, "present.0.decoder", "present.0.encoder" = If(use_cache) <
            then_branch = cached () => (a, all, nothing) {{
              all = Concat<axis = 2>("past_key_values.0.decoder", x)
              nothing = Constant<value = float[0, {HEADS}, 1, {SIZE}] {{}}>()
              {attend("all", out="z")} {attend('"past_key_values.0.encoder"', "z", "a")} }},
            else_branch = first () => (b, only, keys) {{
              only = Identity(x)
              keys = Neg(sound)
              {attend("only", out="w")} {attend("keys", "w", "b")} }}>
        }}""")
    loaded, rng = shapevm.load(merged, threads=1), np.random.default_rng(0)
    stream, sound = loaded.stream(), rng.standard_normal((1, HEADS, 9, SIZE), np.float32)
    past = {"past_key_values.0.decoder": sound[:, :, :0], "past_key_values.0.encoder": -sound}
    for step in range(5):
        feed = {"x": rng.standard_normal((1, HEADS, 1, SIZE), np.float32), "sound": sound, "use_cache": step > 0}
        want = loaded.run(feed | past)
        assert_same(stream.run(feed)["y"], want["y"], 1e-5, 1e-5)
        past["past_key_values.0.decoder"] = want["present.0.decoder"]
    stream.truncate(2)
    assert stream.state["past_key_values.0.decoder"].shape[2] == 2
    assert_same(stream.state["past_key_values.0.encoder"], -sound)


def appending(past_shape, axis=0, **top_level):
    inputs = [declare("x"), declare("past", shape=past_shape)]
    code = [op("concat", ["past", "x"], "present", axis=axis), op("reduce_sum", ["present"], "y")]
    return shapevm.load(program(inputs, code, ["y", "present"], **top_level), threads=1)


def test_with_no_declared_shape_the_runs_show_which_axis_grows():
    stream, x = appending(None, 1).stream(), np.ones((2, 1, 3), np.float32)
    with pytest.raises(shapevm.Error, match="'past' is missing"):
        stream.run({"x": x})
    stream.run({"x": x, "past": x})
    assert stream.run({"x": 2 * x})["y"] == 24
    stream.truncate(1)
    assert_same(stream.state["past"], x)


def test_a_carried_sequence_starts_empty_and_keeps_no_input():
    inputs = [declare("x"), {"name": "past", "dtype": "float32", "sequence": True}]
    code = [op("sequence_insert", ["past", "x"], "present"), op("sequence_stack", ["present"], "y")]
    stream, x = shapevm.load(program(inputs, code, ["y", "present"])).stream(), np.zeros(2, np.float32)
    for step in range(3):
        x[:] = step
        y = stream.run({"x": x})["y"]
    assert_same(y, np.float32([[0, 0], [1, 1], [2, 2]]))
    assert len(stream.fork().state["past"]) == 3


def test_a_refused_change_names_its_cause_and_changes_nothing():
    model = MODELS["concat"]
    loaded = model.load()
    stream = loaded.stream()
    with pytest.raises(shapevm.Error, match="holds nothing yet"):
        stream.select([0])
    stream.run(model.feed(np.random.default_rng(0), 2, 0, 3))
    before = stream.state["past"]
    for refused, message in [
        (lambda: stream.truncate(4), "'past' has only 3"),
        (lambda: stream.truncate(-1), "cannot truncate to -1"),
        (lambda: stream.select([0, 2]), "row 2 is out of range"),
        (lambda: stream.run(model.feed(np.random.default_rng(0), 2, 3, 9000), memory_limit=10**5), "out of memory"),
        (lambda: loaded.stream({"pest": "present"}), "no input 'pest'"),
        (lambda: loaded.stream({"past": "presence"}), "no output 'presence'"),
        (lambda: loaded.stream({"probe": "present"}), "is float32, and cannot be carried to input 'probe'"),
        (lambda: shapevm.load(program([declare("x")], [], ["x"])).stream(), "say which outputs to carry"),
    ]:
        with pytest.raises(shapevm.Error, match=message):
            refused()
        assert_same(stream.state["past"], before)


def test_streams_of_one_program_run_at_once_and_each_refuses_a_second_thread():
    model = MODELS["grouped"]
    loaded = model.load(threads=4)

    def generate(_):
        stream, rng = loaded.stream(), np.random.default_rng(0)
        return [stream.run(model.feed(rng, 2, 64 * step, 64))["y"] for step in range(6)][-1]

    with ThreadPoolExecutor(4) as pool:
        for y in pool.map(generate, range(4)):
            assert_same(y, generate(0), 1e-5, 1e-5)

    stream, started, stop = loaded.stream(), threading.Event(), threading.Event()
    watcher = SetLater()
    watcher.is_set = lambda: (SetLater.is_set(watcher) and started.set()) or stop.is_set()
    with ThreadPoolExecutor(1) as pool:
        feed = model.feed(np.random.default_rng(0), 1, 0, 1) | {"spins": np.array(2**60)}
        running = pool.submit(stream.run, feed, cancel=watcher)
        started.wait()
        try:
            with pytest.raises(shapevm.Error, match="in the middle of a run"):
                stream.reset()
        finally:
            stop.set()
        assert running.exception().code == "cancelled"


def test_a_run_takes_chosen_outputs_and_buffers_and_is_profiled():
    stream, x, y = appending(["past"]).stream(), np.float32([1, 2]), np.zeros((), np.float32)
    stream.start_profiling()
    assert stream.run({"x": x}, outputs=[]) == {}
    assert stream.run({"x": x}, outputs=iter(["y"]), out={"y": y})["y"] == y == 6
    for options in ({"outputs": "present"}, {"out": {"present": np.zeros(9, np.float32)}}):
        with pytest.raises(shapevm.Error, match="'present' is carried"):
            stream.run({"x": x}, **options)
    assert (stream.length, stream.profile().runs) == (4, 2)


def test_carried_strings_outlive_their_run_and_an_optional_starts_as_none():
    model = parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]>
        step (string[n] word, string[held] past_words, optional(float[k]) past_sum)
            => (has, present_words, present_sum) {
          loud = StringConcat(word, word)
          present_words = Concat<axis = 0>(past_words, loud)
          has = OptionalHasElement(past_sum)
          one = Constant<value = float[1] {1}>()
          total = If(has) <
            then_branch = later () => (a) { old = OptionalGetElement(past_sum) a = Concat<axis = 0>(old, one) },
            else_branch = first () => (b) { b = Identity(one) }>
          present_sum = Optional(total)
        }""")
    stream = shapevm.load(model).stream()
    assert [bool(stream.run({"word": [letter * 40]})["has"]) for letter in "abc"] == [False, True, True]
    state = stream.fork().state
    assert list(state["past_words"]) == [letter * 80 for letter in "abc"]
    assert_same(state["past_sum"], np.ones(3, np.float32))


def test_the_chat_example_reads_each_token_once_at_its_position():
    # The likeliest token is the sum of all tokens so far, each times its position, modulo 53.
    inputs = [declare(name, "int64", [1, "seq"]) for name in ("input_ids", "position_ids")]
    code = [
        op("mul", ["input_ids", "position_ids"], "new"),
        op("concat", ["past", "new"], "present", axis=1),
        op("reduce_sum", ["present"], "sum"),
        op("mod", ["sum", 53], "next"),
        op("range", [0, 53], "tokens"),
        op("equal", ["tokens", "next"], "is_next"),
        op("where", ["is_next", 100.0, 0.0], "row"),
        op("reshape", ["row", [1, 1, 53]], "logits"),
    ]
    loaded = shapevm.load(program([*inputs, declare("past", "int64", [1, "past"])], code, ["logits", "present"]))
    tokens = [3, 5, 7]
    for _ in range(4):
        tokens.append(int(np.dot(tokens, range(len(tokens)))) % 53)
    for temperature in (0, 1):
        model = runpy.run_path(ROOT / "examples/chat/chat.py")["Model"](loaded, temperature, seed=0)
        assert list(model.answer(model.read(tokens[:3]), end=tokens[-1], most=9)) == tokens[3:-1]
        assert model.stream.length == len(tokens) - 1
