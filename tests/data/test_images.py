import colorsys
import io
import shutil
import struct

import jax
import numpy as np
import pytest
from PIL import Image, ImageEnhance

import hyperspace_jax as hx
from hyperspace_jax.data import colors, crops, opening, sources
from hyperspace_jax.data.augment import augment
from hyperspace_jax.data.batches import ShuffledBatches
from hyperspace_jax.data.dataset import Split
from hyperspace_jax.data.images import Images, Listed, ResizeCrop
from tests import formats
from tests.formats import class_folders, picture, write_image
from tests.helpers import ROOT, labelled_dataset

pytestmark = pytest.mark.slow

PLAIN = {"shift": 0, "flip": False, "noise": 0.0, "unit": 1.0}


def loaded(path, **chosen):
    settings = {"data.validation_fraction": 0, **{f"data.{k}": v for k, v in chosen.items()}}
    return labelled_dataset(settings, path)


def test_every_colour_mode_gives_one_shape_with_the_right_colours(tmp_path):
    red = Image.new("RGB", (8, 8), (255, 0, 0))
    files = {
        "a/cmyk.tif": (red.convert("CMYK"), (255, 0, 0)),
        "a/grey.png": (Image.new("L", (8, 8), 90), (90, 90, 90)),
        "a/grey16.png": (Image.fromarray(np.full((8, 8), 90 * 257, np.uint16)), (90, 90, 90)),
        "b/clear.png": (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), (255, 255, 255)),
        "b/palette.GIF": (red.convert("P"), (255, 0, 0)),
        "b/rgba.webp": (Image.new("RGBA", (8, 8), (255, 0, 0, 255)), (255, 0, 0)),
    }
    for name, (image, _) in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        image.save(tmp_path / name, lossless=True)
    train = loaded(tmp_path).train
    assert train.ids.tolist() == list(files)
    assert np.asarray(train.inputs)[:, 4, 4].tolist() == [[*color] for _, color in files.values()]


def test_a_turned_jpeg_is_loaded_upright():
    upright, exif, buffer = picture(16, 8), Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(buffer, "JPEG", exif=exif, quality=100, subsampling=0)
    framed, _ = opening.framed(Images.of(Listed([buffer.getvalue()], "x")), ResizeCrop(16, 8))
    np.testing.assert_allclose(np.asarray(framed)[0], upright, atol=6)


def test_splits_keep_the_training_indices_and_pass_over_clutter(tmp_path):
    class_folders(tmp_path / "Train", "abc", 2)
    class_folders(tmp_path / "test", "ac", 1)
    class_folders(tmp_path / "ood_far", "z", 3, shape=(30, 20))
    class_folders(tmp_path / "Train", [".ipynb_checkpoints", "__MACOSX"], 1)
    (tmp_path / "test" / "b").mkdir()
    (tmp_path / "Train" / "a" / "Thumbs.db").write_text("")
    (tmp_path / "Train" / "a" / "loop").symlink_to(tmp_path / "Train")
    dataset = loaded(tmp_path)
    assert (dataset.classes.names, len(dataset.train)) == (("a", "b", "c"), 6)
    assert dataset.test.labels.tolist() == [0, 2]
    assert dataset.ood_sets["far"].shape == (3, 12, 12, 3)


def test_a_class_may_be_called_train(tmp_path):
    assert loaded(class_folders(tmp_path, ("bus", "train"))).classes.names == ("bus", "train")


@pytest.mark.parametrize("splits", [("train", "eval"), ("train_a", "train_b"), ("val", "test")])
def test_splits_never_become_classes(tmp_path, splits):
    for split in splits:
        class_folders(tmp_path / split, count=1)
    with pytest.raises(hx.UserError, match=r"looks like a split|lacks x_train"):
        labelled_dataset(({}), tmp_path)


def test_sizes_that_differ_are_announced_or_chosen(tmp_path):
    write_image(class_folders(tmp_path) / "cat" / "wide.png", picture(20, 50))
    with pytest.warns(UserWarning, match="64 x 64"):
        assert loaded(tmp_path).input_shape == (64, 64, 3)
    assert loaded(tmp_path, image_size=10).input_shape == (10, 10, 3)


@pytest.mark.parametrize("name", ["cut.png", "text.jpg", "phone.heic", "script.eps"])
def test_an_unreadable_image_is_named_or_else_skipped_and_counted(tmp_path, name):
    content = {"cut.png": formats.encoded(picture(12, 12))[:200], "script.eps": b"%!PS-Adobe-3.0"}
    (class_folders(tmp_path) / "cat" / name).write_bytes(content.get(name, b"hello"))
    with pytest.raises(hx.UserError, match=f"cat/{name} cannot be read.*skip_unreadable"):
        loaded(tmp_path)
    with pytest.warns(UserWarning, match=f"Skipped 1 of 25 images.*{name}"):
        dataset = loaded(tmp_path, skip_unreadable=True)
    assert dataset.skipped == 1
    assert [dataset.classes.names[at] for at in dataset.train.labels] == [
        path[:3] for path in dataset.train.ids
    ]


def test_an_image_outside_the_class_folders_is_refused(tmp_path):
    write_image(class_folders(tmp_path) / "stray.png", picture(12, 12))
    with pytest.raises(hx.UserError, match=r"stray\.png is in no class's folder"):
        loaded(tmp_path)
    with pytest.warns(UserWarning, match="No image gets a label"):
        sources.read_source(str(tmp_path), needs_labels=False)


