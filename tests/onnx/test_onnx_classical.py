"""ai.onnx.ml and the text operators, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx_models import by_runtime, floats, ints, reals

import shapevm
from support import assert_same

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
#: Few values, so that features often equal thresholds.
POINTS = [-np.inf, -1.5, -0.0, 0.0, 1e-45, 0.25, 1, 3, np.inf]


def type_of(x):
    if not isinstance(x, dict):
        return helper.make_tensor_type_proto(
            helper.np_dtype_to_tensor_dtype(x.dtype), x.shape if x.dtype == object else [None] * x.ndim
        )
    kinds = {str: TensorProto.STRING, int: TensorProto.INT64, float: TensorProto.FLOAT}
    key, value = next(iter(x.items()))
    return helper.make_map_type_proto(kinds[type(key)], helper.make_tensor_type_proto(kinds[type(value)], []))


def model_of(kind, inputs, outputs=1, domain="ai.onnx.ml", version=3, **attrs):
    feed = {f"x{i}": x for i, x in enumerate(inputs)}
    node = helper.make_node(kind, list(feed), [f"y{i}" for i in range(outputs)], domain=domain, **attrs)
    declared = [helper.make_value_info(name, type_of(x)) for name, x in feed.items()]
    graph = helper.make_graph([node], "g", declared, [onnx.ValueInfoProto(name=name) for name in node.output])
    opsets = [helper.make_opsetid(*pair) for pair in [("", 20), ("ai.onnx.ml", version), ("com.microsoft", 1)]]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets), feed


def check(kind, inputs, outputs=1, close=2e-5, **attrs):
    model, feed = model_of(kind, inputs, outputs, **attrs)
    expected = by_runtime(model, feed)
    for optimize in (False, True):
        results = shapevm.load(model, optimize=optimize, threads=1).run(feed)
        for got, want in zip(results.values(), expected, strict=True):
            if isinstance(want, list):
                assert got == want
            elif want.dtype == object:
                assert (got.dtype, got.shape, got.tolist()) == (object, want.shape, want.tolist())
            else:
                assert_same(got, want, close, close)


def texts(values):
    return np.array(values, object)


def forest(prefix, targets, trees=11, depth=7, seed=0, modes=MODES, lowest=-1.0, per_leaf=None):
    """Unbalanced trees, some of them a single leaf."""
    rng = np.random.default_rng(seed)
    nodes, weights = [], []

    def grow(tree, first, left):
        node = {"treeids": tree, "nodeids": len(nodes) - first, "featureids": 0, "modes": "LEAF", "values": 0.0}
        node |= {"truenodeids": 0, "falsenodeids": 0, "missing_value_tracks_true": int(rng.integers(2))}
        nodes.append(node)
        if left == 0 or rng.random() < 0.15:
            for target in rng.permutation(targets)[:per_leaf].tolist():
                weight = rng.uniform(lowest, 1) / trees
                weights.append({"treeids": tree, "nodeids": node["nodeids"], "ids": target, "weights": weight})
        else:
            node |= {"featureids": int(rng.integers(5)), "modes": str(rng.choice(modes)), "values": rng.choice(POINTS)}
            node |= {"truenodeids": grow(tree, first, left - 1), "falsenodeids": grow(tree, first, left - 1)}
        return node["nodeids"]

    for tree in range(trees):
        grow(tree, len(nodes), depth)
    lists = {"nodes": nodes, prefix: weights}
    return {f"{name}_{key}": [row[key] for row in rows] for name, rows in lists.items() for key in rows[0]}


def features(rows, dtype=np.float32):
    return np.random.default_rng(rows).choice(reals([*POINTS, np.nan, 0.5]), (rows, 5)).astype(dtype)


@pytest.mark.parametrize("rows", [1, 7, 8, 300])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("targets", "per_leaf"), [(1, None), (6, None), (20, 1)])
def test_trees_with_every_test_and_missing_values(rows, dtype, targets, per_leaf):
    trees = forest("target", targets, seed=rows, per_leaf=per_leaf)
    # ONNX Runtime forgets the base value of an output that no leaf touches.
    base = None if per_leaf else [0.5] * targets
    check("TreeEnsembleRegressor", [features(rows, dtype)], n_targets=targets, base_values=base, **trees)


@pytest.mark.parametrize("aggregate", ["AVERAGE", "MIN", "MAX"])
def test_trees_aggregate(aggregate):
    trees = forest("target", 9, per_leaf=1)
    check("TreeEnsembleRegressor", [features(20)], n_targets=9, aggregate_function=aggregate, **trees)


def test_a_row_depends_neither_on_its_batch_nor_on_the_threads():
    model, feed = model_of("TreeEnsembleRegressor", [features(3000)], n_targets=2, **forest("target", 2, trees=40))
    whole = shapevm.load(model, threads=2).run(feed)["y0"]
    single = shapevm.load(model, threads=1)
    assert_same(np.concatenate([single.run({"x0": row[None]})["y0"] for row in feed["x0"][::10]]), whole[::10])
    assert single.run({"x0": features(0)})["y0"].shape == (0, 2)
    with pytest.raises(shapevm.Error, match="the trees need 5 features, but there are 4"):
        single.run({"x0": floats(2, 4)})


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_tree_classifiers(transform):
    labels = {"classlabels_strings": ["b", "a", "c"], "base_values": [0.1, 0.0, -0.1]}
    check("TreeEnsembleClassifier", [features(30)], 2, post_transform=transform, **labels, **forest("class", 3))


@pytest.mark.parametrize(
    ("transform", "lowest", "base"),
    [("NONE", 0, None), ("NONE", -1, None), ("LOGISTIC", -1, None), ("LOGISTIC", -1, [0.1])],
)
def test_two_classes_with_one_score(transform, lowest, base):
    attrs = {"classlabels_int64s": [5, 9], "post_transform": transform, "base_values": base}
    check("TreeEnsembleClassifier", [features(50)], 2, **attrs, **forest("class", 1, lowest=lowest))


def test_a_margin_of_positive_weights_gives_the_likelier_label():
    attrs = {"classlabels_int64s": [0, 1], "post_transform": "LOGISTIC", "base_values": [-0.5]}
    model, feed = model_of("TreeEnsembleClassifier", [features(50)], 2, **attrs, **forest("class", 1, lowest=0))
    labels, probabilities = shapevm.load(model).run(feed).values()
    assert set(labels) == {0, 1}
    assert_same(labels, probabilities.argmax(1))


def test_sets_of_members():
    attrs = {
        "nodes_modes": numpy_helper.from_array(ints([6, 6], np.uint8)),
        "nodes_splits": numpy_helper.from_array(reals([0, 0])),
        "membership_values": numpy_helper.from_array(reals([7, 1, 3, 12, 5, np.nan, 2, np.nan])),
        "leaf_weights": numpy_helper.from_array(reals([1, 10, 100])),
        "nodes_featureids": [0, 0],
        "nodes_missing_value_tracks_true": [1, 0],
        "nodes_truenodeids": [0, 1],
        "nodes_trueleafs": [1, 1],
        "nodes_falsenodeids": [1, 2],
        "nodes_falseleafs": [0, 1],
    }
    x = reals([*np.arange(0, 14, 0.5), np.nan])[:, None]
    check("TreeEnsemble", [x], version=5, n_targets=1, tree_roots=[0], leaf_targetids=[0, 0, 0], **attrs)


@pytest.mark.parametrize(
    ("name", "position", "value", "message"),
    [
        ("nodes_truenodeids", 0, 0, "cycle"),
        ("nodes_falsenodeids", 1, 0, "cycle"),
        ("nodes_truenodeids", 0, 10**12, "tree 0 has no node 1000000000000"),
        ("nodes_nodeids", 1, 0, "two nodes numbered 0"),
        ("nodes_featureids", 0, -1, "feature -1"),
        ("nodes_modes", 0, "BRANCH", "unknown mode"),
        ("target_ids", 0, 2, "output 2, but there are 2"),
        ("target_treeids", 0, 99, "tree 99 has no node"),
        ("nodes_values", slice(0, 1), [], "'nodes_values' has"),
    ],
)
def test_malformed_trees_are_refused_at_load(name, position, value, message):
    trees = forest("target", 2)
    assert "LEAF" not in trees["nodes_modes"][:2]
    trees[name][position] = value
    with pytest.raises(shapevm.Error, match=message):
        shapevm.load(model_of("TreeEnsembleRegressor", [features(1)], n_targets=2, **trees)[0])


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("x", [floats(9, 4), floats(4), ints([[1, 2, 3, 4]])], ids=["rows", "vector", "integers"])
def test_linear_classifier(x, transform):
    attrs = {"coefficients": floats(12), "intercepts": floats(3), "post_transform": transform}
    check("LinearClassifier", [x], 2, classlabels_ints=[4, 2, 7], **attrs)


def test_linear_models_with_one_score():
    attrs = {"coefficients": floats(4), "intercepts": [0.5]}
    check("LinearClassifier", [floats(9, 4)], 2, classlabels_strings=["no", "yes"], **attrs)
    check("LinearRegressor", [floats(9, 4)], **attrs)
    check("LinearRegressor", [floats(9, 4) / 50], post_transform="PROBIT", close=1e-3, **attrs)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("counts", [[3, 2], [2, 3, 1, 2]])
def test_support_vector_machines(kernel, counts):
    classes, vectors, x = len(counts), sum(counts), floats(20, 3)
    pairs = classes * (classes - 1) // 2
    attrs = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0], "support_vectors": floats(vectors * 3)}
    for one_class in (0, 1):
        check(
            "SVMRegressor",
            [x],
            n_supports=vectors,
            coefficients=floats(vectors),
            rho=[0.1],
            one_class=one_class,
            **attrs,
        )
    attrs |= {"coefficients": floats((classes - 1) * vectors), "rho": floats(pairs), "vectors_per_class": counts}
    attrs |= {"classlabels_ints": list(range(10, 10 + classes))}
    check("SVMClassifier", [x], 2, **attrs)
    check("SVMClassifier", [x], 2, prob_a=floats(pairs), prob_b=floats(pairs), **attrs)


ROWS = reals([[1, -2, 3], [0, 0, 0], [-4, -5, -6]])
WORDS = texts([["b", "zz"], ["", "a"]])
CASES = [
    ("Scaler", [ROWS], {"offset": [1.0, 2.0, 3.0], "scale": [0.5, 1.0, 2.0]}),
    ("Scaler", [ints([[1, 2]])], {"offset": [1.0], "scale": [0.5]}),
    *(("Normalizer", [ROWS], {"norm": norm}) for norm in ("MAX", "L1", "L2")),
    ("Binarizer", [ROWS], {"threshold": 1.0}),
    (
        "Imputer",
        [reals([[np.nan, 1], [2, np.nan]])],
        {"imputed_value_floats": [7.0, 8.0], "replaced_value_float": np.nan},
    ),
    ("Imputer", [ints([[0, 1]])], {"imputed_value_int64s": [7], "replaced_value_int64": 0}),
    ("ArrayFeatureExtractor", [ROWS, ints([[2], [0]])], {}),
    ("ArrayFeatureExtractor", [texts(["a", "b"]), ints([1, 1, 0])], {}),
    ("FeatureVectorizer", [ROWS, ROWS[:, :2], ROWS], {"inputdimensions": [3, 4, 1]}),
    ("OneHotEncoder", [WORDS], {"cats_strings": ["a", "b", ""]}),
    ("OneHotEncoder", [ROWS], {"cats_int64s": [3, 0]}),
    ("CategoryMapper", [WORDS], {"cats_strings": ["a", "b"], "cats_int64s": [4, 5], "default_int64": 9}),
    ("CategoryMapper", [ints([5, 0])], {"cats_strings": ["a", "b"], "cats_int64s": [4, 5]}),
    ("LabelEncoder", [WORDS], {"classes_strings": ["a", "b"], "version": 1}),
    ("LabelEncoder", [WORDS], {"keys_strings": ["a", "b"], "values_floats": [0.5, 2.0]}),
    (
        "LabelEncoder",
        [reals([np.nan, 1, 2])],
        {"keys_floats": [1.0, np.nan], "values_strings": ["a", "b"], "version": 4},
    ),
    ("DictVectorizer", [{"c": 8.0, "a": 4.0, "other": 1.0}], {"string_vocabulary": ["a", "b", "c"]}),
    ("DictVectorizer", [{2: 0.5}], {"int64_vocabulary": [1, 2]}),
    ("CastMap", [{3: 1.5, 1: 2.5}], {"cast_to": "TO_INT64", "map_form": "DENSE", "max_map": 1}),
    ("CastMap", [{3: 1.5, 1: 2.0}], {"cast_to": "TO_FLOAT", "map_form": "SPARSE", "max_map": 5}),
    ("ZipMap", [ROWS], {"classlabels_strings": ["x", "y", "z"]}),
    ("ZipMap", [ROWS[0]], {"classlabels_int64s": [9, 8, 7]}),
]


@pytest.mark.parametrize(("kind", "inputs", "attrs"), CASES, ids=[case[0] for case in CASES])
def test_features(kind, inputs, attrs):
    check(kind, inputs, **attrs)


def test_an_unknown_category_can_be_an_error():
    model, feed = model_of("OneHotEncoder", [WORDS], cats_strings=["a"], zeros=0)
    with pytest.raises(shapevm.Error, match="unknown category"):
        shapevm.load(model).run(feed)


@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize(
    "attrs",
    [
        {"tokenexp": "[a-zA-Z0-9_]+", "mincharnum": 1},
        {"tokenexp": r"a|\pL+", "mincharnum": 3},
        {"tokenexp": ".", "mincharnum": 1},
        {"separators": [" ", "[,;]+"], "mincharnum": 2},
    ],
)
def test_tokenizer(attrs, mark):
    x = texts([["a naïve,;test_1 of it", ""], [" ; ", "two\nlines"]])
    check("Tokenizer", [x], domain="com.microsoft", mark=mark, pad_value="#", **attrs)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize(("shortest", "longest", "skip"), [(1, 1, 0), (1, 3, 0), (2, 3, 2), (1, 2, 5)])
def test_ngrams(mode, shortest, longest, skip):
    rng = np.random.default_rng(skip)
    attrs = {"min_gram_length": shortest, "max_gram_length": longest, "max_skip_count": skip, "mode": mode}
    attrs |= {"ngram_counts": [0, 2, 8], "ngram_indexes": [6, 0, 2, 1, 5, 3, 4], "weights": floats(7), "domain": ""}
    pool = "a c aa ab ca abc bbb".replace(" ", "")
    x = rng.choice(list("abcd"), (3, 40))
    check("TfIdfVectorizer", [x.astype(object)], pool_strings=list(pool), **attrs)
    check("TfIdfVectorizer", [x.view(np.int32)[0]], pool_int64s=list(pool.encode()), **attrs)


@pytest.mark.parametrize("x", [[["Monday", "tuesday", "MONDAY"]], ["monday"]])
@pytest.mark.parametrize("sensitive", [0, 1])
def test_stop_words(x, sensitive):
    attrs = {"stopwords": ["monday"], "is_case_sensitive": sensitive, "locale": "C.UTF-8"}
    check("StringNormalizer", [texts(x)], domain="", case_change_action="UPPER", **attrs)
