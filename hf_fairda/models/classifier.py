"""A backbone with a head, and `load_model`."""

import os
from collections.abc import Sequence

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers.modeling_outputs import ImageClassifierOutput

from hf_fairda.config.arguments import AUTO, DEFAULT_BACKBONE
from hf_fairda.data.depth import FULL_RANGE, Scale
from hf_fairda.data.labels import class_names
from hf_fairda.errors import FairDAError
from hf_fairda.hub import MEMORY
from hf_fairda.models.backbones import Backbone
from hf_fairda.models.heads import Head, MLPHead
from hf_fairda.models.preprocessing import Geometry, ProcessorPreprocessing, TimmPreprocessing
from hf_fairda.models.repository import VERSION_KEY, Repository, quiet_loading

#: The key in an export's `config.json` that holds its scales for images of more than 8 bits.
SCALES_KEY = "fairda_scales"
#: The `model_type` of an export whose images a stock loader would misread. transformers knows no such type, and
#: quotes it in refusing the model.
OWN_LOADER_TYPE = "hf_fairda.pipeline(model) must load this model, as its images are transparent or of over 8 bits"
_QUOTED_CHARACTERS = 300


class ImageClassifier(nn.Module):
    """Map normalised pixels to logits over `labels`. A trainer gives it the head that its method asks for."""

    def __init__(
        self,
        backbone: Backbone,
        head: Head,
        labels: Sequence[str],
        frozen: bool,
        name: str,
        hub_id: str | None,
        trained: bool = True,
        scales: Sequence[Scale] = (),
        needs_own_loader: bool = False,
    ) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head
        self.labels, self.frozen, self.name, self.hub_id = list(labels), frozen, name, hub_id
        #: False while the head is the random one that `load_model` gives a backbone.
        self.trained = trained
        #: How the images that it was adapted to are brought to 8 bits, and whether a stock loader misreads them.
        self.scales, self.needs_own_loader = scales, needs_own_loader
        #: Statistics of the classes that it was fitted to, by which it tells strange images and can be adapted again.
        self.memory: dict[str, Tensor] = {}

    def with_parts(self, backbone: Backbone, head: Head) -> "ImageClassifier":
        """Make a classifier like this one from other parts."""
        about = self.labels, self.frozen, self.name, self.hub_id, self.trained, self.scales, self.needs_own_loader
        other = ImageClassifier(backbone, head, *about)
        other.memory = self.memory
        return other

    def with_new_head(self, labels: Sequence[str]) -> "ImageClassifier":
        """Make an untrained classifier on this one's backbone."""
        with torch.random.fork_rng(devices=[]):
            head = MLPHead(self.backbone.dim, len(labels))
        return ImageClassifier(self.backbone, head, labels, self.frozen, self.name, self.hub_id, trained=False).eval()

    def take_over(self, adapted: "ImageClassifier") -> None:
        """Become the `adapted` classifier, by sharing its parts."""
        for name in ("backbone", "head", "trained", "scales", "needs_own_loader", "memory"):
            setattr(self, name, getattr(adapted, name))

    def forward(self, pixel_values: Tensor) -> ImageClassifierOutput:
        """Classify a batch [N, 3, H, W] that `backbone.preprocessing` has prepared."""
        return ImageClassifierOutput(logits=self.head(self.backbone(pixel_values, self.head.visual_prompts())).logits)


