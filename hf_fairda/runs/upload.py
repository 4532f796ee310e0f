"""Uploads a run's export, from its first process."""

from pathlib import Path

from huggingface_hub import HfApi

from hf_fairda.config.arguments import FairDAArguments
from hf_fairda.hub import check_access, push_model, repository_name
from hf_fairda.runs.ownership import MODEL
from hf_fairda.runtime.processes import on_first


def check_upload(api: HfApi, args: FairDAArguments) -> None:
    on_first(lambda: check_access(api, args.hub_model_id, repository_name(args.output_dir)))


def upload(api: HfApi, args: FairDAArguments, revision: str | None = None, message: str | None = None) -> str:
    return on_first(
        lambda: push_model(
            api,
            Path(args.output_dir, MODEL),
            args.hub_model_id,
            default_name=repository_name(args.output_dir),
            private=args.hub_private_repo is not False,
            revision=revision or args.hub_revision,
            commit_message=message,
        )
    )
