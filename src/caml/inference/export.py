"""A trained run as one ONNX graph, from raw values to probabilities."""

import json
import logging
import warnings
from copy import deepcopy
from typing import Any

import torch
from onnxscript.ir import passes
from torch import Tensor, nn

from caml.encoders.text import TextEncoder
from caml.errors import InputError
from caml.inference.export_categories import add_category_inputs
from caml.inference.trained import TrainedRun
from caml.models.layers import extract_logits
from caml.preprocessing.raw_tables import RawTablePreprocessor


class _Pipeline(nn.Module):
    def __init__(self, run: TrainedRun) -> None:
        super().__init__()
        encoder, self.objective = run.encoder, run.objective
        self.encoder = deepcopy(encoder.module) if encoder else nn.Identity()
        is_scaled = encoder and not isinstance(encoder, TextEncoder)
        self.scaling = (
            encoder.spec.preprocessor.to_module() if encoder and is_scaled else nn.Identity()
        )
        self.steps = deepcopy(
            nn.Sequential(run.preprocessor.to_module(), run.learner.get_prepared_network())
        )
        for weight in self.parameters():  # the fused back end's are views of one array
            weight.data = weight.data.contiguous()
        self.calibration = run.get_calibration() if self.objective.has_classes else None

    def forward(self, raw: Tensor, mask: Tensor | None = None) -> Tensor:
        features = self.encoder(self.scaling(raw), *[mask] * (mask is not None))
        outputs = extract_logits(self.steps(features))
        if self.calibration is None:
            return self.objective.predict_targets(outputs)
        return self.calibration(outputs).softmax(1)


def to_onnx(run: TrainedRun, producer: str) -> bytes:
    if run.learner.needs_task_to_predict:
        raise InputError(
            f"learner={run.config.learner.name} has a network for each task, "
            "so it cannot be one model"
        )
    run.check_has_learned()
    pipeline, spec = _Pipeline(run).cpu().eval(), run.raw_spec
    metadata: dict[str, Any] = {}
    if isinstance(run.encoder, TextEncoder):
        examples, metadata = run.encoder.describe_export()
    else:
        first = spec.preprocessor if run.encoder else run.preprocessor
        example = torch.zeros(2, *first.raw_shape, dtype=first.raw_dtype)
        examples = {"pixels" if spec.pixels else "features": example}
    axes = {0: "examples"} | ({1: "tokens"} if "input_ids" in examples else {})
    for library in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(library).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                pipeline,
                tuple(examples.values()),
                input_names=list(examples),
                output_names=["probabilities" if run.objective.has_classes else "prediction"],
                dynamic_shapes=(axes,) * len(examples),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"the model cannot be written as ONNX: {reason}") from error
    assert program
    passes.common.ClearMetadataAndDocStringPass()(
        program.model
    )  # they hold the paths of source files
    model = program.model_proto
    model.producer_name = producer
    if isinstance(run.table, RawTablePreprocessor):
        add_category_inputs(model, run.table)
    metadata["input"] = spec.describe()
    if run.objective.has_classes:
        metadata["classes"] = run.classes
    if run.table:
        columns = run.table.columns
        metadata["columns"] = [column.name for column in columns if column.kind != "category"]
        if categories := [column.name for column in columns if column.kind == "category"]:
            metadata["category_columns"] = categories
    if spec.windows:
        metadata["windows"] = {
            storage: [black, white] for storage, black, white in reversed(spec.windows)
        }
    if run.encoder and (framing := getattr(run.encoder.module, "framing", None)):
        metadata["framing"] = framing
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    return model.SerializeToString()
