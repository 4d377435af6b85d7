"""Small ONNX models that between them use every converter, dtype and kind of value."""

import warnings
from collections.abc import Iterator

import numpy as np
import onnx.parser
from onnx import helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

LONGEST = 4096
OPSETS = '"" : 20, "ai.onnx.ml" : 5, "com.microsoft" : 1'
SPLITS = """nodes_treeids = [0, 0, 0, 0, 0, 1], nodes_nodeids = [0, 1, 2, 3, 4, 0],
    nodes_featureids = [0, 1, 0, 0, 0, 0], nodes_modes = ["BRANCH_LEQ", "BRANCH_NEQ", "LEAF", "LEAF", "LEAF", "LEAF"],
    nodes_values = [0.5, 1.0, 0.0, 0.0, 0.0, 0.0], nodes_truenodeids = [1, 3, 0, 0, 0, 0],
    nodes_falsenodeids = [2, 4, 0, 0, 0, 0], nodes_missing_value_tracks_true = [1, 0, 0, 0, 0, 0]"""
LEAVES = (
    "{0}_treeids = [0, 0, 0, 1], {0}_nodeids = [2, 3, 4, 0], {0}_ids = [0, 1, 1, 0], {0}_weights = [1., 2., 3., 4.]"
)
VECTORS = 'kernel_type = "RBF", kernel_params = [0.5, 0.0, 3.0], support_vectors = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]'

GRAPHS = [
    "(float[n, 3] x) => (float[n, 2] y) <float[3, 2] w = {1, 2, 3, 4, 5, 6}> { t = MatMul(x, w) y = Softmax(t) }",
    "(float[n, 4] x) => (float[] y) <int64[1] a = {-1}> { s = Shape(x) t = Gather(s, a) y = Expand(x, t) }",
    "(float[1, 1, h, w] x) => (float[] y) { t = Conv(x, x) y = MaxPool <kernel_shape = [1, 1], strides = [2, 2]> (t) }",
    '(float[a, b] x) => (float[] y) { t = Einsum <equation = "ij,kj->ik"> (x, x) y = LayerNormalization(t, t) }',
    """(bool c, float[n] x) => (float[] y) { y = If (c) <then_branch = a () => (float[] t) { t = Neg(x) },
        else_branch = b () => (float[] e) { e = Concat <axis = 0> (x, x) }> }""",
    """(float[n] x) => (float[] y, float[] all) <int64 m = {3}, bool go = {1}> { y, all = Loop (m, go, x)
        <body = b (int64 i, bool c, float[] v) => (bool d, float[] u, float[] s) { d = Identity(c) u = Add(v, x)
        s = Tanh(u) }> }""",
    f"""(float[n, 2] x) => (label, y) {{ label, p = ai.onnx.ml.TreeEnsembleClassifier <{SPLITS},
        {LEAVES.format("class")}, classlabels_strings = ["a", "b"], post_transform = "SOFTMAX"> (x)
        y = ai.onnx.ml.ZipMap <classlabels_strings = ["a", "b"]> (p) }}""",
    f"""(double[9, 2] x) => (y) {{ y = ai.onnx.ml.TreeEnsembleRegressor <{SPLITS}, {LEAVES.format("target")},
        n_targets = 2, base_values = [1.0, 2.0], aggregate_function = "MAX"> (x) }}""",
    f"""(float[n, 2] x) => (label, p, y) {{ label, p = ai.onnx.ml.SVMClassifier <{VECTORS}, rho = [0.0, 1.0, 2.0],
        vectors_per_class = [1, 1, 1], coefficients = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0], prob_a = [1.0, 2.0, 3.0],
        prob_b = [1.0, 2.0, 3.0], classlabels_ints = [4, 5, 6]> (x)
        y = ai.onnx.ml.SVMRegressor <{VECTORS}, n_supports = 3, coefficients = [1.0, 2.0, 3.0], rho = [1.0]> (x) }}""",
    """(float[n, 2] x) => (label, y) { s = ai.onnx.ml.Scaler <offset = [1.0, 2.0], scale = [3.0, 4.0]> (x)
        i = ai.onnx.ml.Imputer <imputed_value_floats = [1.0], replaced_value_float = 0.0> (s)
        label, p = ai.onnx.ml.LinearClassifier <coefficients = [1.0, 2.0], intercepts = [1.0],
        classlabels_ints = [0, 1], post_transform = "PROBIT"> (i) y = ai.onnx.ml.Normalizer <norm = "L1"> (p) }""",
    """(map(string, float) x, map(int64, float) z) => (y) {
        a = ai.onnx.ml.DictVectorizer <string_vocabulary = ["", "b"]> (x)
        b = ai.onnx.ml.CastMap <map_form = "SPARSE", max_map = 4> (z)
        c = ai.onnx.ml.FeatureVectorizer <inputdimensions = [3, 2]> (a, b)
        y = ai.onnx.ml.LinearRegressor <coefficients = [1.0, 2.0, 3.0, 4.0, 5.0]> (c) }""",
    r"""(string[2] x) => (y, z, n) <string[2] x = {"Über the; cat_1 sat", "1.5e3"}> {
        l = StringNormalizer <case_change_action = "LOWER", stopwords = ["the"]> (x)
        t = com.microsoft.Tokenizer <mark = 1, mincharnum = 1, pad_value = "#", tokenexp = "\\b(\\pL|[0-9_])+"> (l)
        y = TfIdfVectorizer <min_gram_length = 1, max_gram_length = 2, max_skip_count = 1, mode = "TFIDF",
        ngram_counts = [0, 1], ngram_indexes = [1, 0], pool_strings = ["sat", "the", "sat"], weights = [1.0, 2.0]> (t)
        u = com.microsoft.Tokenizer <mark = 0, mincharnum = 2, pad_value = "", separators = [" ", "[;.]{1,2}"]> (x)
        z = ai.onnx.ml.OneHotEncoder <cats_strings = ["the", "sat"]> (u)
        n = ai.onnx.ml.CategoryMapper <cats_strings = ["the", "sat"], cats_int64s = [7, 8]> (u) }""",
    '(string[2] x) => (y) <string[2] x = {" +12", "-1.5e3"}> { i = Cast <to = 7> (x) y = Cast <to = 8> (i) }',
    """(float[n, 16] x, int64[n] i) => (y, z) <uint8[2, 8] b = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16},
        float[2, 1] s = {1, 2}> { y = com.microsoft.MatMulNBits <K = 16, N = 2, bits = 4, block_size = 16> (x, b, s)
        z = com.microsoft.GatherBlockQuantized <block_size = 16> (b, i, s) }""",
]


