"""Uploads to the Hugging Face Hub. Only files named here are ever sent, and the token is never written down."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, constants, get_token
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from hf_fairda.errors import FairDAError

WEIGHTS, CONFIG, PROCESSOR_CONFIG = "model.safetensors", "config.json", "preprocessor_config.json"
CARD, FIGURE = "README.md", "per_class.svg"
MEMORY = "class_statistics.safetensors"
#: Every file that an export can have.
EXPORT_FILES = (WEIGHTS, CONFIG, PROCESSOR_CONFIG, MEMORY, CARD, FIGURE)
METRIC_FILES = ("worst_n.py", "index.html", CARD)
_METRIC_FOLDER = Path(__file__).parent / "metrics" / "worst_n"
_LOG_IN = "Run `hf auth login`, or set HF_TOKEN, with a token that may write."
_MODEL_ID = re.compile(r'^(model_id = )"[^"\n]*"[^\r\n]*', re.MULTILINE)
_TIMM_NAME = re.compile(r'^(model = timm\.create_model\()"(?:local-dir|hf-hub):[^"\n]*"', re.MULTILINE)
_LONGEST_WAIT_SECONDS = 24 * 60 * 60


def limit_timeout() -> None:
    """Call before a download. An HF_HUB_ETAG_TIMEOUT of years would overflow a socket's timeout."""
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT_SECONDS)


def connect(token: str | None = None) -> HfApi:
    """Make a client. Keep it for the whole run: it asks the Hub who the user is only once, as that is rate-limited."""
    return HfApi(token=(token or "").strip() or get_token(), library_name="hf-fairda")


def repository_name(run_folder: str | Path) -> str:
    """Name a repository after a run's folder, where the user has named none."""
    return Path(run_folder).resolve().name


def check_access(api: HfApi, repo_id: str | None, default_name: str) -> None:
    """Fail now, rather than after training, if `push_model` with these arguments is bound to be refused."""
    with _explained("Cannot push to the Hub", api):
        full_id = _writable_id(api, repo_id or default_name)
        if not repo_id and api.repo_exists(full_id):
            raise FairDAError(_taken(full_id))


def point_card_at(card: str, repo_id: str) -> str:
    """Make the card's usage snippets load `repo_id`. The rest, a user's edits included, is kept."""
    card = _MODEL_ID.sub(lambda found: f'{found[1]}"{repo_id}"', card)
    return _TIMM_NAME.sub(lambda found: f'{found[1]}"hf-hub:{repo_id}"', card)


def push_model(
    api: HfApi,
    model_dir: str | Path,
    repo_id: str | None = None,
    *,
    default_name: str | None = None,
    private: bool = True,
    revision: str | None = None,
    commit_message: str | None = None,
) -> str:
    """Upload an export in one commit and return its URL. The folder is only read.

    An existing repository is written to only if `repo_id` names it, and keeps its visibility.
    """
    folder = Path(model_dir).expanduser().absolute()
    files: dict[str, Path | bytes] = {name: folder / name for name in EXPORT_FILES if (folder / name).is_file()}
    if missing := [name for name in (WEIGHTS, CONFIG) if name not in files]:
        hint = f" Did you mean {folder / 'model'}?" if (folder / "model" / missing[0]).is_file() else ""
        raise FairDAError(f"{folder} is not an exported model: it has no {missing[0]}.{hint}")
    name = repo_id or default_name
    if not name:
        raise FairDAError("Name the repository to push to, with --hub_model_id user/name.")

    def retry(target: str, may_exist: bool) -> str:
        command = ["push", "--model", str(folder), "--hub_model_id", target]
        command += ["--hub_revision", revision] if revision else []
        warning = " (it replaces the model in that repository, if there is one)" if may_exist else ""
        return f"The model is safe in {folder}. To push it{warning}, run:\n  {_command_line(command, private)}"

    with _explained("The upload failed", api, retry(name, may_exist=not repo_id)):
        full_id = _writable_id(api, name)
        url = _create(api, full_id, private=private, exist_ok=bool(repo_id))
    with _explained("The upload failed", api, retry(full_id, may_exist=False)):
        if revision:
            api.create_branch(full_id, branch=revision, exist_ok=True)
        if CARD in files:
            files[CARD] = point_card_at((folder / CARD).read_text(encoding="utf-8"), full_id).encode()
        # An earlier model's preprocessing or card must not stay beside these weights.
        on_the_hub = {file.rfilename for file in api.model_info(full_id, revision=revision).siblings or []}
        outdated = [file for file in (PROCESSOR_CONFIG, MEMORY, FIGURE) if file in on_the_hub - files.keys()]
        message = commit_message or "Upload a model trained with hf-fairda"
        api.create_commit(full_id, _operations(files, outdated), commit_message=message, revision=revision)
    return url


