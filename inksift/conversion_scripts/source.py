"""Reading an original checkpoint, which is never written to."""

import json
import zipfile
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import (
    EntryNotFoundError,
    GatedRepoError,
    HFValidationError,
    LocalEntryNotFoundError,
    RepositoryNotFoundError,
)
from safetensors.torch import load_file
from torch import Tensor

# In order of preference. Single files come first, since one of DocOwl's exporters writes a stale index beside them.
_WEIGHT_FILES = (
    "model.safetensors",
    "pytorch_model.bin",
    "model.safetensors.index.json",
    "pytorch_model.bin.index.json",
)


class Source:
    """
    Read-only access to the files of an original checkpoint.

    Args:
        location: A folder or a Hub id. From the Hub, only the files that are asked for are downloaded.
    """

    def __init__(self, location: str) -> None:
        self.location = location
        self.folder = Path(location).resolve() if Path(location).exists() else None
        if self.folder is not None and not self.folder.is_dir():
            raise ValueError(f"{location}: is a file; give the checkpoint's folder")

    @property
    def name(self) -> str:
        """The name to show in a model card: the Hub id, or the folder's name without the user's path to it."""
        return self.location if self.folder is None else self.folder.name

    def find(self, filename: str) -> Path | None:
        """
        Return the local path of `filename`, downloading it if needed, or `None` if the checkpoint has no such file.

        Raises:
            ConnectionError: If the Hub cannot be reached, and the cache does not say whether the file exists.
            PermissionError: If the model is gated.
            FileNotFoundError: If the location is neither a folder nor a model on the Hub.
        """
        if self.folder is not None:
            return path if (path := Path(self.location, filename)).is_file() else None
        try:
            return Path(hf_hub_download(self.location, filename))
        except LocalEntryNotFoundError as error:
            # The cache also remembers the files that the Hub said it does not have.
            if try_to_load_from_cache(self.location, filename) is not None:
                return None
            raise ConnectionError(f"{self.location}: {filename} is not cached, and the Hub is out of reach") from error
        except EntryNotFoundError:
            return None
        except GatedRepoError as error:
            advice = "accept its terms on the Hub, and run `hf auth login`"
            raise PermissionError(f"{self.location}: is a gated model; {advice}") from error
        except (HFValidationError, RepositoryNotFoundError) as error:
            raise FileNotFoundError(f"{self.location}: no such folder, and no such model on the Hub") from error

    def find_cached(self, filename: str) -> Path | None:
        """
        Find `filename` as `find` does, but return `None` if it is not cached and the Hub cannot be reached.

        Use this when any of several files would do, so that the one in the cache is found offline.
        """
        try:
            return self.find(filename)
        except ConnectionError:
            return None

    def require(self, filename: str) -> Path:
        """Return the local path of `filename`, or raise `FileNotFoundError` if the checkpoint lacks it."""
        if (path := self.find(filename)) is None:
            place = "in the folder" if self.folder else "on the Hub, and there is no such folder"
            raise FileNotFoundError(f"{self.location}: {filename} was not found {place}")
        return path

    def read_json(self, filename: str) -> dict[str, Any]:
        """Return the JSON object in `filename`, or raise `ValueError` if the file holds anything else."""
        path = self.require(filename)
        try:
            content = json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{path}: not valid JSON: {error}") from error
        if not isinstance(content, dict):
            raise ValueError(f"{path}: not a JSON object")
        return content

    def read_config(self, *model_types: str) -> dict[str, Any]:
        """Return the contents of `config.json`, or raise `ValueError` if its type is not one of `model_types`."""
        config = self.read_json("config.json")
        if (found := config.get("model_type")) not in model_types:
            raise ValueError(f"{self.location}: config.json has model_type {found!r}, not {model_types[0]!r}")
        return config

    def read_weights(self) -> dict[str, Tensor]:
        """
        Return all tensors of the checkpoint by key, from one file or from shards.

        The tensors are memory-mapped, and so take no memory of their own, unless they are in torch's legacy format.
        """
        name = next((name for name in _WEIGHT_FILES if self.find_cached(name)), None)
        if name is None:
            # Raises `ConnectionError` if nothing was found only because the Hub cannot be reached.
            self.find(_WEIGHT_FILES[0])
            raise FileNotFoundError(f"{self.location}: has none of {', '.join(_WEIGHT_FILES)}")
        shards = sorted(set(self.read_json(name).get("weight_map", {}).values())) if name.endswith(".json") else [name]
        return {key: tensor for shard in shards for key, tensor in _read_tensors(self.require(shard)).items()}


def _read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        tensors = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise ValueError(f"{path}: is truncated, damaged, or holds more than tensors") from error
    if not isinstance(tensors, dict) or not all(isinstance(tensor, Tensor) for tensor in tensors.values()):
        raise ValueError(f"{path}: is not a flat dictionary of tensors")
    return tensors
