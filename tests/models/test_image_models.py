from urllib.error import URLError

import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from riskzoo_core import RiskzooError, load_run, registry, train
from riskzoo_training import load_data


def build(spec, shape=(3, 32, 32), classes=("a", "b", "c"), pretrained=False):
    context = {"input_shape": shape, "out_features": len(classes), "classes": classes}
    return registry.resolve(spec, "models", context | {"pretrained": pretrained})


@pytest.mark.parametrize(
    ("spec", "shape"),
    [("convnet", (1, 28, 28)), ("convnet:width=3", (3, 5, 40)), ("vgg11", (1, 28, 28))],
)
def test_an_output_does_not_depend_on_the_rest_of_the_batch(spec, shape):
    torch.manual_seed(0)
    model, images = build(spec, shape).train(), torch.randn(3, *shape)
    assert model(images).shape == (3, 3)
    torch.testing.assert_close(model(images)[:1], model(images[:1]), atol=1e-4, rtol=1e-4)


def test_vgg11_has_the_convolutions_of_torchvision():
    from torchvision.models import vgg11

    def kernels(model):
        return [p.shape for p in model.parameters() if p.ndim == 4]

    with torch.device("meta"):
        assert kernels(build("vgg11:norm=batch")) == kernels(vgg11(init_weights=False))


@pytest.mark.parametrize("spec", ["convnet", "vgg11", "torchvision", "timm"])
def test_an_image_model_refuses_a_table(spec):
    with pytest.raises(RiskzooError, match="needs images"):
        build(spec, shape=(5,))


@pytest.mark.parametrize("name", ["resnet18", "squeezenet1_1", "googlenet", "inception_v3"])
def test_other_classes_get_a_new_last_layer(name):
    with torch.device("meta"):
        model = build(f"torchvision:name={name}").train()
        assert model(torch.zeros(2, 3, 96, 96)).shape == (2, 3)


@pytest.mark.parametrize("name", ["googlenet", "squeezenet1_1"])
def test_torchvision_weights_keep_their_classes_and_reload(monkeypatch, name):
    from torchvision import models

    torch.manual_seed(0)
    options = {"init_weights": False, "transform_input": True} if name == "googlenet" else {}
    source, images = models.get_model(name, **options).eval(), torch.randn(1, 3, 64, 64)
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: source.state_dict())
    spec, classes = f"torchvision:name={name}", ("daisy", "goldfish")
    model, copy = build(spec, classes=classes, pretrained=True), build(spec, classes=classes)
    copy.load_state_dict(model.state_dict())
    for network in (model, copy):
        assert torch.equal(network.eval()(images), source(images)[:, [985, 1]])


def test_a_failed_download_of_weights_says_where_to_put_them(monkeypatch):
    from torchvision.models import WeightsEnum

    def fail(*_, **__):
        raise URLError("no network")

    monkeypatch.setattr(WeightsEnum, "get_state_dict", fail)
    with pytest.raises(RiskzooError, match=r"save it as .*checkpoints.squeezenet1_1-\w+\.pth"):
        build("torchvision:name=squeezenet1_1", pretrained=True)
    with pytest.raises(RiskzooError, match="Did you mean 'resnet18'"):
        build("torchvision:name=resnet-18")


def test_timm_takes_weights_from_a_file(tmp_path):
    timm = pytest.importorskip("timm")
    name, path = "test_resnet.r160_in1k", tmp_path / "model.safetensors"
    with pytest.raises(RiskzooError, match=f"huggingface.co/timm/{name}.*file=PATH"):
        build(f"timm:name={name},file={path}", pretrained=True)
    source, images = timm.create_model(name).eval(), torch.randn(1, 3, 64, 64)
    save_file(source.state_dict(), path)
    model = build(f"timm:name={name},file={path}", classes=("daisy", "n01443537"), pretrained=True)
    assert torch.equal(model.eval()(images), source(images)[:, [985, 1]])
    assert build(f"timm:name={name}")(images).shape == (1, 3)


def test_a_part_of_imagenet_keeps_the_networks_class_numbers(tmp_path):
    pytest.importorskip("timm")
    for folder in ("n01443537", "n11939491", "tench"):
        (tmp_path / "val" / folder).mkdir(parents=True)
        Image.new("L", (9, 7)).save(tmp_path / "val" / folder / "a.JPEG")
    dataset = registry.get("imagenet", root=tmp_path)
    data = load_data(dataset, "torchvision:name=inception_v3", (), None, seed=0)
    rows = data.splits["test"]
    assert rows.targets.tolist() == [1, 985, 0]
    assert [data.classes[k] for k in rows.targets] == ["goldfish", "daisy", "tench"]
    assert (rows.inputs[torch.arange(1)].shape, data.transform) == ((1, 3, 299, 299), None)


def test_a_shift_passes_on_the_models_preprocessing(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        Image.new("RGB", (9, 7)).save(tmp_path / folder / "a.png")
    dataset = registry.get("label_noise", dataset=f"image_folder:root={tmp_path}")
    for model, size in [("torchvision", 224), ("convnet", 64)]:
        rows = load_data(dataset, model, (), None, seed=0).splits["train"].inputs
        assert rows[torch.arange(1)].shape == (1, 3, size, size)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "rank"), [("resnet18.tv_in1k", 1), ("inception_v3.tv_in1k", 3)])
def test_real_weights_name_a_real_photograph(tmp_path, name, rank):
    timm = pytest.importorskip("timm")
    from matplotlib.cbook import get_sample_data

    # Grace Hopper in her naval uniform; n03763968 is "military uniform". Inception takes her cap
    # for a mortarboard, through timm alone too.
    (tmp_path / "images" / "n03763968").mkdir(parents=True)
    with get_sample_data("grace_hopper.jpg") as photograph:
        (tmp_path / "images" / "n03763968" / "a.jpg").write_bytes(photograph.read())
    spec = f"imagenet:root={tmp_path / 'images'}"
    try:
        run = train(spec, model=f"timm:name={name}", epochs=0, out=tmp_path / "run")
    except RiskzooError as error:
        if "Cannot load the weights" not in str(error):
            raise
        pytest.skip(f"cannot download {name}")
    network = timm.create_model(name, pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    with torch.no_grad(), Image.open(tmp_path / "images" / "n03763968" / "a.jpg") as image:
        expected = -network(prepare(image)[None]).log_softmax(1)[0, 652].item()
    assert run.outcomes["test"].losses.tolist() == pytest.approx([expected], rel=1e-4)
    predicted = load_run(tmp_path / "run").predict(tmp_path / "images")
    probabilities = predicted.filter(like="probability_").iloc[0]
    assert "probability_military uniform" in probabilities.nlargest(rank).index


@pytest.mark.slow
def test_vgg11_does_not_collapse_at_the_default_learning_rate(data_dir):
    spec = f"cifar10:root={data_dir / 'cifar10-jpeg.tar.xz'},limit=2500,test_limit=300"
    run = train(spec, model="vgg11", epochs=1, batch_size=32)
    assert run.outcomes["test"].losses.mean() < 2.25  # Uniform predictions lose log(10) = 2.303.
