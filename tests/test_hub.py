import json
import shlex
import subprocess
import sys

import pytest
from hub_stand_in import ORGANISATION, READ_TOKEN, TOKEN, HubStandIn, Repo
from PIL import Image
from sample_results import sample_results, save_tiny_classifier

from hf_fairda import hub as uploads
from hf_fairda.errors import FairDAError
from hf_fairda.reporting.card import write_card

NAMES = ["ant", "bee", "cat"]
UPLOADED = {"model.safetensors", "config.json", "preprocessor_config.json", "README.md", "per_class.svg"}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with HubStandIn() as stand_in:
        stand_in.use_in_process(monkeypatch, tmp_path)
        yield stand_in


@pytest.fixture
def model(tmp_path):
    folder = tmp_path / "my run's $(output)" / "model"
    save_tiny_classifier(folder, NAMES)
    write_card(folder, sample_results(NAMES))
    return folder


def check_access(repo_id):
    uploads.check_access(uploads.connect(), repo_id, "pets")


def push_model(*arguments, token=None, **options):
    return uploads.push_model(uploads.connect(token), *arguments, **options)


def push_metric(*arguments, token=None, **options):
    return uploads.push_metric(uploads.connect(token), *arguments, **options)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def retry_command(error):
    return shlex.split(str(error.value).splitlines()[-1])


def test_only_the_model_goes_up_and_privately(hub, model, tmp_path):
    for name in (".env", "predictions.csv", "training_args.bin", "photo.jpg", "results.json"):
        (model / name).write_text("mine")
    before = contents(model)

    assert push_model(model, "tester/pets", token=TOKEN) == f"{hub.url}/tester/pets"

    repo = hub.repos["tester/pets"]
    assert (repo.private, set(repo.files), len(repo.messages)) == (True, UPLOADED, 1)
    assert repo.files["model.safetensors"] == before["model.safetensors"]
    for secret in (TOKEN, str(tmp_path), "/home/private"):
        assert not any(secret.encode() in content for content in repo.files.values())
    assert contents(model) == before


def test_what_was_pushed_loads_back_by_id_as_its_cards_say(hub, model, tmp_path):
    push_model(model, "pets")
    push_metric("tester/worst_n", private=False)
    push_metric(f"{ORGANISATION}/worst-classes")
    snippets = [
        hub.repos[key].files["README.md"].decode().split("```python\n")[1].split("```")[0]
        for key in ("tester/pets", "spaces/tester/worst_n")
    ]
    private_metric = f"""
import datasets, json
metric = evaluate.load("{ORGANISATION}/worst-classes", download_config=datasets.DownloadConfig(token=True))
print(json.dumps([classifier("image.jpg")[0]["label"], metric.compute(predictions=[0, 0], references=[0, 1])]))
"""
    Image.new("RGB", (9, 9)).save(tmp_path / "image.jpg")
    script = "\n".join([*snippets, private_metric])
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=hub.environment(tmp_path), capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == [
        "cat",
        {"worst_1": 0.0, "mean_class_accuracy": 0.5, "accuracy": 0.5},
    ]
    assert [repo.private for repo in hub.repos.values()] == [True, False, True]


def test_a_model_downloads_under_a_timeout_of_years(hub, model, tmp_path):
    push_model(model, "pets")
    script = "import hf_fairda; print(*hf_fairda.load_model('tester/pets').labels)"
    environment = hub.environment(tmp_path) | {"HF_HUB_ETAG_TIMEOUT": "1500000000"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.stdout.split() == NAMES, done.stderr


def test_an_existing_repository_is_written_to_only_when_named(hub, model):
    hub.repos["tester/pets"] = Repo(branches={"main": {"model.safetensors": b"theirs", "notes.md": b"keep"}})
    with pytest.raises(FairDAError, match="tester/pets already exists"):
        check_access(None)
    with pytest.raises(FairDAError, match="tester/pets already exists"):
        push_model(model, default_name="pets")
    assert hub.repos["tester/pets"].files["model.safetensors"] == b"theirs"

    check_access("tester/pets")
    push_model(model, "tester/pets")
    assert set(hub.repos["tester/pets"].files) == UPLOADED | {"notes.md"}


def test_a_default_name_makes_a_new_repository(hub, model):
    check_access(None)
    assert not hub.repos
    push_model(model, default_name="pets", private=False)
    assert not hub.repos["tester/pets"].private
    assert b'model_id = "tester/pets"\n' in hub.repos["tester/pets"].files["README.md"]


def test_an_earlier_models_preprocessing_is_removed(hub, model):
    push_model(model, "pets")
    (model / "preprocessor_config.json").unlink()
    push_model(model, "pets")
    assert set(hub.repos["tester/pets"].files) == UPLOADED - {"preprocessor_config.json"}


def test_a_revision_leaves_main_alone(hub, model):
    for _ in range(2):
        push_model(model, "pets", revision="trial/2", commit_message="Try")
    repo = hub.repos["tester/pets"]
    assert (repo.files, set(repo.branches["trial/2"]), repo.messages[0]) == ({}, UPLOADED, "Try")


@pytest.mark.parametrize(
    ("repo_id", "token", "message"),
    [
        (None, "", "not logged in"),
        ("tester/pets", "hf_expired", r"refused your token \(401\)"),
        ("tester/pets", READ_TOKEN, "may only read"),
        ("someone-else/pets", TOKEN, "only under: tester, test-lab"),
        ("tester/my pets", TOKEN, "not a valid repository id"),
    ],
)
def test_missing_access_is_found_before_any_write(hub, monkeypatch, repo_id, token, message):
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(FairDAError, match=message):
        check_access(repo_id)
    assert all(method == "GET" for method, _ in hub.requests)


@pytest.mark.parametrize(
    "step", ["whoami", "repos/create", "validate-yaml", "preupload", "objects/batch", "/lfs/", "commit"]
)
@pytest.mark.parametrize("status", [401, 409, 500, 503])
def test_a_failed_upload_loses_nothing_and_its_retry_works(hub, model, monkeypatch, step, status):
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda _: None)
    before, hub.failures[step] = contents(model), status
    with pytest.raises(FairDAError) as error:
        push_model(model, default_name="pets", token=TOKEN, private=False)

    command = retry_command(error)
    assert command[:5] + command[6:] == ["hf-fairda", "push", "--model", str(model), "--hub_model_id", "--public"]
    assert TOKEN not in str(error.value)
    assert contents(model) == before and not any(repo.files for repo in hub.repos.values())
    hub.failures.clear()
    push_model(command[3], command[5])
    assert set(hub.repos["tester/pets"].files) == UPLOADED


def test_offline_mode_is_explained(hub, model, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(FairDAError, match="offline mode"):
        push_model(model, "pets")


def test_a_failed_metric_upload_gives_its_command(hub):
    hub.failures["commit"] = 502
    with pytest.raises(FairDAError, match=r"busy or down \(502\)") as error:
        push_metric("tester/worst_n")
    assert retry_command(error) == ["hf-fairda", "push-metric", "--hub_model_id", "tester/worst_n"]


def test_a_runs_folder_is_not_taken_for_its_model(hub, model):
    with pytest.raises(FairDAError, match="Did you mean .*model"):
        push_model(model.parent, "pets")
    assert not hub.requests


def test_the_metric_is_a_static_space_which_a_free_account_can_make(hub):
    push_metric("tester/worst_n")
    files = hub.repos["spaces/tester/worst_n"].files
    assert b"sdk: static" in files["README.md"] and b'evaluate.load("tester/worst_n")' in files["index.html"]