def sparse_models() -> Iterator[onnx.ModelProto]:
    for values, indices in [(np.float32([1, 2]), np.int8([1, 5])), (np.array(["a", "b"], object), [[0, 1], [1, 2]])]:
        model = onnx.parser.parse_model(
            f"<ir_version: 10, opset_import: [{OPSETS}]> g () => (y) {{ y = Transpose(w) }}"
        )
        parts = numpy_helper.from_array(values, "w"), numpy_helper.from_array(np.array(indices))
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
        yield model


def node_tests() -> Iterator[onnx.ModelProto]:
    """One of ONNX's own for each operator and set of types, with its tensors as the inputs' defaults."""
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    seen = set()
    for case in cases:
        assert case.model and case.data_sets
        graph = case.model.graph
        for declared, value in zip(graph.input, case.data_sets[0][0]):
            if declared.type.HasField("tensor_type"):
                is_stored = isinstance(value, onnx.TensorProto)
                graph.initializer.append(value if is_stored else numpy_helper.from_array(np.asarray(value)))
                graph.initializer[-1].name = declared.name
        types = {(x.type.WhichOneof("value"), x.type.tensor_type.elem_type) for x in [*graph.input, *graph.output]}
        kind = graph.node[-1].op_type, frozenset(types)
        if kind not in seen and "expanded" not in case.name and case.model.ByteSize() <= LONGEST:
            seen.add(kind)
            yield case.model


def models() -> Iterator[bytes]:
    written = (onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{OPSETS}]> g {graph}") for graph in GRAPHS)
    return (model.SerializeToString() for model in [*written, *sparse_models(), *node_tests()])