def push_metric(api: HfApi, repo_id: str, *, private: bool = True) -> str:
    """Publish worst-N as a static Space, for `evaluate.load(repo_id)`, and return its URL."""
    script = f"{repo_id.rpartition('/')[2]}.py"  # the file that evaluate asks a Space for
    retry = f"To try again, run:\n  {_command_line(['push-metric', '--hub_model_id', repo_id], private)}"
    with _explained("The upload failed", api, retry):
        full_id = _writable_id(api, repo_id)
        files = {name: (_METRIC_FOLDER / name).read_bytes() for name in METRIC_FILES}
        files[script] = files["worst_n.py"]
        files = {name: text.replace(b'"user/worst_n"', f'"{full_id}"'.encode()) for name, text in files.items()}
        url = api.create_repo(full_id, repo_type="space", space_sdk="static", private=private, exist_ok=True)
        api.create_commit(full_id, _operations(files), commit_message="Publish the worst-N metric", repo_type="space")
    return str(url)


def _writable_id(api: HfApi, name: str) -> str:
    """`owner/name`, once the account is known to be able to write there."""
    try:
        validate_repo_id(name)
    except HFValidationError as error:
        raise FairDAError(
            f"'{name}' is not a valid repository id. Give --hub_model_id as user/name, in letters, digits, -, _ and ."
        ) from error
    if not api.token:
        raise FairDAError(f"You are not logged in. {_LOG_IN}")
    account = api.whoami(cache=True)
    role = account.get("auth", {}).get("accessToken", {}).get("role")
    if role == "read":
        raise FairDAError(f"Your token may only read. {_LOG_IN}")
    owner, _, repository = name.rpartition("/")
    owners = [account["name"], *(org["name"] for org in account.get("orgs", []) if org.get("roleInOrg") != "read")]
    # A fine-grained token may have rights in an organisation that the account's listing leaves out.
    if owner and role != "fineGrained" and owner.lower() not in map(str.lower, owners):
        raise FairDAError(f"You cannot write under '{owner}', only under: {', '.join(owners)}. Change --hub_model_id.")
    return f"{owner or account['name']}/{repository}"


def _create(api: HfApi, repo_id: str, private: bool, exist_ok: bool) -> str:
    try:
        return str(api.create_repo(repo_id, private=private, exist_ok=exist_ok))
    except OSError as error:
        if _status(error) == 409:
            raise FairDAError(_taken(repo_id)) from error
        raise


def _taken(repo_id: str) -> str:
    return f"{repo_id} already exists. Name it with --hub_model_id to replace its model, or give another name."


def _operations(
    files: Mapping[str, Path | bytes], deleted: Sequence[str] = ()
) -> list[CommitOperationAdd | CommitOperationDelete]:
    return [
        *(CommitOperationAdd(name, content) for name, content in files.items()),
        *map(CommitOperationDelete, deleted),
    ]


def _command_line(arguments: list[str], private: bool) -> str:
    return shlex.join(["hf-fairda", *arguments, *([] if private else ["--public"])])


@contextmanager
def _explained(failure: str, api: HfApi, advice: str = "") -> Iterator[None]:
    """Turn whatever goes wrong into a FairDAError that gives the cause and `advice`, but never the token."""
    try:
        yield
    except Exception as error:  # The HTTP, LFS and Xet layers share no base class.
        cause = _cause(error)
        if isinstance(api.token, str) and not isinstance(error, FairDAError):
            cause = cause.replace(api.token, "<token>")
        raise FairDAError(f"{failure}. {cause}\n{advice}".strip()) from error


def _cause(error: Exception) -> str:
    if isinstance(error, FairDAError):
        return str(error)
    status = _status(error)
    if status in (401, 403):
        return f"The Hub refused your token ({status}). {_LOG_IN}"
    if status and (status == 429 or status >= 500):
        return f"The Hub is busy or down ({status}). Try again later."
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


def _status(error: BaseException | None) -> int | None:
    """The HTTP status behind an error, which the client may have wrapped."""
    if error is None:
        return None
    return getattr(getattr(error, "response", None), "status_code", None) or _status(error.__cause__)
