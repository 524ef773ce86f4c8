"""A converted checkpoint's model card, and its upload to the Hub."""

import shutil
import warnings
from http import HTTPStatus
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import HfApi, ModelCard, ModelCardData
from huggingface_hub.errors import HfHubHTTPError

from .source import Source

_LICENSE_FIELDS = ("license", "license_name", "license_link")
_LICENSE_FILES = ("LICENSE", "LICENSE.md", "LICENSE.txt", "NOTICE")
_TEXT = """\
---
{metadata}
---

# {name}

{summary} It was converted from `{source}` by `inksift convert`.

## Usage

Install the `inksift` package, then:

```python
import inksift
from transformers import pipeline

qa = pipeline("document-question-answering", model="{name}")
qa(image="invoice.png", question="What is the total?")
```

Passing `trust_remote_code=True` takes the place of `import inksift`. The code here is only that import.

## Licence

The weights remain under the terms of `{source}`. {terms}
"""


def write_model_card(folder: Path, source: Source, summary: str, name: str) -> None:
    """
    Write a checkpoint's `README.md`, and copy the source's licence files beside it.

    If the Hub cannot be reached for the licence, this warns and says so in the card.

    Args:
        folder: The converted checkpoint's folder.
        source: The original checkpoint.
        summary: The opening sentences of the card.
        name: The model's name, for the title and the usage example.
    """
    licence: dict[str, Any] = {}
    try:
        licence = _read_license(source)
        for filename in _LICENSE_FILES:
            if path := source.find(filename):
                shutil.copyfile(path, folder / filename)
        gap = "" if "license" in licence else "Its files name no licence id."
    except ConnectionError as error:
        gap = "Its licence files could not be fetched; copy them here before you share this model."
        warnings.warn(f"{error}. {gap}", stacklevel=1)
    metadata = ModelCardData(
        base_model=source.name if source.folder is None else None,
        library_name="transformers",
        pipeline_tag="document-question-answering",
        tags=["inksift"],
        **licence,
    )
    terms = f"Its licence is `{licence['license']}`. {gap}".strip() if "license" in licence else gap
    text = _TEXT.format(metadata=metadata.to_yaml(), name=name, summary=summary, source=source.name, terms=terms)
    (folder / "README.md").write_text(text, encoding="utf-8")


def _read_license(source: Source) -> dict[str, Any]:
    if (path := source.find("README.md")) is None:
        return {}
    try:
        fields = ModelCard(path.read_text("utf-8-sig"), ignore_metadata_errors=True).data.to_dict()
    except (ValueError, yaml.YAMLError) as error:
        raise ValueError(f"{path}: the model card cannot be read: {error}") from error
    return {name: fields[name] for name in _LICENSE_FIELDS if name in fields}


def push(folder: Path, repo: str, private: bool) -> str:
    """
    Upload a checkpoint to the Hub.

    Args:
        folder: The checkpoint's folder.
        repo: The repository, which is created if it does not exist.
        private: Whether the repository must be private. An existing public one is then refused.

    Returns:
        The repository's full id, including its owner.

    Raises:
        OSError: If the repository is refused or cannot be created, or the upload fails.
    """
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
