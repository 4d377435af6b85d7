"""ONNX's subgraphs, sequences and functions."""

import numpy as np
import pytest
from onnx_models import by_reference, check_model, floats, ints, parse, reals

import shapevm


@pytest.mark.parametrize("choice", [False, True])
def test_branches_see_outer_values_and_may_differ_in_rank(choice: bool) -> None:
    model = parse("""g (float[2,3] x, bool c) => (y) {
        twice = Add(x, x)
        y = If<then_branch = a () => (t) { t = Identity(twice) },
               else_branch = b () => (t) <int64[1] flat = {-1}> { t = Reshape(twice, flat) }>(c)
    }""")
    check_model(model, {"x": floats(2, 3), "c": np.array(choice)})


@pytest.mark.parametrize(("trips", "go"), [(0, True), (3, True), (99, True), (5, False)])
def test_loop_ends_by_count_or_condition_and_stacks_its_trips(trips: int, go: bool) -> None:
    model = parse("""g (float[2] x, int64 trips, bool go) => (last, all, numbers) {
        last, all, numbers = Loop<body = b (int64 i, bool c, float[2] h)
            => (bool again, float[2] next, float[2] seen, int64 n) <int64 limit = {6}> {
            again = Less(i, limit)
            next = Add(h, x)
            seen = Identity(h)
            n = Identity(i)
        }>(trips, go, x)
    }""")
    check_model(model, {"x": floats(2), "trips": ints(trips), "go": np.array(go)})


def test_loop_states_change_all_at_once() -> None:
    model = parse("""g (float[2] p, float[2] q, int64 trips) => (a, b) {
        a, b = Loop<body = b (int64 i, bool c, float[2] u, float[2] v) => (bool again, float[2] u2, float[2] v2) {
            again = Identity(c)
            u2 = Identity(v)
            v2 = Identity(u)
        }>(trips, "", p, q)
    }""")
    p, q = floats(2), floats(2)
    check_model(model, {"p": p, "q": q, "trips": ints(3)}, [q, p])


def test_nested_loops_grow_their_state() -> None:
    model = parse("""g (float[N] x, int64 trips, bool go) => (y) {
        y = Loop<body = outer (int64 i, bool c, float[A] h) => (bool again, float[B] next) {
            again = Identity(c)
            next = Loop<body = inner (int64 j, bool d, float[C] k) => (bool more, float[D] longer) {
                more = Identity(d)
                longer = Concat<axis = 0>(k, x)
            }>(i, go, h)
        }>(trips, go, x)
    }""")
    check_model(model, {"x": floats(2), "trips": ints(4), "go": np.array(True)})


def test_a_trip_of_a_counted_loop_is_one_region() -> None:
    program = shapevm.load(
        parse("""g (float[N] x, int64 trips) => (y) {
        y = Loop<body = b (int64 i, bool c, float[N] h) => (bool again, float[N] next) {
            again = Identity(c)
            sum = Add(h, x)
            next = Tanh(sum)
        }>(trips, "", x)
    }""")
    )
    program.run({"x": floats(8), "trips": ints(100)})
    assert program.stats.kernel_calls == 100
    assert program.stats.shape_function_calls <= 102


@pytest.mark.parametrize("opset", [9, 16])
def test_scan_follows_axes_and_directions(opset: int) -> None:
    model = parse(
        """g (float[2] start, float[2,4] a, float[4,2] b) => (last, ys, zs) {
        last, ys, zs = Scan<num_scan_inputs = 2, scan_input_axes = [1, 0], scan_input_directions = [0, 1],
                            scan_output_axes = [1, 0], scan_output_directions = [1, 0],
            body = s (float[2] h, float[2] u, float[2] v) => (float[2] next, float[2] y, float[2] z) {
                y = Mul(h, u)
                next = Add(y, v)
                z = Neg(v)
            }>(start, a, b)
    }""",
        opset,
    )
    check_model(model, {"start": floats(2), "a": floats(2, 4), "b": floats(4, 2)})


def test_sequences_keep_their_value_when_a_longer_one_is_made() -> None:
    model = parse(
        """g (float[5,2] x, int64 at, int64 step) => (joined, stacked, item, before, after) {
        parts = SplitToSequence(x, step)
        longer = SequenceInsert(parts, x, at)
        joined = ConcatFromSequence<axis = 0>(longer)
        item = SequenceAt(parts, at)
        before = SequenceLength(parts)
        empty = SequenceEmpty<dtype = 7>()
        one = SequenceInsert(empty, at)
        after = SequenceLength(one)
        pair = SequenceConstruct(x, x)
        stacked = ConcatFromSequence<axis = -1, new_axis = 1>(pair)
    }""",
        11,
    )
    check_model(model, {"x": floats(5, 2), "at": ints(-1), "step": ints(2)})


