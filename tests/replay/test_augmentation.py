import numpy as np
import pytest
import torch

from caml.replay import Augmentation


def make_dots(count, side=41, at=(20, 35)):
    images = np.zeros((1, 2, side, side), "f")
    images[0, :, at[0] - 1 : at[0] + 2, at[1] - 1 : at[1] + 2] = 1
    return images.repeat(count, 0)


def find_centres(images):
    return np.array([np.argwhere(image[0]).mean(0) - 20 for image in images])


def test_rotation_turns_about_the_centre_within_its_bound():
    images = make_dots(300)
    warped = Augmentation(rotation=30)(images, np.random.default_rng(0))
    assert np.array_equal(warped[0], images[0]), "the arriving example stays as it is"
    assert np.array_equal(warped[:, 0], warped[:, 1]), "channels move together"
    down, right = find_centres(warped).T
    np.testing.assert_allclose(np.hypot(down, right), 15, atol=0.6)
    angles = np.degrees(np.arctan2(down, right))
    assert -32 < angles.min() < -27 and 27 < angles.max() < 32


def test_shift_is_a_share_of_the_side():
    moved = find_centres(
        Augmentation(shift=0.1)(make_dots(300, at=(20, 20)), np.random.default_rng(0))
    )
    assert moved.min() == -4 and moved.max() == 4


def test_permuted_pixels_and_feature_vectors_are_never_warped():
    rng = np.random.default_rng(0)
    for shape, spatial in [((5, 1, 8, 8), False), ((5, 64), True)]:
        inputs = rng.random(shape, "f")
        changed = Augmentation(rotation=40, shift=0.3, spatial=spatial)(inputs.copy(), rng)
        assert np.array_equal(changed, inputs)


def test_dropout_keeps_the_mean():
    inputs = np.ones((3, 20_000), "f")
    dropped = Augmentation(dropout=0.25)(inputs, np.random.default_rng(0))
    np.testing.assert_allclose((dropped == 0).mean(1), [0, 0.25, 0.25], atol=0.01)
    np.testing.assert_allclose(dropped.mean(1), 1, atol=0.02)


def test_crops_and_flips_are_every_window_of_the_padded_image():
    image = np.arange(1.0, 33, dtype="f").reshape(1, 2, 4, 4)
    padded = np.pad(image[0], ((0, 0), (1, 1), (1, 1)))
    windows = [padded[:, y : y + 4, x : x + 4] for y in range(3) for x in range(3)]
    expected = {w.tobytes() for window in windows for w in (window, window[..., ::-1])}
    changed = Augmentation(crop=0.25, flip=True)(image.repeat(300, 0), np.random.default_rng(0))
    assert {crop.tobytes() for crop in changed} == expected


def test_colour_changes_keep_grey_grey_and_stay_within_their_bound():
    grey = np.tile(np.float32([[-1, 1], [1, -1]]), (1, 3, 1, 1))
    changed = Augmentation(colour=0.3)(grey.repeat(300, 0), np.random.default_rng(0))
    np.testing.assert_allclose(changed[:, 0], changed[:, 2], atol=1e-6)
    for change in (changed.mean((1, 2, 3)), changed.std((1, 2, 3)) - 1):
        assert (change.min(), change.max()) == pytest.approx((-0.3, 0.3), abs=0.02)


@pytest.mark.parametrize("arriving", [False, True])
def test_arrays_and_tensors_change_alike_and_incoming_images_only_on_request(arriving):
    augment = Augmentation(rotation=20, crop=0.2, colour=0.2, dropout=0.1, arriving=arriving)
    images = np.random.default_rng(0).random((6, 3, 8, 8), "f")
    array, tensor = (
        augment(x, np.random.default_rng(1), 2) for x in (images.copy(), torch.tensor(images))
    )
    np.testing.assert_allclose(array, tensor, atol=1e-6)
    assert (array != images).any((1, 2, 3)).tolist() == [arriving] * 2 + [True] * 4


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_zoom_enlarges_a_window_inside_the_image(convert):
    ramps = np.stack(np.meshgrid(np.arange(1.0, 61), np.arange(1.0, 41))).astype("f")
    images = ramps[None].repeat(300, 0)
    zoomed = np.asarray(Augmentation(zoom=0.5)(convert(images.copy()), np.random.default_rng(0)))
    assert np.array_equal(zoomed[0], ramps), "the incoming example stays as it is"
    assert zoomed.min() == 1, "no padding is shown"
    widths, heights = (np.ptp(zoomed[1:], axis=(2, 3)) + 1).T
    np.testing.assert_allclose(widths / 60, heights / 40, atol=0.05)
    assert 30 <= widths.min() <= 32 and widths.max() == 60
    assert zoomed[:, 0].min((1, 2)).max() > 20, "the window moves"


def test_greyscale_replaces_the_channels_by_their_mean():
    images = np.float32([1, 2, 6]).reshape(1, 3, 1, 1).repeat(2000, 0)
    changed = Augmentation(greyscale=0.2)(images, np.random.default_rng(0)).reshape(-1, 3)
    values, counts = np.unique(changed, axis=0, return_counts=True)
    assert values.tolist() == [[1, 2, 6], [3, 3, 3]]
    assert counts[1] == pytest.approx(400, abs=50)
