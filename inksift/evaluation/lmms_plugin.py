"""The entry point through which lmms-eval finds `--model inksift`."""

from typing import Any


def manifest() -> Any:
    """Return the `ModelManifest` that tells lmms-eval which class implements the model `inksift`."""
    from lmms_eval.models.registry_v2 import ModelManifest

    return ModelManifest("inksift", simple_class_path="inksift.evaluation.lmms_model.Inksift")