FUNCTIONS = """
    <domain: "local", opset_import: ["" : 18, "local" : 1]>
    Outer <slope> (x, top) => (y, z) {
        z = local.Inner<leak: float = @slope>(x)
        y = Clip(z, "", top)
    }
    <domain: "local", opset_import: ["" : 18]>
    Inner <leak: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @leak>(x) }
"""


def test_functions_pass_on_attributes_defaults_and_omitted_inputs() -> None:
    model = parse(
        """g (float[3] x, float top) => (y, z, w) {
        y, z = local.Outer<slope = 0.5>(x, top)
        w = local.Outer(x)
    }"""
        + FUNCTIONS
    )
    feed = {"x": reals([-4, 1, 8]), "top": reals(2)}
    check_model(model, feed, [reals([-2, 1, 2]), reals([-2, 1, 8]), reals([-1, 1, 8])])


def test_a_function_has_its_own_opset() -> None:
    model = parse("""g (float[2,3] x) => (y) { y = local.Old(x) }
        <domain: "local", opset_import: ["" : 11]>
        Old (x) => (y) { y = Unsqueeze<axes = [0]>(x) }""")
    feed = {"x": floats(2, 3)}
    check_model(model, feed, by_reference(model, feed))


def test_a_recursive_function_meets_the_nesting_limit() -> None:
    model = parse("""g (float x) => (y) { y = local.F(x) }
        <domain: "local", opset_import: ["local" : 1]> F (x) => (y) { y = local.F(x) }""")
    with pytest.raises(shapevm.Error, match="nesting limit"):
        shapevm.load(model)


def test_functions_that_double_at_each_level_meet_the_instruction_limit() -> None:
    header = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    levels = "".join(f"{header} F{i} (x) => (y) {{ t = local.F{i + 1}(x)\n y = local.F{i + 1}(t) }}" for i in range(60))
    model = parse(f"g (float x) => (y) {{ y = local.F0(x) }} {levels} {header} F60 (x) => (y) {{ y = Identity(x) }}")
    with pytest.raises(shapevm.Error, match="instruction limit"):
        shapevm.load(model)


@pytest.mark.parametrize(
    ("body", "declared", "sizes"),
    [
        ("item = Neg(s)", "float[rows,3] item", (2, 3)),
        ("item = Concat<axis = 0>(s, s)", "item", (4, 3)),
        ("row = Gather(none, i)\n item = Add(s, row)", "float[?,?] item", (2, 3)),
        (
            "q = Div(i, n)\n f = Cast<to = 1>(q)\n t = Transpose(s)\n p = MatMul(s, t)\n item = Mul(p, f)",
            "item",
            (2, 2),
        ),
        ("dims = Shape(s)\n twice = Add(dims, dims)\n item = ConstantOfShape(twice)", "float[a,b] item", (4, 6)),
        (
            "item = If<then_branch = t () => (a) { a = Neg(s) }, else_branch = e () => (b) { b = Abs(s) }>(go)",
            "item",
            (2, 3),
        ),
        # Where the sizes depend on data, or the first trip would fail, the declaration is all that there is.
        ("found = NonZero(s)\n item = Cast<to = 1>(found)", "float[2,count] item", (2, 0)),
        ("item = Add(s, none)", "float[rows,3] item", (0, 3)),
    ],
)
def test_a_loop_without_trips_has_the_sizes_that_its_body_would_give(
    body: str, declared: str, sizes: tuple[int, int]
) -> None:
    model = parse(f"""g (int64 n, float[?,?] x, float[?,?] none) => (items) {{
        end, items = Loop<body = b (i, go, s) => (more, next, {declared}) {{
            more = Identity(go)
            next = Add(s, s)
            {body}
        }}>(n, "", x)
    }}""")
    check_model(model, {"n": ints(0), "x": floats(2, 3), "none": floats(0, 3)}, [floats(0, *sizes)])


def test_items_are_erased_and_mapped() -> None:
    model = parse("""g (float[4,2] x, int64 at) => (y) {
        rows = SplitToSequence(x)
        three = SequenceErase(rows)
        two = SequenceErase(three, at)
        sums = SequenceMap<body = f (a, b, whole) => (c) { c = Sum(a, b, whole) }>(two, two, x)
        again = SequenceInsert(sums, x)
        y = ConcatFromSequence<axis = 0>(again)
    }""")
    x = floats(4, 2)
    check_model(model, {"x": x, "at": ints(-3)}, [np.concatenate([2 * x[1] + x, 2 * x[2] + x, x])])
