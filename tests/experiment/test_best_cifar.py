"""The preset for small images, with a narrow network, on a user's own pictures."""

import numpy as np
import pytest

import caml

PRESET = ("experiment=best_cifar", "model.width=4", "model.features=16", "dataset=arrays")


def make_colour_images(classes, count=60):
    rng, labels = np.random.default_rng(0), np.repeat(classes, count)
    # In blocks, or the pixels would be taken for permuted ones.
    blots = rng.normal(0, 20, (len(labels), 3, 2, 2)).repeat(4, 2).repeat(4, 3)
    images = 60 + 120 * np.eye(3)[labels, :, None, None] + blots
    return images.clip(0, 255).astype(np.uint8), labels


def test_it_learns_classes_in_turn_and_goes_on_with_another():
    for name, classes in (("first.npz", [0, 1]), ("more.npz", [2])):
        np.savez(name, **dict(zip("xy", make_colour_images(classes), strict=True)))
    assert caml.run(*PRESET, "dataset.path=first.npz", folder="run").metrics["ra"] > 0.9
    more = caml.run("from_run=run", "dataset=arrays", "dataset.path=more.npz")
    assert more.metrics["all_accuracy"] > 0.9


def test_a_classifier_that_is_fitted_knows_how_short_its_stream_is():
    x, y = make_colour_images([0, 1], 10)
    spread, usual = (
        caml.Classifier(f"learner=er batch=10 learner.{setting}").fit(x, y).predict_proba(x)
        for setting in ("least_passes=6", "batches_per_example=3")
    )
    assert np.array_equal(spread, usual)


def test_permuted_pixels_are_not_mirrored():
    stream = "dataset=permuted_mnist", "dataset.sample=true", "dataset.tasks=1", "learner=er"
    plain, requested = (
        caml.run(*stream, "dataset.samples_per_task=50", f"learner.mirror={mirror}").metrics
        for mirror in (False, True)
    )
    assert plain == requested


@pytest.mark.slow
@pytest.mark.python314
def test_the_export_predicts_with_the_mirror_image_too(cli):
    import onnxruntime

    x, y = make_colour_images([0, 1], 20)
    classifier = caml.Classifier(PRESET[:3]).fit(x, y)
    assert classifier.run_.learner.mirror
    classifier.run_.save("run")
    cli.succeed("export", "run=run")
    mirrored = x[..., ::-1].astype("f")
    (exported,) = onnxruntime.InferenceSession("model.onnx").run(None, {"pixels": mirrored})
    np.testing.assert_allclose(exported, classifier.predict_proba(x), atol=1e-3)
