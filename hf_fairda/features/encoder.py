"""Runs a backbone over images as fast as the machine allows."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain

import torch
from torch import Tensor, nn

from hf_fairda.data.views import kept_bytes, strong_view
from hf_fairda.errors import FairDAError
from hf_fairda.features.rows import DomainImages
from hf_fairda.models.backbones import Backbone
from hf_fairda.models.heads import Head
from hf_fairda.models.preprocessing import Preprocessing
from hf_fairda.runtime.devices import Runtime
from hf_fairda.runtime.folding import fold_batch_norms
from hf_fairda.runtime.int8 import can_quantize, quantize
from hf_fairda.runtime.memory import keeping_freed_memory
from hf_fairda.runtime.packing import can_pack, pack_weights
from hf_fairda.runtime.progress import image_bar
from hf_fairda.runtime.threads import one_thread, use_one_thread

# On a CPU, a batch is as large as keeps one core's activations in its cache: four images at 224 pixels.
_CPU_BATCH_PIXELS = 4 * 224 * 224
_MAX_BATCH = 128
_HEAD_ROWS = 4096


class KeptViews:
    """Test views that stay decoded for the next pass, while they fit in a fixed amount of memory."""

    def __init__(self, runtime: Runtime) -> None:
        self._room, self._views = kept_bytes(runtime), dict[str, Tensor]()

    def get(self, key: str, decode: Callable[[], Tensor]) -> Tensor:
        if key in self._views:
            return self._views[key]
        if (view := decode()).nbytes * len(self._views) < self._room:
            self._views[key] = view
        return view


def encode(
    encoder: "Encoder",
    images: DomainImages,
    rows: Sequence[int],
    view: int = 0,
    quiet: bool = False,
    kept: KeptViews | None = None,
) -> Iterator[Tensor]:
    """Features of the rows' test view, or of their numbered strong view, a batch at a time."""
    keys = images.pixel_keys() if kept else []

    def pixels(row: int) -> Tensor:
        decode = partial(test_view, images, row, encoder.preprocessing)
        plain = kept.get(keys[row], decode) if kept else decode()
        return strong_view(plain, int(images.digests[row][:15], 16) + view) if view else plain

    with image_bar(len(rows), "Encoding", quiet) as bar:
        for features in encoder(pixels, rows):
            if not features.isfinite().all():
                raise FairDAError("The backbone gives NaN or infinite features. Check its weights and precision.")
            bar.update(len(features))
            yield features


@torch.no_grad()
def logits_from(head: Head, features: Tensor) -> Tensor:
    """[N, C] on the CPU, from the head in evaluation mode."""
    was_training, device = head.training, next(head.parameters()).device
    try:
        inference = head.eval().for_inference().eval()
        chunks = (inference(chunk.to(device)).logits for chunk in features.split(_HEAD_ROWS))
        first = next(chunks)
        logits = torch.empty(len(features), first.shape[1])
        for rows, chunk in zip(logits.split(_HEAD_ROWS), chain([first], chunks), strict=True):
            rows.copy_(chunk)
        return logits
    finally:
        head.train(was_training)


class Encoder:
    """A backbone prepared for inference. It is valid until the backbone's weights change."""

    def __init__(self, backbone: Backbone, runtime: Runtime, prompts: Tensor | None = None) -> None:
        self.runtime, self.preprocessing, self._given = runtime, backbone.preprocessing, backbone
        self.prompts = None if prompts is None else prompts.detach().to(runtime.device)
        self.on_cpu = runtime.device.type == "cpu"
        height, width = self.preprocessing.size
        self.batch_size = inference_batch_size(backbone, runtime)
        self.backbone = backbone.light_copy().to(runtime.device).eval()
        fold_batch_norms(self.backbone, (1, 3, height, width), runtime.device)
        for layer in self.backbone.modules():
            if type(layer) in (nn.Linear, nn.Conv2d) and runtime.dtype != torch.float32:
                layer.to(runtime.dtype)
        self.backbone.to(memory_format=torch.channels_last)
        if can_pack(runtime):
            pack_weights(self.backbone)

    def in_int8(self, examples: Tensor) -> "Encoder | None":
        """A faster, approximate twin for pixels like `examples`, where this machine and backbone have one."""
        if not can_quantize(self.runtime):
            return None
        twin = Encoder(self._given, self.runtime, self.prompts)
        return twin if quantize(twin.backbone, self.preprocessing.normalize(examples), self.prompts) else None

    def __call__(self, view: Callable[[int], Tensor], rows: Sequence[int]) -> Iterator[Tensor]:
        """fp32 features of `view(row)` for each row, on the CPU, a batch at a time and in order."""
        threads = self.runtime.threads
        batches = (rows[start : start + self.batch_size] for start in range(0, len(rows), self.batch_size))

        def decode(batch: Sequence[int]) -> Tensor:
            return torch.stack([view(row) for row in batch])

        # The reader gets one thread too: after each of its small operations, the others would spin on a worker's core.
        with keeping_freed_memory(), one_thread():
            if self.on_cpu:
                # One batch a core beats all cores on one batch, and no core waits for decoding.
                yield from _map_ahead(lambda batch: self._encode(decode(batch)), batches, threads)
            else:
                yield from (self._encode(pixels).cpu() for pixels in _map_ahead(decode, batches, threads))

    def _encode(self, pixels: Tensor) -> Tensor:
        count = len(pixels)
        if self.on_cpu and count < self.batch_size:
            # Kernels round differently at each batch size; a full batch makes an image's features repeatable.
            pixels = torch.cat([pixels, pixels.new_zeros(self.batch_size - count, *pixels.shape[1:])])
        inputs = self.preprocessing.normalize(pixels.to(self.runtime.device))
        with torch.no_grad(), self.runtime.autocast():
            return self.backbone(inputs, self.prompts)[:count].float()


def test_view(images: DomainImages, row: int, preprocessing: Preprocessing) -> Tensor:
    # A large JPEG is decoded at a reduced size, but one that still leaves the real resize most of the work.
    return preprocessing.test_view(images.open(row, 2 * max(preprocessing.size)))


def inference_batch_size(backbone: Backbone, runtime: Runtime) -> int:
    height, width = backbone.preprocessing.size
    fits = _CPU_BATCH_PIXELS // (height * width) if runtime.device.type == "cpu" else _MAX_BATCH
    return runtime.batch_size or min(max(1, fits), _MAX_BATCH)


def _map_ahead[Item, Result](work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """`map` on single-threaded workers, which stay a bounded distance ahead of the reader."""
    pool = ThreadPoolExecutor(threads, initializer=use_one_thread)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
