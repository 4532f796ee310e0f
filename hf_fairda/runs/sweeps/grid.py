"""Turns a benchmark's options into the list of its runs."""

import inspect
import itertools
import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from hf_fairda import __version__
from hf_fairda.config.recipes import read_recipe
from hf_fairda.config.values import convert, parse_pairs
from hf_fairda.data.catalogue import BENCHMARKS, parse_benchmark_spec
from hf_fairda.data.images import ImageRows
from hf_fairda.data.imbalance import check_imbalance
from hf_fairda.data.load import SPLITS, locate
from hf_fairda.data.readability import ReadabilityCheck, digests_of
from hf_fairda.errors import FairDAError, unknown_name
from hf_fairda.evaluation.results import metric_title
from hf_fairda.evaluation.sweep import Cell
from hf_fairda.methods import build_method, imports_code
from hf_fairda.runs.settings import refuse_code_from_a_recipe, resolve_options
from hf_fairda.runtime.files import cache_dir, file_digest

_DEFAULTS: dict[str, Any] = {
    "data": None,
    "tasks": None,
    "methods": ["source_only", "fairem"],
    "ratios": None,
    "seeds": [0, 1, 2],
    "metrics": ["mean_class_accuracy", "worst_5", "accuracy"],
    "parts": [{}],
}
_PER_RUN = {"source": "--tasks", "target": "--tasks", "method": "--methods", "seed": "--seeds", "push_to_hub": "train"}
_NO_EFFECT_ON_RESULTS = {"disable_tqdm", "report_to", "dataloader_num_workers", "cpu_threads", "hub_token"}


def plan(flags: dict[str, Any], output_dir: Path) -> tuple[list[Cell], list[str]]:
    """The runs, and the metrics to tabulate. `flags` override the recipe's `benchmark` section."""
    if "method" in flags and "methods" not in flags:
        flags = {"methods" if name == "method" else name: value for name, value in flags.items()}
    typed = {name: value for name, value in flags.items() if name in _DEFAULTS}
    shared = {name: value for name, value in flags.items() if name not in _DEFAULTS}
    if clash := shared.keys() & _PER_RUN.keys():
        raise FairDAError(f"--{min(clash)} is for a single run. Use {_PER_RUN[min(clash)]}.")
    if typed.get("data") == "digits":
        shared.setdefault("recipe", "digits")
    grid = _DEFAULTS | _section(shared.get("recipe"))
    cells: list[Cell] = []
    for part in [{}] if typed.keys() & {"data", "tasks"} else grid["parts"]:
        recipe = {"recipe": part["recipe"]} if "recipe" in part else {}
        data = _section(recipe.get("recipe")).get("data", grid["data"])
        # A recipe's tasks name its own benchmark's domains.
        tasks = {"tasks": None} if typed.get("data", data) != data else {}
        for method in () if "methods" in typed else convert((grid | part)["methods"], list[str], "methods"):
            refuse_code_from_a_recipe(method, "--methods")
        cells += _cells(grid | {"data": data} | tasks | part | typed, shared | recipe, output_dir)
    metrics = convert((grid | typed)["metrics"], list[str], "metrics")
    for metric in metrics:
        if not metric_title(metric):
            raise unknown_name("metric", metric, ["accuracy", "mean_class_accuracy", "worst_5"])
    return list({(cell.folder, cell.method): cell for cell in cells}.values()), metrics


def _section(recipe: str | None) -> dict[str, Any]:
    section = read_recipe(recipe).get("benchmark", {}) if recipe else {}
    for key in section:
        if key not in _DEFAULTS:
            raise unknown_name("benchmark key", key, _DEFAULTS)
    return section


