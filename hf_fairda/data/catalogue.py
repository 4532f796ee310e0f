"""The published benchmarks, and the `benchmark:domain` specs that name their domains."""

from dataclasses import dataclass, replace

from hf_fairda.data.labels import class_key
from hf_fairda.errors import FairDAError, unknown_name


@dataclass(frozen=True)
class Benchmark:
    name: str
    short_names: dict[str, str]
    terms: str
    homepage: str
    folder_names: tuple[str, ...]  # How the name of a folder that holds the domains starts, as a `class_key`.
    hub_id: str | None = None
    classes: tuple[str, ...] | None = None
    has_test_split: bool = False

    @property
    def domains(self) -> tuple[str, ...]:
        return tuple(self.short_names)


DOMAINNET40_CLASSES = (
    *("airplane", "ambulance", "apple", "backpack", "banana", "bathtub", "bear", "bed", "bee", "bicycle"),
    *("bird", "book", "bridge", "bus", "cake", "calculator", "camera", "car", "cat", "chair"),
    *("clock", "cow", "dog", "dolphin", "duck", "elephant", "fence", "fork", "horse", "house"),
    *("rabbit", "scissors", "strawberry", "table", "telephone", "truck", "butterfly", "sheep", "drums", "donut"),
)
LISTS_HOMEPAGE = "https://github.com/virajprabhu/SENTRY"
_NON_COMMERCIAL = "The images are for non-commercial research and education only."

_OFFICE31 = Benchmark(
    name="office31",
    short_names={"amazon": "A", "dslr": "D", "webcam": "W"},
    terms="Check the terms of use with the authors of Office-31 (Saenko et al. 2010).",
    homepage="https://faculty.cc.gatech.edu/~judy/domainadapt/",
    folder_names=("office", "domainadaptationimages"),
)
_OFFICE_HOME = Benchmark(
    name="office-home",
    short_names={"Art": "Ar", "Clipart": "Cl", "Product": "Pr", "Real_World": "Rw"},
    terms=_NON_COMMERCIAL,
    homepage="https://www.hemanthdv.org/officeHomeDataset.html",
    folder_names=("officehome",),
    hub_id="flwrlabs/office-home",
)
RS_UT = replace(
    _OFFICE_HOME,
    name="office-home-rsut",
    short_names={
        f"{domain}_{half}": f"{short}_{half}"
        for domain, short in _OFFICE_HOME.short_names.items()
        for half in ("RS", "UT")
        if domain != "Art"
    },
    hub_id=None,
)
_DOMAINNET = Benchmark(
    name="domainnet",
    short_names={"clipart": "C", "infograph": "I", "painting": "P", "quickdraw": "Q", "real": "R", "sketch": "S"},
    terms=_NON_COMMERCIAL,
    homepage="http://ai.bu.edu/M3SDA/",
    folder_names=("domainnet",),
    hub_id="wltjr1007/DomainNet",
    has_test_split=True,
)
_DOMAINNET40 = replace(
    _DOMAINNET,
    name="domainnet40",
    short_names={"clipart": "C", "painting": "P", "real": "R", "sketch": "S"},
    classes=DOMAINNET40_CLASSES,
)
BENCHMARKS = {benchmark.name: benchmark for benchmark in (_OFFICE31, _OFFICE_HOME, RS_UT, _DOMAINNET, _DOMAINNET40)}
_OTHER_SHORT_NAMES = {
    "clipart": ("clp",),
    "infograph": ("inf",),
    "painting": ("pnt",),
    "quickdraw": ("qdr",),
    "real": ("rel",),
    "sketch": ("skt",),
    "Art": ("A",),
    "Clipart": ("C",),
    "Product": ("P",),
    "Real_World": ("R", "Real"),
    "Clipart_RS": ("Clipart_OH_RS",),
    "Clipart_UT": ("Clipart_OH_UT",),
}


def spellings(benchmark: Benchmark, domain: str) -> tuple[str, ...]:
    return (domain, benchmark.short_names[domain], *_OTHER_SHORT_NAMES.get(domain, ()))


def parse_benchmark_spec(spec: str) -> tuple[Benchmark, str]:
    """The benchmark and the canonical domain name that `benchmark:domain` stands for."""
    name, _, domain = spec.partition(":")
    benchmark = next((known for known in BENCHMARKS.values() if class_key(known.name) == class_key(name)), None)
    if benchmark is None:
        raise unknown_name("benchmark", name, BENCHMARKS)
    if not domain:
        raise FairDAError(f"Name a domain of {benchmark.name}, such as {benchmark.name}:{benchmark.domains[0]}.")
    for canonical in benchmark.domains:
        if class_key(domain) in map(class_key, spellings(benchmark, canonical)):
            return benchmark, canonical
    raise unknown_name(f"{benchmark.name} domain", domain, benchmark.domains)
