import jax
import numpy as np
import pytest

from hyperspace_jax.data.augment import augment
from hyperspace_jax.data.batches import ShuffledBatches
from hyperspace_jax.data.dataset import Split

KEY = jax.random.key(0)
UNCHANGED = {"shift": 0, "flip": False, "noise": 0.0, "unit": 1.0}


def batches(batch_size, seed=0):
    return ShuffledBatches(Split(np.arange(13.0), np.arange(13)), batch_size=batch_size, seed=seed)


@pytest.mark.parametrize("batch_size", [1, 5, 13, 40])
def test_every_epoch_holds_every_example_once_in_a_new_order(batch_size):
    stream = batches(batch_size)
    seen = np.concatenate([stream(step)["labels"] for step in range(stream.steps_in(6))])
    epochs = seen[: 6 * 13].reshape(6, 13)
    np.testing.assert_array_equal(np.sort(epochs), np.tile(np.arange(13), (6, 1)))
    assert len(np.unique(epochs, axis=0)) == 6


def test_a_batch_depends_on_the_step_and_the_seed_alone():
    used = batches(5)
    in_order = [used.rows(step).tolist() for step in range(8)]
    assert batches(5).rows(7).tolist() == in_order[7]
    assert batches(5, seed=1).rows(7).tolist() != in_order[7]


@pytest.mark.parametrize("channels", [(), (3,)])
def test_shifting_reaches_every_offset_and_no_other(channels):
    images = np.zeros((500, 7, 9, *channels), np.uint8)
    images[:, 3, 4] = 255
    shifted = np.asarray(augment(KEY, images, **UNCHANGED | {"shift": 2}))
    assert shifted.sum() == images.sum()
    places = {tuple(place[1:3]) for place in np.argwhere(shifted)}
    assert places == {(row, column) for row in range(1, 6) for column in range(2, 7)}


def test_flipping_mirrors_about_half_from_left_to_right():
    images = np.tile(np.array([[1, 2], [3, 4]]), (400, 1, 1))
    flipped = augment(KEY, images, **UNCHANGED | {"flip": True})
    kinds, counts = np.unique(flipped, axis=0, return_counts=True)
    assert kinds.tolist() == [[[1, 2], [3, 4]], [[2, 1], [4, 3]]]
    assert counts.min() > 160


def test_noise_follows_each_features_scale():
    noisy = augment(
        KEY, np.zeros((5000, 2)), **UNCHANGED | {"noise": 0.5, "unit": np.array([1, 8])}
    )
    np.testing.assert_allclose(noisy.std(axis=0), [0.5, 4], rtol=0.05)