def test_the_fingerprint_follows_the_images_and_not_their_place(tmp_path):
    before = loaded(class_folders(tmp_path / "here")).fingerprint()
    shutil.move(tmp_path / "here", tmp_path / "there")
    assert loaded(tmp_path / "there").fingerprint() == before
    write_image(tmp_path / "there" / "dog" / "dog_0003.png", picture(12, 12, 99))
    assert loaded(tmp_path / "there").fingerprint() != before


def test_tiny_imagenets_validation_images_are_the_test_examples(tmp_path):
    dataset = loaded(formats.tiny_imagenet(tmp_path))
    assert (len(dataset.train), dataset.input_shape) == (12, (64, 64, 3))
    assert dataset.test.labels.tolist() == [2, 1, 0]


def test_a_missing_data_set_says_where_it_comes_from(tmp_path):
    with pytest.raises(hx.UserError, match=r"faces_emore does not exist.*InsightFace"):
        hx.train(hx.get_config("distarc:ms1mv2"), tmp_path)


def test_records_that_mxnet_wrote_are_read():
    arrays = sources.read_source(str(ROOT / "tests" / "reference" / "faces.rec"))
    assert arrays["y_train"].tolist() == [7, 7, 8, 8]
    assert arrays["x_train"].store[2].endswith(struct.pack("<I", 0xCED7230A) * 2 + b"end")
    framed, _ = opening.framed(arrays["x_train"], ResizeCrop(4, 4))
    np.testing.assert_array_equal(framed, [picture(4, 4, seed) for seed in range(1, 5)])


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        ("rec", lambda content: content[:-9], "cut short"),
        ("rec", lambda content: b"\0" + content, "do not belong together"),
        ("idx", lambda content: b"key,offset\n" + content, "not a list of keys"),
        ("idx", lambda content: b"", "not a list of keys"),
    ],
)
def test_damaged_records_are_refused(tmp_path, suffix, damage, message):
    path = formats.face_records(tmp_path / "faces") / f"train.{suffix}"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(hx.UserError, match=message):
        loaded(path.parent)


def test_crops_cover_the_asked_areas_and_shapes():
    draws = np.random.default_rng(0).uniform(size=(2000, *crops.DRAWS))
    boxes = np.array([crops.box(draw, 1.5, 0.2) for draw in draws])
    width, height = (boxes[:, 2:] - boxes[:, :2]).T
    assert boxes.min() >= 0 and boxes.max() <= 1
    assert 0.2 <= (width * height).min() < 0.21 and (width * height).max() > 0.85
    np.testing.assert_allclose(np.quantile(1.5 * width / height, [0, 1]), [3 / 4, 4 / 3], atol=0.01)
    np.testing.assert_allclose(crops.box(draws[0], 40, 0.9), [29 / 60, 0, 31 / 60, 1])


def test_a_crop_on_the_device_is_pillows():
    image, key = picture(24, 32), jax.random.key(0)
    (cropped,) = augment(key, image[None], crop_area=0.2, **PLAIN)
    crop_key = jax.random.split(jax.random.fold_in(key, 3))[0]
    draws = np.asarray(jax.random.uniform(crop_key, (1, *crops.DRAWS)))
    framed, _ = opening.framed(Images.of(Listed([image], "x")), ResizeCrop(24, 32))
    np.testing.assert_allclose(cropped, framed.read_crops(draws[None], 0.2)[0], atol=1.1)
    assert np.abs(cropped - image).mean() > 5


def test_each_view_of_a_stored_image_has_its_own_crop_at_each_step():
    framed, _ = opening.framed(Images.of(Listed([picture(40, 60)], "x")), ResizeCrop(8, 8))
    batches = ShuffledBatches(
        Split(framed, np.array([3])), batch_size=1, seed=0, views=2, crop_area=0.1
    )
    first, again, second = (batches(step)["inputs"] for step in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert len(np.unique(np.concatenate([first, second]), axis=0)) == 4


@pytest.mark.parametrize("at", range(3))
@pytest.mark.parametrize("fraction", [-0.4, 0.4])
def test_brightness_contrast_and_saturation_are_pillows(at, fraction):
    image = picture(9, 9)
    enhance = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)[at]
    expected = enhance(Image.fromarray(image)).enhance(1 + fraction)
    np.testing.assert_allclose(
        colors.adjusted(image / 1, fraction * np.eye(4)[at]), expected, atol=1.5
    )


def test_hue_turns_as_in_hsv():
    image = np.concatenate([picture(1, 60, 3), np.full((1, 1, 3), 7)], axis=1) / 1
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in image[0]]
    expected = [colorsys.hsv_to_rgb((hue - 0.3) % 1, *rest) for hue, *rest in hsv]
    np.testing.assert_allclose(
        colors.adjusted(image, np.array([0, 0, 0, -0.3]))[0], expected, atol=0.01
    )


def test_colours_change_in_their_fractions_of_images():
    images = np.tile(picture(4, 4), (1000, 1, 1, 1))
    jittered = augment(jax.random.key(0), images, color=(0.4,) * 4, color_fraction=0.8, **PLAIN)
    assert (np.abs(jittered - images).max((1, 2, 3)) > 0.01).mean() == pytest.approx(0.8, abs=0.04)
    grayed = augment(jax.random.key(0), images, gray_fraction=0.2, **PLAIN)
    assert (np.ptp(grayed, axis=3).max((1, 2)) == 0).mean() == pytest.approx(0.2, abs=0.04)
