import gzip
import hashlib
import io
import pickle
import tarfile
from urllib.error import URLError

import numpy as np
import pytest
import torch
from PIL import Image

from riskzoo_core import RiskzooError, load_run, registry, train
from riskzoo_datasets.images import base, cifar10, download, fashion_mnist, files
from riskzoo_datasets.images.batches import shift_and_flip
from riskzoo_tables.images import ImageRows

COLOURS = {"cat": (200, 0, 0), "ship": (0, 0, 200)}


@pytest.fixture(autouse=True)
def served(monkeypatch):
    """Stand in for the network, serving what a test puts in the returned mapping."""
    files = {}

    def urlopen(url, timeout):
        if url not in files:
            raise URLError("no network")
        return io.BytesIO(files[url])

    monkeypatch.setattr(download, "urlopen", urlopen)
    return files


def paint(folder, count=5, size=(32, 32)):
    for name, colour in COLOURS.items():
        (folder / name).mkdir(parents=True)
        for k in range(count):
            Image.new("RGB", size, colour).save(folder / name / f"{k}.png")
    return folder


def colours(split, classes):
    pixels = split.inputs[torch.arange(len(split))][:, :, 0, 0].tolist()
    return {(classes[y], tuple(pixel)) for y, pixel in zip(split.targets, pixels, strict=True)}


def test_a_folder_of_classes_is_split_at_random(tmp_path, monkeypatch):
    paint(tmp_path, size=(30, 20))
    (tmp_path / "cat" / "._0.png").write_text("a macOS resource fork")
    (tmp_path / "cat" / "notes.txt").write_text("not an image")
    dataset = registry.get("image_folder:size=8", root=tmp_path)
    data = dataset.load(0)
    train_rows, test_rows = data.splits.values()
    assert (train_rows.inputs.shape, train_rows.inputs.dtype) == ((8, 3, 8, 8), torch.uint8)
    assert len({*train_rows.ids, *test_rows.ids}) == 10
    assert colours(train_rows, data.classes) == set(COLOURS.items())
    monkeypatch.setattr(base, "MAX_BYTES_IN_MEMORY", 0)
    lazy = pickle.loads(pickle.dumps(dataset.load(0))).splits["train"].inputs
    assert not isinstance(lazy, torch.Tensor)
    assert torch.equal(lazy[torch.arange(8)], train_rows.inputs)


def test_given_splits_share_the_training_classes(tmp_path):
    paint(tmp_path / "train")
    paint(tmp_path / "val", count=1)
    (tmp_path / "val" / "cat" / "0.png").unlink()
    data = registry.get("image_folder", root=tmp_path, limit=4).load(0)
    assert data.splits["train"].targets.tolist() == [0, 0, 1, 1]
    assert data.splits["test"].targets.tolist() == [1]
    (tmp_path / "val" / "ship").rename(tmp_path / "val" / "ships")
    with pytest.raises(RiskzooError, match=r"'ships'\. Did you mean 'ship'"):
        registry.get("image_folder", root=tmp_path).load(0)


def test_photographs_are_turned_upright_and_deep_greys_are_scaled(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 3
    Image.fromarray(np.uint8([[255, 0], [0, 0]])).save(tmp_path / "a.png", exif=exif)
    Image.fromarray(np.full((2, 2), 32768, np.uint16)).save(tmp_path / "b.png")
    rows, names = registry.get("image_folder:size=2", root="unused").read_inputs(tmp_path)
    assert names == ["a.png", "b.png"]
    assert rows[torch.arange(2)][:, 0].flatten(1).tolist() == [[0, 0, 0, 255], [128] * 4]


def test_a_wrong_folder_or_a_broken_image_is_named(tmp_path):
    with pytest.raises(RiskzooError, match="Cannot read the folder"):
        registry.get("image_folder", root=tmp_path / "absent").load(0)
    with pytest.raises(RiskzooError, match="no folders of images"):
        registry.get("image_folder", root=tmp_path).load(0)
    broken = paint(tmp_path) / "cat" / "3.png"
    broken.write_bytes(broken.read_bytes()[:50])
    with pytest.raises(RiskzooError, match=r"3\.png.*Replace or remove"):
        registry.get("image_folder", root=tmp_path).load(0)


def test_a_saved_run_predicts_without_its_training_images(tmp_path):
    spec = f"label_noise:dataset=(image_folder:root={paint(tmp_path / 'old')},size=8),rate=0"
    train(spec, epochs=30, out=tmp_path / "run")
    (tmp_path / "old").rename(tmp_path / "new")
    predicted = load_run(tmp_path / "run").predict(tmp_path / "new")
    assert predicted["prediction"].tolist() == ["cat"] * 5 + ["ship"] * 5


def test_a_copy_of_cifar_reads_alike_packed_and_unpacked(tmp_path):
    for split in ("train", "test"):
        paint(tmp_path / "copy" / split, count=3)
    for mode, name in [("w:xz", "copy.tar.xz"), ("w", "copy.tar")]:
        with tarfile.open(tmp_path / name, mode) as tar:
            tar.add(tmp_path / "copy", "cifar")
    for root in ("copy", "copy.tar.xz", "copy.tar"):
        data = registry.get("cifar10", root=tmp_path / root).load(0)
        assert colours(data.splits["test"], data.classes) == set(COLOURS.items())
        assert data.splits["train"].targets.tolist() == [3, 3, 3, 8, 8, 8]
    with tarfile.open(tmp_path / "copy.tar") as tar:
        boundary = tar.getmembers()[-1].offset
    for name, size in [("copy.tar.xz", 200), ("copy.tar", boundary)]:
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:size])
        with pytest.raises(RiskzooError, match=f"{name}: it is cut short"):
            registry.get("cifar10", root=tmp_path / name).load(0)


