import pytest
from tiny import write_domain

from hf_fairda import FairDAError
from hf_fairda.config.recipes import shipped_recipes
from hf_fairda.data.catalogue import DOMAINNET40_CLASSES
from hf_fairda.runs.job import Job
from hf_fairda.runs.settings import resolve_options
from hf_fairda.runs.sweeps.grid import plan


@pytest.fixture(scope="module")
def data_root(tmp_path_factory):
    """Each benchmark's official layout, with three classes."""
    root, names = tmp_path_factory.mktemp("benchmarks"), DOMAINNET40_CLASSES[:3]

    def write_list(path, domain):
        images = sorted(domain.glob("*/*.png"))
        path.write_text("".join(f"{i.relative_to(domain.parent)} {names.index(i.parent.name)}\n" for i in images))

    for seed, domain in enumerate(["amazon", "dslr", "webcam"]):
        write_domain(root / "office31" / domain / "images", (3, 2, 2), seed=seed, names=names)
    for seed, domain in enumerate(["Art", "Clipart", "Product", "Real World"]):
        folder = write_domain(root / "OfficeHomeDataset_10072016" / domain, (3, 2, 2), seed=seed, names=names)
        for half in ("RS", "UT"):
            write_list(folder.parent / f"{domain.replace(' ', '_')}_{half}.txt", folder)
    for seed, domain in enumerate(["clipart", "painting", "real", "sketch"]):
        folder = write_domain(root / "domainnet" / domain, (3, 2, 2), seed=seed, names=names)
        for split in ("train", "test"):
            write_list(folder.parent / f"{domain}_{split}_mini.txt", folder)
    return root


@pytest.mark.parametrize("recipe", [name for name in shipped_recipes() if "digits" not in name])
def test_every_method_of_a_recipe_takes_steps(recipe, data_root, backbone, tmp_path):
    cells, _ = plan({"recipe": recipe, "data_root": str(data_root), "seeds": [0]}, tmp_path)
    for cell in {(cell.method, cell.data): cell for cell in cells}.values():
        small = {"backbone": str(backbone("timm_clip" if "pda" in cell.method else "timm_cnn")), "max_steps": 2}
        small |= {"output_dir": str(cell.folder), "save_strategy": "no", "per_device_train_batch_size": 4}
        results = Job(cell.options | small, quiet=True).execute(None).results
        assert results["run"]["steps"] == 2 and "worst_1" in results
        assert results["run"]["freeze_backbone"] == ("pda" in cell.method)


def test_a_method_gets_its_own_published_settings_and_flags_win():
    options = resolve_options({"recipe": "vill-office31", "method": "mdd+vill", "method_args": "beta=0.1", "seed": "7"})
    assert (options["learning_rate"], options["max_steps"], options["seed"]) == (4e-3, 20000, 7)
    expected = {"alpha": 5, "beta": "0.1", "vill_steps": 1000, "ramp_steps": 1000, "bottleneck_dim": 1024}
    assert options["method_args"] == expected
    assert "max_steps" not in resolve_options({"recipe": "vill-office31", "method": "pda"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_values_take_their_options_types(tmp_path, encoding):
    text = "learning_rate: 1e-3\r\nsave_strategy: no\r\nsource: 2024\r\nworst_n: 3\r\nBF16: No\r\neval_data:\r\n"
    (tmp_path / "mine.yaml").write_text(text, encoding=encoding)
    expected = {"learning_rate": 0.001, "save_strategy": "no", "source": "2024", "worst_n": [3], "bf16": False}
    assert resolve_options({"recipe": tmp_path / "mine.yaml"}) == expected | {"eval_data": None, "method_args": {}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rat: 1", "Did you mean 'learning_rate'"),
        ("seed: 1\nseed: 2", "set twice"),
        ("- seed", "option: value"),
        ("seed: [1", "not valid YAML"),
        ("learning_rate: 0,01", "a number"),
        ("extends: mine.yaml", "extend itself"),
        ("format_version: 99", "newer release"),
        ("seed: !!python/object/apply:os.getpid []", "whole number"),
    ],
)
def test_a_bad_recipe_is_named(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(FairDAError, match=message):
        resolve_options({"recipe": tmp_path / "mine.yaml"})


def test_none_is_a_value_where_it_is_one_of_the_choices(trainer_for):
    options = resolve_options({"augmentation": "none", "report_to": "none", "imbalance_ratio": "none"})
    assert (options["augmentation"], options["report_to"], options["imbalance_ratio"]) == ("none", "none", None)
    assert trainer_for(augmentation="none").args.augmentation == "none"


def nested_aliases():
    return "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    "text", [nested_aliases(), "a: " + "[" * 5000 + "]" * 5000, "#" * 300_000], ids=["aliases", "nesting", "bytes"]
)
def test_a_recipe_past_a_limit_is_refused(tmp_path, text):
    (tmp_path / "huge.yaml").write_text(text)
    with pytest.raises(FairDAError, match="limit of"):
        resolve_options({"recipe": tmp_path / "huge.yaml"})
