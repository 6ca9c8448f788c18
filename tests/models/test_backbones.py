"""Tables of images and text, read by tiny random networks so that nothing is downloaded."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from riskzoo_core import RiskzooError, load_run, registry, train
from riskzoo_models.backbones import ImageBackbone
from riskzoo_training.backbones import encoder as encoders

NETWORK = "test_resnet.r160_in1k"


def write_weights(path, seed):
    torch.manual_seed(seed)
    network = timm.create_model(NETWORK, zero_init_last=False).eval()
    save_file(network.state_dict(), path)
    return network


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    encoders._IN_MEMORY.clear()
    return tmp_path / "cache" / "riskzoo" / "features"


@pytest.fixture
def backbone(tmp_path):
    write_weights(tmp_path / "weights.safetensors", 0)
    return f"timm:name={NETWORK},file=weights.safetensors,size=16"


@pytest.fixture
def metadata(tmp_path):
    """Twenty noisy pictures, dark or light, in a folder that is not the working one."""
    rng, folder = np.random.default_rng(0), tmp_path / "data"
    (folder / "images").mkdir(parents=True)
    table = pd.DataFrame({"file": [f"images/{k}.png" for k in range(20)]})
    table["shade"], table["site"] = ["dark", "light"] * 10, list("aabb") * 5
    for file, shade in zip(table["file"], table["shade"], strict=True):
        pixels = rng.integers(60, size=(16, 16, 3)) + 190 * (shade == "light")
        Image.fromarray(pixels.astype(np.uint8)).save(folder / file)
    table.to_csv(folder / "metadata.csv", index=False)
    return folder / "metadata.csv"


@pytest.fixture
def computed(monkeypatch):
    """The images that have gone through a backbone's preprocessing, but for a made-up one."""
    seen, prepare = [], ImageBackbone.prepare

    def counting(self, image):
        seen.extend([image] * (image.size != (32, 32)))
        return prepare(self, image)

    monkeypatch.setattr(ImageBackbone, "prepare", counting)
    return seen


def table(metadata, backbone, **options):
    roles = {"target": "shade", "images": "file", "backbones": backbone, "test_fraction": 0}
    return registry.get("table", path=metadata, **roles | options)


def features(metadata, backbone, **options):
    return table(metadata, backbone, **options).load(0).splits["train"].inputs


def test_the_inputs_are_the_networks_features_and_no_other_column(metadata, backbone):
    network = write_weights("weights.safetensors", 0)
    pixels = [np.asarray(Image.open(metadata.parent / f"images/{k}.png")) for k in range(20)]
    config = network.pretrained_cfg
    batch = torch.tensor((np.stack(pixels) / 255 - config["mean"]) / config["std"]).float()
    with torch.no_grad():
        wanted = network.forward_features(batch.permute(0, 3, 1, 2)).mean((2, 3))
    torch.testing.assert_close(features(metadata, backbone), wanted, atol=1e-5, rtol=1e-4)
    mixed = features(metadata, backbone, features="site")
    assert mixed[:4, :2].tolist() == [[1, 0], [1, 0], [0, 1], [0, 1]]
    torch.testing.assert_close(mixed[:, 2:], wanted, atol=1e-5, rtol=1e-4)


def test_a_run_needs_neither_the_weights_nor_the_cache(cli, metadata, backbone, cache, tmp_path):
    roles = ["--target", "shade", "--image", "file", "--group", "site", "--backbone", backbone]
    for _ in range(2):
        result = cli("train", metadata, *roles, "--l2", 0.1, "--out", "run", "--overwrite")
        assert result.exit_code == 0, result.stderr
    (tmp_path / "weights.safetensors").unlink()
    shutil.rmtree(cache)
    encoders._IN_MEMORY.clear()
    run, truth = load_run("run"), pd.read_csv(metadata)
    assert run.training["optimizer"] == "newton"
    found = run.predict(metadata)
    assert found["file"].tolist() == truth["file"].tolist()
    assert found["prediction"].tolist() == truth["shade"].tolist()
    by_name = run.predict(metadata.parent).set_index("file")
    assert (
        by_name.loc[found["file"], "probability_dark"].tolist()
        == found["probability_dark"].tolist()
    )
    assert run.predict(metadata.parent / "images/1.png")["prediction"].tolist() == ["light"]
    assert cli("evaluate", "run", "--data", metadata).exit_code == 0