def test_the_official_cifar_archive_is_downloaded_once(tmp_path, monkeypatch, served):
    from torchvision.datasets import CIFAR10

    pixels = np.random.default_rng(0).integers(256, size=(2, 3072), dtype=np.uint8)
    batch = pickle.dumps({"data": pixels, "labels": [3, 8], "label_names": cifar10.CLASSES})
    archive, checksum = io.BytesIO(), hashlib.md5(batch).hexdigest()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        member = tarfile.TarInfo("cifar-10-batches-py/batch")
        member.size = len(batch)
        tar.addfile(member, io.BytesIO(batch))
    for name in ("train_list", "test_list"):
        monkeypatch.setattr(CIFAR10, name, [["batch", checksum]])
    monkeypatch.setattr(CIFAR10, "meta", CIFAR10.meta | {"filename": "batch", "md5": checksum})
    monkeypatch.setattr(cifar10, "CHECKSUM", hashlib.md5(archive.getvalue()).hexdigest())
    served[cifar10.URL] = archive.getvalue()
    for _ in range(2):
        rows = registry.get("cifar10", root=tmp_path).load(0).splits["train"]
        assert rows.inputs.flatten(1).tolist() == pixels.tolist()
        served.clear()


@pytest.mark.parametrize(
    ("name", "url"),
    [("cifar10", cifar10.URL), ("fashion_mnist", fashion_mnist.URL + "train-labels-idx1-ubyte.gz")],
)
def test_a_failed_download_says_where_to_put_the_file(tmp_path, served, name, url):
    path, dataset = tmp_path / url.rpartition("/")[2], registry.get(name, root=tmp_path)
    half = gzip.compress(bytes(range(200)))[:100]
    for reason in ("failed", "was cut short"):
        with pytest.raises(RiskzooError, match=reason) as error:
            dataset.load(0)
        assert f"Download {url} and save it as {path}" in str(error.value)
        assert not list(tmp_path.iterdir())
        served[url] = half
    path.write_bytes(half)
    with pytest.raises(RiskzooError) as error:
        dataset.load(0)
    assert f"{path} is cut short or damaged. Download {url}" in str(error.value)


@pytest.mark.skipif(not fashion_mnist.SYSTEM_ROOT.is_dir(), reason="needs dataset-fashion-mnist")
def test_the_system_copy_of_fashion_mnist_is_found():
    data = registry.get("fashion_mnist:limit=500,test_limit=100").load(0)
    assert [s.targets.bincount().tolist() for s in data.splits.values()] == [[50] * 10, [10] * 10]
    images = data.transform(data.splits["train"].inputs)
    assert images.shape == (500, 1, 28, 28)
    assert (images.mean(), images.std()) == pytest.approx((0, 1), abs=0.05)


@pytest.mark.slow
def test_the_real_cifar_copy_trains_with_noisy_labels(data_dir):
    spec = f"cifar10:root={data_dir / 'cifar10-jpeg.tar.xz'},limit=2000,test_limit=1000"
    run = train(spec, model="convnet:width=16", shifts=["label_noise:rate=0.2"], epochs=6)
    assert run.outcomes["test"].correct.mean() > 0.25


def test_augmentation_gives_every_shift_and_mirror_image(device):
    torch.manual_seed(0)
    image = torch.arange(128.0, device=device).reshape(1, 2, 8, 8)
    padded = torch.nn.functional.pad(image, (1, 1, 1, 1), mode="reflect")[0]
    crops = [padded[:, top : top + 8, left : left + 8] for top in range(3) for left in range(3)]
    expected = torch.stack([*crops, *(crop.flip(2) for crop in crops)])
    found = shift_and_flip(image.expand(400, -1, -1, -1))
    assert torch.equal(found.unique(dim=0), expected.unique(dim=0))


HALF = np.repeat([[0, 0, 1, 1]], 4, axis=0)


@pytest.mark.parametrize(
    ("pixels", "suffix"),
    [
        ((HALF * 70_000 + 300).astype(np.int32), "tiff"),
        (HALF.astype(np.float32), "tiff"),
        ((HALF * 200).astype(np.uint16), "png"),
        ((HALF * 3).astype(np.uint16), "png"),
        (np.dstack([0 * HALF] * 3 + [255 - 255 * HALF]).astype(np.uint8), "png"),
        (np.dstack([0 * HALF + 255] * 3 + [255 * HALF]).astype(np.uint8), "png"),
    ],
)
def test_deep_and_transparent_images_show_their_picture(tmp_path, pixels, suffix):
    Image.fromarray(pixels).save(tmp_path / f"a.{suffix}")
    rows = ImageRows([tmp_path / f"a.{suffix}"], files.ToBytes(4, 1))
    np.testing.assert_allclose(rows[torch.arange(1)][0, 0], 255 * HALF, atol=55)


def test_linked_folders_are_followed_but_not_in_a_circle(tmp_path):
    for name in ("root", "elsewhere"):
        (tmp_path / name).mkdir()
        Image.new("L", (1, 1)).save(tmp_path / name / "a.png")
    (tmp_path / "root/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "root")
    assert list(files.images_in(tmp_path / "root")) == ["a.png", "link/a.png"]
