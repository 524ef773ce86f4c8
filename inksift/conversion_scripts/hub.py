"""Pushing a converted checkpoint to the Hub."""

from http import HTTPStatus
from pathlib import Path

from huggingface_hub import HfApi
from huggingface_hub.errors import HfHubHTTPError


def push(folder: Path, repo: str, private: bool) -> str:
    """Uploads `folder` to `repo`, which is created if need be, and returns its full id."""
    api = HfApi()
    try:
        repo = _create(api, repo, private)
        api.upload_folder(repo_id=repo, folder_path=folder, commit_message="Convert with inksift")
    except Exception as error:  # The Hub's client lets the errors of its HTTP and Xet layers through.
        raise OSError(f"{folder} is complete, but was not pushed to {repo}: {error}") from error
    return repo


def _create(api: HfApi, repo: str, private: bool) -> str:
    try:
        return api.create_repo(repo, private=private or None, exist_ok=not private).repo_id
    except HfHubHTTPError as error:
        if error.response.status_code != HTTPStatus.CONFLICT:
            raise
    # Asking for a private repository does not make an existing one private.
    repo = api.create_repo(repo, exist_ok=True).repo_id
    if not api.model_info(repo).private:
        raise ValueError("it exists and is public")
    return repo