def test_a_run_never_reads_with_other_weights(metadata, backbone, tmp_path):
    train(table(metadata, backbone), l2=0.1, out="run")
    shutil.rmtree(next((tmp_path / "run").glob("backbone-*")))
    write_weights("weights.safetensors", 1)
    encoders._IN_MEMORY.clear()
    with pytest.raises(RiskzooError, match="has changed since this model was trained"):
        load_run("run").predict(metadata)


def test_the_cache_follows_content_weights_and_preprocessing(metadata, backbone, computed):
    first = features(metadata, backbone)
    assert features(metadata, backbone).equal(first)
    assert len(computed) == 20
    Image.new("RGB", (16, 16), "red").save(metadata.parent / "images/3.png")
    changed = (features(metadata, backbone) != first).any(1)
    assert (changed.nonzero().tolist(), len(computed)) == ([[3]], 21)
    features(metadata, backbone.replace("size=16", "size=24"))
    assert len(computed) == 41
    write_weights("weights.safetensors", 1)
    assert (features(metadata, backbone) != first).any(1).all()


@pytest.mark.parametrize("damage", ["a value", "the file", "no folder"])
def test_a_damaged_cache_gives_the_same_features(metadata, backbone, cache, damage):
    first = features(metadata, backbone)
    (file,) = cache.iterdir()
    if damage == "a value":
        with closing(sqlite3.connect(file)) as database, database:
            database.execute("UPDATE features SET value = zeroblob(length(value))")
    elif damage == "the file":
        file.write_bytes(b"no database" * 100)
    else:
        shutil.rmtree(cache)
        cache.touch()
    torch.testing.assert_close(features(metadata, backbone), first)


def test_a_missing_or_broken_image_is_named_with_its_row(metadata, backbone):
    image = metadata.parent / "images/5.png"
    image.write_bytes(image.read_bytes()[:100])
    with pytest.raises(RiskzooError, match=r"metadata.csv, line 7: Cannot read the image .*5.png"):
        features(metadata, backbone)
    image.unlink()
    with pytest.raises(
        RiskzooError, match=r"line 7: 'file' holds 'images/5.png', but that names no"
    ):
        features(metadata, backbone)


def test_images_may_lie_under_a_root_or_in_the_table(metadata, backbone):
    first, rows = features(metadata, backbone), pd.read_csv(metadata)
    stored = [{"bytes": (metadata.parent / file).read_bytes()} for file in rows["file"]]
    rows.assign(file=stored).to_parquet("stored.parquet")
    assert features("stored.parquet", backbone).equal(first)
    rows.assign(file=rows["file"].str.removeprefix("images/")).to_csv(metadata, index=False)
    assert features(metadata, backbone, image_root="images").equal(first)


def test_a_network_is_trained_on_a_tables_images(metadata, backbone):
    rows = registry.get("table", path=metadata, target="shade", images="file", test_fraction=0)
    model = backbone.removesuffix(",size=16")
    run = train(rows, model=model, epochs=1, out="run")
    assert run.config["model_context"]["input_shape"] == (3, 160, 160)
    found = load_run("run").predict(metadata)
    assert found["prediction"].tolist() == run.outcomes["train"].predictions.tolist()


def test_a_backbone_reads_a_folder_of_classes(cli, metadata, backbone, tmp_path):
    for row in pd.read_csv(metadata).itertuples():
        (tmp_path / "classes" / row.shade).mkdir(parents=True, exist_ok=True)
        shutil.copy(metadata.parent / row.file, tmp_path / "classes" / row.shade)
    options = ["--backbone", backbone, "--l2", 0.1, "--out", "run"]
    assert cli("train", "image_folder:root=classes", *options).exit_code == 0
    found = load_run("run").predict("classes")
    assert found["prediction"].tolist() == [file.split("/")[0] for file in found["file"]]