def load_model(
    name: str | os.PathLike[str] = DEFAULT_BACKBONE,
    labels: Sequence[str] | None = None,
    *,
    freeze_backbone: bool = True,
    image_size: int | None = None,
    crop_pct: float | None = None,
    squash: bool = False,
    token: str | None = None,
) -> ImageClassifier:
    """Load a backbone to adapt, or a trained classifier.

    Args:
        name: A timm, transformers or CLIP model, or an export: a Hub id or a folder.
        labels: The classes of a new head. Without them, the model keeps its own classes and head.
        freeze_backbone: Train only the head, on cached features.
        image_size: The side of the square input. By default, the backbone's.
        crop_pct: The share of the resized image that the centre crop keeps. By default, the backbone's.
        squash: Resize to a square before cropping.
        token: For a private model. By default, that of `hf auth login`.

    Returns:
        A `torch.nn.Module` for `FairDATrainer`, with `backbone`, `head` and `labels`.

    Example:
        >>> model = load_model("timm/resnet50.tv_in1k", labels=["cat", "dog"], freeze_backbone=False)
        >>> adapted = load_model("out/model")
    """
    if name == AUTO:
        raise FairDAError("`auto` chooses by the images, so it is for `adapt` and `train`. Name a backbone here.")
    names = None if labels is None else class_names(labels)
    if names is not None and len(set(names)) < max(2, len(names)):
        raise FairDAError(f"A classifier needs two or more classes with different names, not {names}.")
    geometry, repository = Geometry(image_size, crop_pct, squash), Repository(name, token)
    config = repository.config
    with torch.random.fork_rng(devices=[]), quiet_loading():
        try:
            backbone, head = _load_parts(repository, geometry)
        except (FairDAError, MemoryError):
            raise
        except Exception as error:  # The model's files decide what fails, and how.
            raise FairDAError(
                f"Cannot load {name}: {str(error)[:_QUOTED_CHARACTERS]}. Check that its weights fit its config, "
                "and that it takes any --image_size that you gave."
            ) from error
        backbone.dim = _measure_width(backbone.eval(), repository.name)
        backbone.requires_grad_(not freeze_backbone)
        about = freeze_backbone, repository.name, repository.hub_id
        if names is not None:
            return ImageClassifier(backbone, MLPHead(backbone.dim, len(names)), names, *about, trained=False).eval()
    own = config.get("label_names") or config.get("id2label")
    if head is None or not own:
        raise FairDAError(
            f"{name} has no trained classifier with class names. To adapt it, pass its labels or --source."
        )
    names = [own[str(index)] for index in range(len(own))] if isinstance(own, dict) else own
    unrecorded = [FULL_RANGE._asdict()] if VERSION_KEY in config else []
    scales = [Scale(**scale) for scale in config.get(SCALES_KEY, unrecorded)]
    model = ImageClassifier(backbone, head, names, *about, True, scales, config.get("model_type") == OWN_LOADER_TYPE)
    if VERSION_KEY in config and (file := repository.fetch([MEMORY]) / MEMORY).exists():
        try:
            model.memory = load_file(file)
        except SafetensorError as error:
            raise FairDAError(f"{file} is damaged ({error}). Copy it again, or remove it.") from error
    return model.eval()


def _load_parts(repository: Repository, geometry: Geometry) -> tuple[Backbone, Head | None]:
    backbone: Backbone
    if repository.config.get("model_type") in ("hf_fairda", OWN_LOADER_TYPE):
        from hf_fairda.models.export.portable import FairDAForImageClassification

        config = FairDAForImageClassification.config_class.from_dict(repository.config | {"model_type": "hf_fairda"})
        model, report = FairDAForImageClassification.from_pretrained(
            repository.folder, config=config, output_loading_info=True
        )
        if report["missing_keys"]:
            raise FairDAError(f"{repository.name} is damaged: it lacks {sorted(report['missing_keys'])[0]}.")
        timm_config = repository.config.get("pretrained_cfg")
        model.backbone.preprocessing = (
            TimmPreprocessing(timm_config, geometry)
            if timm_config
            else ProcessorPreprocessing(repository.folder, geometry)
        )
        return model.backbone, model.head
    if repository.is_timm:
        from hf_fairda.models.backbones.timm import TimmBackbone

        backbone, layer = TimmBackbone.load(repository, geometry)
    else:
        from hf_fairda.models.backbones.transformers import TransformersBackbone

        backbone, layer = TransformersBackbone.load(repository, geometry)
    if layer is None:
        return backbone, None
    return backbone, MLPHead(layer.in_features, layer.out_features).set_affine(layer.weight, layer.bias)


@torch.no_grad()
def _measure_width(backbone: Backbone, name: str) -> int:
    """Also try the backbone twice on one image: features that vary by chance would make a model of noise."""
    height, width = backbone.preprocessing.size
    pixels, generator = torch.rand(1, 3, height, width), torch.get_rng_state()
    try:
        features = backbone(pixels)
    except Exception as error:
        raise FairDAError(
            f"{name} cannot take {height} x {width} RGB images ({error}). Change --image_size or the backbone."
        ) from error
    draws_numbers = not torch.equal(generator, torch.get_rng_state())
    if draws_numbers and not torch.allclose(features, backbone(pixels), rtol=1e-3, atol=1e-4):
        raise FairDAError(f"{name} gives one image other features each time. Choose another backbone.")
    return features.shape[1]
