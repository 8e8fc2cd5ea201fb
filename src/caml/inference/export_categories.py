"""Giving an exported table model an input of strings, which torch cannot express."""

from typing import Any

from onnx import ModelProto, TensorProto, helper

from caml.io.tables.cells import NO_VALUE
from caml.io.tables.reading import to_strings
from caml.preprocessing.raw_tables import MISSING_CATEGORY, RawTablePreprocessor

_ML_DOMAIN = "ai.onnx.ml"


def add_category_inputs(model: ModelProto, table: RawTablePreprocessor) -> None:
    """The categories' indices, which end its input, come from a new input `categories`."""
    if not (columns := table.list_category_indices()):
        return
    graph, markers = model.graph, to_strings(table.reading.get("missing"))
    if table.reading.get("missing") is None:
        markers = tuple(
            s for word in NO_VALUE for s in (word, word.upper(), word.title(), word.lower())
        )
    features, count = graph.input[0], len(columns)
    for node in graph.node:
        node.input[:] = ["cells" if name == features.name else name for name in node.input]
    names = [f"category_{index}" for index in range(count)]
    nodes = [helper.make_node("Split", ["categories"], names, axis=1, num_outputs=count)]
    for name, indices, size in zip(names, columns, table.count_categories(), strict=True):
        mapping = dict.fromkeys(["", *markers], MISSING_CATEGORY) | dict(sorted(indices.items()))
        table_values: dict[str, Any] = {
            "keys_strings": list(mapping),
            "values_int64s": list(mapping.values()),
        }
        nodes += [
            helper.make_node(
                "LabelEncoder",
                [name],
                [f"{name}_index"],
                domain=_ML_DOMAIN,
                default_int64=size + 1,
                **table_values,
            ),
            helper.make_node("Cast", [f"{name}_index"], [f"{name}_value"], to=TensorProto.DOUBLE),
        ]
    width = features.type.tensor_type.shape.dim[1]
    width.dim_value -= count
    parts = [features.name] * bool(width.dim_value) + [f"{name}_value" for name in names]
    nodes += [helper.make_node("Concat", parts, ["cells"], axis=1), *graph.node]
    del graph.node[:], graph.input[bool(width.dim_value) :]
    graph.node.extend(nodes)
    graph.input.append(
        helper.make_tensor_value_info("categories", TensorProto.STRING, ["examples", count])
    )
    model.opset_import.append(helper.make_opsetid(_ML_DOMAIN, 3))