@pytest.fixture
def text_backbone(tmp_path):
    transformers = pytest.importorskip("transformers")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "very", "film"]
    torch.manual_seed(0)
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.BertConfig(vocab_size=len(words), hidden_size=8, **sizes)
    transformers.BertModel(config, add_pooling_layer=False).save_pretrained(tmp_path / "bert")
    (tmp_path / "bert" / "vocab.txt").write_text("\n".join(words))
    return "transformers:name=bert"


def test_text_trains_and_predicts_from_the_run_alone(text_backbone, cache, tmp_path, caplog):
    reviews = [f"{'very ' * (k % 3)}{word} film" for k in range(10) for word in ("good", "bad")]
    rows = pd.DataFrame({"review": reviews, "liked": ["yes", "no"] * 10})
    roles = {"target": "liked", "texts": "review", "backbones": text_backbone, "test_fraction": 0}
    before = train(registry.get("table", path=rows, **roles), l2=1e-3, out="run").predict(rows)
    assert before["prediction"].tolist() == rows["liked"].tolist()
    shutil.rmtree(tmp_path / "bert")
    shutil.rmtree(cache)
    encoders._IN_MEMORY.clear()
    # Padding to the longest text of the batch must change nothing.
    after = load_run("run").predict({"review": [reviews[0], None, "bad " * 1000]})
    assert after["probability_yes"][0] == pytest.approx(before["probability_yes"][0], abs=1e-4)
    assert after["probability_yes"].notna().all()
    assert "'review' is empty in 1 of 3 rows (the table, row 1)" in caplog.text


def test_a_backbone_must_suit_a_column(metadata, text_backbone, backbone):
    with pytest.raises(RiskzooError, match="No column is left for the backbone transformers"):
        features(metadata, [backbone, text_backbone])
    with pytest.raises(RiskzooError, match="mlp is no backbone"):
        features(metadata, "mlp")


@pytest.mark.gpu
def test_a_card_gives_the_same_features(metadata, backbone, text_backbone, cache, gpu):
    found = []
    for device in ("cpu", gpu):
        dataset = table(metadata, [backbone, text_backbone], texts="site")
        dataset.feature_device = device
        found.append(dataset.load(0).splits["train"].inputs)
        assert {
            p.device.type for f in encoders._IN_MEMORY.values() for p in f.backbone.parameters()
        } == {device}
        shutil.rmtree(cache)
    torch.testing.assert_close(*found, atol=1e-2, rtol=1e-2)
    train(dataset, l2=0.1, device=gpu, out="run")
    assert len(load_run("run", device=gpu).predict(metadata)) == 20


@pytest.mark.slow
def test_pretrained_text_predicts_in_a_new_process_without_a_network(cli, tmp_path):
    pytest.importorskip("transformers")
    words = {"praise": "great lovely superb fine", "complaint": "awful broken poor rude"}
    rows = [
        (f"The {thing} was {word}.", kind)
        for kind, listed in words.items()
        for word in listed.split()
        for thing in ("room", "food", "staff", "bed", "view")
    ]
    pd.DataFrame(rows, columns=["review", "kind"]).to_csv("reviews.csv", index=False)
    result = cli("train", "reviews.csv", "--target", "kind", "--text", "review", "--out", "run")
    assert result.exit_code == 0, result.stderr
    (tmp_path / "new.csv").write_text("review\nA wonderful stay\nTerrible service\n")
    empty = str(tmp_path / "empty")
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": empty, "XDG_CACHE_HOME": empty}
    command = [sys.executable, "-m", "riskzoo_core", "predict", "run", "new.csv", "--out", "p.csv"]
    subprocess.run(command, env=offline, check=True)
    assert pd.read_csv("p.csv")["prediction"].tolist() == ["praise", "complaint"]
