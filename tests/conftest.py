import functools
import itertools
import os
from pathlib import Path

import pytest

os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["FAIRDA_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("FAIRDA_TEST_DATA"):
        pytest.skip("FAIRDA_TEST_DATA is not set")
    return Path(os.environ["FAIRDA_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    """The folder of a tiny random model of the named family."""
    from tiny import write_backbone

    return functools.cache(lambda family="timm_cnn": write_backbone(tmp_path_factory.mktemp(family), family))


@pytest.fixture(scope="session")
def domains(tmp_path_factory):
    from tiny import write_domain

    root = tmp_path_factory.mktemp("domains")
    return write_domain(root / "studio", (9, 6, 3)), write_domain(root / "street", (4, 5, 8), shift=30, seed=1)


@pytest.fixture
def trainer_for(backbone, domains, tmp_path):
    """A trainer on the tiny domains, with a folder of its own unless `output_dir` is given."""
    from tiny import make_trainer

    count = itertools.count()

    def build(method="cdan", family=None, target=domains[1], source=domains[0], output_dir=None, **settings):
        family = family or ("timm_clip" if str(method).startswith("pda") else "timm_cnn")
        output_dir = output_dir or tmp_path / f"run{next(count)}"
        return make_trainer(backbone(family), source, target, output_dir, method, **settings)

    return build


@pytest.fixture
def adapt_tiny(backbone, domains, tmp_path):
    """`adapt` on the tiny domains, into `out` unless `output_dir` is given."""
    from hf_fairda import adapt

    def run(source=domains[0], target=domains[1], output_dir=tmp_path / "out", family="dinov2", **options):
        return adapt(source, target, output_dir, **{"backbone": backbone(family), "bf16": False} | options)

    return run


@pytest.fixture
def hub_stand_ins(backbone, tmp_path, monkeypatch):
    """A folder with a Hub id's name is loaded in the Hub model's place."""
    from hf_fairda.training.committee import QUICK, THOROUGH

    families = {QUICK[0].name: "dinov2", QUICK[1].name: "timm_clip", THOROUGH.name: "siglip"}
    families |= {"timm/resnet50.tv_in1k": "timm_cnn", "timm/resnet50_clip.openai": "timm_clip"}
    for name, family in families.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).symlink_to(backbone(family))
    monkeypatch.chdir(tmp_path)