def _cells(grid: dict[str, Any], shared: dict[str, Any], output_dir: Path) -> list[Cell]:
    if not (data := grid["data"]):
        raise FairDAError(f"A benchmark needs --data: {', '.join(BENCHMARKS)}, digits or a folder of domains.")
    domains, defaults = _domains(data)
    ratios = convert(grid["ratios"], list[float] | None, "ratios") or [None]
    seeds, methods = convert(grid["seeds"], list[int], "seeds"), convert(grid["methods"], list[str], "methods")
    tasks = [_task(task, data, domains) for task in convert(grid["tasks"], list[str] | None, "tasks") or ()]
    tasks = tasks or list(itertools.permutations(domains, 2))
    cells, seen = [], dict[str, Any]()
    for ratio, (source, target), method in itertools.product(ratios, tasks, methods):
        name, _, settings = method.partition(":")
        flags = defaults | shared | {"source": domains[source], "target": domains[target], "method": name}
        flags["method_args"] = parse_pairs(shared.get("method_args")) | parse_pairs(settings)
        options = resolve_options(flags if ratio is None else flags | {"imbalance_ratio": ratio})
        share = options.pop("imbalance_ratio", None) or 1.0
        options |= {"imbalance_ratio": None if share == 1 else share}
        check_imbalance(options["imbalance_ratio"], options.get("tail", "natural"))
        # A run is known by all that decides its result, so a changed setting or image never reuses an old one.
        deciding = {key: value for key, value in options.items() if key not in _NO_EFFECT_ON_RESULTS}
        deciding["method_args"] = build_method(name, options["method_args"]).settings
        described = json.dumps([deciding, _contents(options, seen), __version__], sort_keys=True, default=str)
        stem = re.sub(r"[^\w+.-]", "_", f"{source}-{target}-{name}-{share:g}")
        for seed in seeds:
            folder = output_dir / "runs" / f"{stem}-seed{seed}-{xxhash.xxh32_hexdigest(described.encode())}"
            cells.append(Cell(data, f"{source}→{target}", method, share, seed, options | {"seed": seed}, folder))
    return cells


def _domains(data: str) -> tuple[dict[str, str], dict[str, Any]]:
    """Each domain's spec by its name in the tables, and any options that the data brings."""
    if data in BENCHMARKS:
        return {short: f"{data}:{domain}" for domain, short in BENCHMARKS[data].short_names.items()}, {}
    if data == "digits":
        from hf_fairda.runs.demo import write_demo_files

        folder = write_demo_files(cache_dir() / f"digits-{__version__}")
        domains = {name: str(folder / name) for name in ("rendered", "handwritten")}
        return domains, {"backbone": str(folder / "network")}
    folder = Path(data).expanduser().resolve()
    if not folder.is_dir():
        raise unknown_name("benchmark or folder", data, [*BENCHMARKS, "digits"])
    found = [path for path in sorted(folder.iterdir()) if path.is_dir() and not path.name.startswith((".", "__"))]
    if len(found) < 2:
        raise FairDAError(f"{data} needs a folder for each of two or more domains, each with class folders inside.")
    return {path.name: str(path) for path in found}, {}


def _task(task: str, data: str, domains: dict[str, str]) -> tuple[str, ...]:
    names = re.split(r":|->|→", task)
    if len(names) != 2:
        raise FairDAError(f"Write a task as source:target, not '{task}'.")
    if data in BENCHMARKS:
        return tuple(BENCHMARKS[data].short_names[parse_benchmark_spec(f"{data}:{name}")[1]] for name in names)
    for name in names:
        if name not in domains:
            raise unknown_name("domain", name, domains)
    return tuple(names)


def _contents(options: dict[str, Any], seen: dict[str, Any]) -> list[Any]:
    """What the files behind a run's options hold. `seen` spares reading them for every run."""

    def once(read: Callable[..., Any], *arguments: Any) -> Any:
        if (key := repr((read, arguments))) not in seen:
            seen[key] = read(*arguments)
        return seen[key]

    specs = [options[name] for name in ("source", "target", "eval_data") if options.get(name)]
    kind = type(build_method(options["method"]))
    code = inspect.getsourcefile(kind) if imports_code(options["method"]) else None
    paths = [options.get("backbone"), options.get("class_prompts"), code, *(options.get("teacher") or ())]
    paths += options.get("target_labels") or ()
    paths = [path for path in paths if isinstance(path, str)]
    return [once(_domain_digest, spec, options.get("data_root")) for spec in specs] + [once(_digest, p) for p in paths]


def _domain_digest(spec: str, data_root: str | None) -> str:
    """Of the readable images and their classes, in every split that a run reads."""
    digest = xxhash.xxh3_64()
    with suppress(FairDAError):  # Its runs will fail with the same message, and the other runs go on.
        domain = locate(spec, data_root)
        for split in SPLITS if domain.has_test_split else SPLITS[:1]:
            # A folder's classes depend on the source's, and are in the paths.
            listing = domain.read([], split)
            readable, _ = ReadabilityCheck().split(listing.images)
            paths = ImageRows(listing.images).paths
            digest.update(json.dumps([digests_of(readable), paths, listing.classes]).encode())
    return digest.hexdigest()


def _digest(name: str) -> list[str]:
    """Of a file, or of those in a model's folder. A Hub id has none."""
    path = Path(name).expanduser()
    return [file_digest(file) for file in (sorted(path.iterdir()) if path.is_dir() else [path]) if file.is_file()]
