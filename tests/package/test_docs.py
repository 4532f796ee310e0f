"""The docs' commands and programs run, on tiny stand-ins for their data and backbones."""

import re
import shlex
from dataclasses import fields
from pathlib import Path

import pytest
from tiny import write_domain
from transformers import TrainingArguments

from hf_fairda.cli import main
from hf_fairda.config.options import option_types
from hf_fairda.config.recipes import shipped_recipes
from hf_fairda.methods import METHODS, build_method
from hf_fairda.runs.settings import resolve_options

ROOT = Path(__file__).parents[2]


def page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


@pytest.fixture
def stand_ins(hub_stand_ins, tmp_path):
    for seed, domain in enumerate(["amazon", "dslr", "webcam"]):
        write_domain(tmp_path / "office31" / domain, (9, 6, 4), seed=seed)
    return tmp_path


def test_the_commands_run(stand_ins):
    text = "".join(block for name in ("README.md", "docs/runs.md", "docs/papers.md") for block in blocks(name, "sh"))
    text = text.replace("\\\n", "").replace("accelerate launch scripts/train.py", "hf-fairda train")
    commands = [shlex.split(line, comments=True)[1:] for line in text.splitlines() if line.startswith("hf-fairda")]
    commands = [words for words in commands if words[0] not in ("demo", "push")]
    assert len(commands) >= 5
    for words in commands:
        assert main(words) == 0, words
    for program in blocks("README.md", "python"):
        exec(program.replace("photo.jpg", "office31/dslr/red/0.png"), {})


@pytest.mark.parametrize(("name", "term"), [("docs/python.md", "loss_domain"), ("docs/extending.md", "loss_entropy")])
def test_the_programs_run(stand_ins, name, term):
    program = {"__name__": "__main__"}
    exec("".join(blocks(name, "python")), program)
    assert {term, "loss_rebalance"} <= program["trainer"].state.log_history[0].keys()
    assert program["trainer"].evaluate()["eval_accuracy"] > 0.6


def test_the_example_recipe_loads(tmp_path):
    (tmp_path / "mine.yaml").write_text(blocks("docs/options.md", "yaml")[0])
    assert resolve_options({"recipe": tmp_path / "mine.yaml"})["learning_rate"] == 2e-3


def test_every_option_setting_and_recipe_is_documented():
    ours = option_types().keys() - {field.name for field in fields(TrainingArguments)}
    assert not [name for name in ours if f"`--{name}`" not in page("docs/options.md")]
    assert not [name for name in shipped_recipes() if f"`{name}`" not in page("docs/papers.md")]
    settings = {key for name in METHODS for key in build_method(f"{name}+vill").settings}
    assert not [key for key in settings if f"`{key}" not in page("docs/methods.md") + page("docs/fairem.md")]


def test_links_lead_somewhere():
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page(path)):
            linked = path.parent / target if target else path
            assert linked.exists(), (path.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", page(linked), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], anchor
