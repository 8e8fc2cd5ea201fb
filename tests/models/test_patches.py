import numpy as np
import pytest
import torch

import caml
from caml.errors import InputError
from caml.models import PatchEncoder

PRESET = ("experiment=best_cifar_no_buffer", "encoder_features=128", "dataset=arrays")


def make_stripes(shape, count=60):
    """Classes differ only in the stripes' direction, which no linear head on pixels can tell."""
    rng, labels = np.random.default_rng(0), np.arange(count) % 2
    down, across = np.indices(shape[1:])
    waves = [np.sin(1.5 * (across if y else down) + rng.uniform(0, 7)) for y in labels]
    images = 128 + 60 * np.array(waves)[:, None] + rng.normal(0, 20, (count, *shape))
    return images.clip(0, 255).astype(np.uint8), labels


def test_a_layer_is_the_naive_loop_over_patches():
    images = torch.randn(3, 2, 6, 7, generator=torch.Generator().manual_seed(0))
    encoder = PatchEncoder((2, 6, 7), 16)
    encoder.fit(images, torch.Generator().manual_seed(0))
    layer, x, total = encoder.first, images[0].movedim(0, -1), 0
    for index, (row, column) in enumerate(np.ndindex(3, 4)):
        patch = layer.whitening(x[row : row + 4, column : column + 4].flatten())
        size = patch.square().mean().sqrt()
        matches = torch.cat([patch @ layer.filters, -patch @ layer.filters])
        strength = (matches - size).relu() / (size**2 + layer.faint) ** 0.25
        total += layer.pooling[:, index, None] * strength
    torch.testing.assert_close(layer(x[None])[0].flatten(0, 1) ** 2, total)
    torch.testing.assert_close(encoder(images), encoder(images.flip(3)))


@pytest.mark.parametrize("shape", [(3, 12, 20), (1, 5, 5)])
def test_it_learns_textures_and_a_stored_run_needs_only_its_directory(shape):
    x, y = make_stripes(shape)
    np.savez("stripes.npz", x=x, y=y)
    result = caml.run(*PRESET, "dataset.path=stripes.npz", folder="run")
    assert result.metrics["ra"] > 0.9
    probabilities = caml.load_run("run").probabilities(x)
    np.testing.assert_allclose(probabilities, result.trained.probabilities(x), atol=1e-5)


def test_the_smallest_images_have_one_patch():
    images = torch.randn(30, 1, 4, 4, generator=torch.Generator().manual_seed(0))
    encoder = PatchEncoder((1, 4, 4), 16)
    encoder.fit(images, torch.Generator().manual_seed(0))
    features = encoder(images)
    assert features.isfinite().all() and len(features.unique(dim=0)) == 30
    with pytest.raises(InputError, match="at least 4×4"):
        PatchEncoder((1, 3, 4))


def test_filters_come_from_the_first_images_alone(monkeypatch):
    monkeypatch.setattr("caml.encoders.loading.FITTED_IMAGES", 20)
    seen, fit = [], PatchEncoder.fit
    monkeypatch.setattr(PatchEncoder, "fit", lambda *call: (seen.append(call[1]), fit(*call)))
    x, y = make_stripes((3, 8, 8))
    np.savez("stripes.npz", x=x, y=y)
    caml.run(*PRESET, "dataset.path=stripes.npz")
    first = caml.data.Arrays("stripes.npz").stream(0).tasks[0].train[:20]
    assert np.array_equal(seen[0], first.inputs())


@pytest.mark.slow
@pytest.mark.python314
def test_a_classifier_starts_from_its_first_batch_and_exports(cli):
    import onnxruntime

    x, y = make_stripes((3, 8, 8))
    classifier = caml.Classifier(PRESET[:2]).partial_fit(x[:40], y[:40])
    assert classifier.score(x[40:], y[40:]) == 1
    classifier.run_.save("run")
    cli.succeed("export", "run=run")
    (exported,) = onnxruntime.InferenceSession("model.onnx").run(None, {"pixels": x.astype("f")})
    np.testing.assert_allclose(exported, classifier.predict_proba(x), atol=1e-3)


def test_non_image_data_and_representation_learners_are_rejected(cli):
    np.savez("rows.npz", x=np.eye(2).repeat(9, 0), y=np.arange(2).repeat(9))
    assert "takes images" in cli.refuse(*PRESET, "dataset.path=rows.npz")
    assert "before a stream learner" in cli.refuse("learner=mrcl", "encoder=patches")
