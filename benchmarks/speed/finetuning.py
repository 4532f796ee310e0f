"""Fine-tunes ResNet-50 with CDAN on Amazon to Webcam, 32 + 32 images a step: ours, a plain loop and skada."""

import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from benchmarks.harness import isolated, office31_parser, print_table

MODEL, BATCH, CLASSES, WARMUP = "timm/resnet50.tv_in1k", 32, 31, 2
VILL_INTERVAL = 1000
LONGER = 5  # Ours runs this many times the steps, since its memory takes a while to settle.
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Clock:
    """Times the steps after the first few, up to step `steps`."""

    def __init__(self, steps: int) -> None:
        self.steps, self.times, self.gpu_busy = steps, dict[int, float](), list[int]()

    def tick(self, step: int) -> None:
        if step == WARMUP or step >= self.steps:
            if DEVICE == "cuda":
                torch.cuda.synchronize()
            self.times[step] = time.perf_counter()
        elif DEVICE == "cuda" and step > WARMUP and step % 10 == 0:
            self.gpu_busy.append(torch.cuda.utilization())

    @property
    def step_seconds(self) -> float:
        return (self.times[self.steps] - self.times[WARMUP]) / (self.steps - WARMUP)


def ours(root: Path, steps: int, workers: int, compiled: bool = False) -> tuple[Clock, float]:
    """The clock, and the share that VILL adds to 1,000 steps: its losses, and one refresh in mid-training."""
    from transformers import PrinterCallback, TrainerCallback

    from hf_fairda import FairDAArguments, FairDATrainer, load_domain, load_model

    class Ticks(TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            clock.tick(state.global_step)

    steps *= LONGER
    clock, source, untimed = Clock(steps), load_domain(root / "amazon"), 3
    with tempfile.TemporaryDirectory() as folder:
        options: dict[str, Any] = {"save_strategy": "no", "disable_tqdm": True, "dataloader_num_workers": workers}
        trainer = FairDATrainer(
            load_model(MODEL, source.features["label"].names, freeze_backbone=False),
            FairDAArguments(
                folder, max_steps=steps + untimed, augmentation="resized_crop", torch_compile=compiled, **options
            ),
            train_dataset=source,
            target_dataset=load_domain(root / "webcam"),
            method="cdan+vill",
            method_args={"vill_steps": steps + 1},
            callbacks=[Ticks()],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    refresh = clock.times[steps + untimed] - clock.times[steps] - untimed * clock.step_seconds
    return clock, (refresh + _vill_loss_seconds(trainer.method.vill)) / (VILL_INTERVAL * clock.step_seconds)


def _vill_loss_seconds(vill: Any) -> float:
    logits = torch.randn(BATCH, CLASSES, device=DEVICE, requires_grad=True)
    labels, started = logits.argmax(1), time.perf_counter()
    for _ in range(VILL_INTERVAL):
        (vill.weighted_mean(logits[:, 0], labels) + vill.rebalance_loss(logits)).backward()
    return time.perf_counter() - started


def _batches(folder: Path, workers: int) -> Iterator[list[Tensor]]:
    view = [transforms.Resize((256, 256)), transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    view += [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    images = datasets.ImageFolder(
        folder / "images" if (folder / "images").exists() else folder, transforms.Compose(view)
    )
    loader = DataLoader(images, BATCH, shuffle=True, drop_last=True, num_workers=workers)
    return itertools.chain.from_iterable(itertools.repeat(loader))


def _block(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU())


def _network() -> nn.Sequential:
    backbone = timm.create_model(f"hf-hub:{MODEL}", pretrained=True, num_classes=0)
    return nn.Sequential(backbone, _block(2048, 256), nn.Linear(256, CLASSES))


def _discriminator() -> nn.Sequential:
    return nn.Sequential(
        _block(256 * CLASSES, 1024), _block(1024, 1024), nn.Linear(1024, 1), nn.Sigmoid(), nn.Flatten(0)
    )


def plain_loop(root: Path, steps: int, workers: int) -> tuple[Clock, None]:
    """The kind of loop that TLlib runs: fp32, NCHW, Pillow transforms and two loaders."""
    network, discriminator, clock = _network().to(DEVICE), _discriminator().to(DEVICE), Clock(steps)
    parameters = [*network.parameters(), *discriminator.parameters()]
    optimizer = torch.optim.SGD(parameters, 1e-3, momentum=0.9, weight_decay=1e-3, nesterov=True)
    is_source = (torch.arange(2 * BATCH, device=DEVICE) < BATCH).float()
    pairs = zip(
        range(1, steps + 1), _batches(root / "amazon", workers), _batches(root / "webcam", workers), strict=False
    )
    for step, (source, labels), (target, _) in pairs:
        features = network[:2](torch.cat([source, target]).to(DEVICE))
        logits = network[2](features)
        joint = (logits.detach().softmax(1)[:, :, None] * features[:, None]).flatten(1)
        joint.register_hook(torch.neg)
        loss = nn.functional.cross_entropy(logits[:BATCH], labels.to(DEVICE))
        loss = loss + nn.functional.binary_cross_entropy(discriminator(joint), is_source)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()
        clock.tick(step)
    return clock, None


def skada_cdan(root: Path, steps: int, workers: int) -> tuple[Clock, None]:
    """skada takes tensors, so its images are decoded before the clock starts."""
    from skada.deep import CDAN
    from skorch.callbacks import Callback

    class Ticks(Callback):
        def on_batch_end(self, *_: Any, **__: Any) -> None:
            clock.tick(next(count))

    clock, count = Clock(steps), itertools.count(1)
    batches = [batch for name in ("amazon", "webcam") for batch in itertools.islice(_batches(root / name, 0), steps)]
    pixels, labels = (torch.cat(part) for part in zip(*batches, strict=True))
    del batches
    domains = torch.tensor([1, -2]).repeat_interleave(steps * BATCH)
    # Its default discriminator ends in a softmax over one output, which never learns.
    options = {"domain_classifier": _discriminator(), "max_features": 256 * CLASSES, "callbacks": [Ticks()]}
    options |= {"batch_size": BATCH, "max_epochs": 1, "train_split": None, "lr": 1e-3, "optimizer__momentum": 0.9}
    CDAN(_network(), "1", device=DEVICE, verbose=0, **options).fit(pixels, labels, sample_domain=domains)
    return clock, None


def main() -> None:
    contestants: dict[str, Any] = {
        "hf_fairda": ours,
        "compiled": partial(ours, compiled=True),
        "plain": plain_loop,
        "skada": skada_cdan,
    }
    parser = office31_parser(__doc__)
    parser.add_argument("--steps", type=int, default=100 if DEVICE == "cuda" else 10)
    parser.add_argument("--workers", type=int, default=8 if DEVICE == "cuda" else 0)
    parser.add_argument("--only", nargs="+", choices=contestants, default=["hf_fairda", "plain", "skada"])
    args = parser.parse_args()
    runs = {name: isolated(contestants[name], args.office31, args.steps, args.workers) for name in args.only}
    (first, vill_share), first_memory = runs[args.only[0]]
    rows = [
        (name, 2 * BATCH / clock.step_seconds, clock.step_seconds / first.step_seconds, memory, first_memory / memory)
        for name, ((clock, _), memory) in runs.items()
    ]
    print_table(["", "Images/s", "First's speed over this", "Peak GB", "First's memory over this"], rows, digits=2)
    if vill_share is not None:
        print(f"\nVILL, with a refresh every {VILL_INTERVAL:,} steps, adds {vill_share:.2%}")
    if first.gpu_busy:
        print(f"The GPU was busy {statistics.mean(first.gpu_busy):.0f}% of the time")


if __name__ == "__main__":
    main()
