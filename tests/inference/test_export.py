"""Exported runs, in ONNX Runtime."""

import json
from pathlib import Path

import numpy as np
import pytest
import timm
from glyphs import SHORT, draw_glyph
from PIL import Image
from safetensors.torch import save_file

import caml

Y = np.arange(60) % 3
PICTURES = np.array([np.array(draw_glyph(y, i).convert("RGB")) for i, y in enumerate(Y)])
FEATURES = np.c_[np.random.default_rng(0).normal(Y[:, None], 1, (60, 5)), 1.7e9 + 40 * Y]
TINY = (
    "encoder=timm:test_vit.r160_in1k",
    "encoder_weights=tiny.safetensors",
    "encoder_size=32",
    "encoder_blocks=2",
)


@pytest.mark.parametrize(
    ("x", "overrides"),
    [
        (FEATURES, ["learner=caml_plus"]),
        (FEATURES[:, :5], ["learner=class_means"]),
        (np.where(FEATURES > 2, FEATURES, np.nan), ["learner=two_speed", "dataset.order=given"]),
        (PICTURES, ["learner=er", "model=resnet18", "model.width=2"]),
        (PICTURES, ["learner=ridge", "learner.random_features=50", *TINY]),
    ],
    ids=["caml_plus", "class_means", "two_speed", "resnet18", "ridge"],
)
@pytest.mark.slow
@pytest.mark.python314
def test_onnx_runtime_gives_the_runs_probabilities(cli, monkeypatch, x, overrides):
    import onnxruntime

    monkeypatch.setattr("caml.encoders.precision.has_bfloat16", lambda _: False)  # as in the graph
    if TINY[0] in overrides:
        save_file(timm.create_model("test_vit").state_dict(), "tiny.safetensors")
    np.savez("data.npz", x=x, y=np.array(["é", "b", "a"])[Y])
    run = cli.train(
        "dataset=arrays", "dataset.path=data.npz", *overrides, "evaluation.cells=metrics"
    )
    cli.succeed("export", f"run={run.path}", "output=model.onnx")
    session, trained = onnxruntime.InferenceSession("model.onnx"), caml.load_run(run.path)
    if TINY[0] in overrides:  # resizing and cropping come before the graph
        given = np.array([trained.encoder.module.crop_image(Image.fromarray(p)) for p in x])
    else:
        given = np.moveaxis(x, 3, 1) if x.ndim == 4 else x.copy()
    (source,) = session.get_inputs()
    given = given.astype("d" if "double" in source.type else "f")
    (probabilities,) = session.run(None, {source.name: given})
    np.testing.assert_allclose(probabilities, trained.probabilities(x), atol=2e-3)
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    assert [classes[i] for i in probabilities.argmax(1)] == trained.predict(x)
    assert session.run(None, {source.name: given[:1]})[0].shape == (1, 3)

    content, kept = Path("model.onnx").read_bytes(), trained.confidence.sample.inputs
    entries = getattr(trained.learner, "buffer", None)
    stored = [*kept, *(np.asarray(entries.get_state()["inputs"]) if entries else ())]
    assert not any(example.tobytes() in content for example in stored)
    assert b"site-packages" not in content


def test_export_refuses_a_network_for_each_task_and_other_peoples_files(cli):
    run = f"run={cli.train('learner=task_input', *SHORT).path}"
    assert "a network for each task" in cli.refuse(run, command="export")
    Path("theirs.onnx").write_bytes(b"\x08\n\x12\x07pytorch")
    assert "holds something else" in cli.refuse(run, "output=theirs.onnx", command="export")
