"""Recipes: YAML files of defaults for the flags of `inksift train`."""

from pathlib import Path

import yaml

RECIPES = {path.stem: path for path in sorted(Path(__file__).parents[1].glob("training/recipes/*.yaml"))}
MAX_FILE_BYTES = 100_000
# These are turned off by `--no-...`, and `TrainingArguments` by a value.
_SWITCHES = ("lora", "tower-cache")


def recipe_flags(recipe: str) -> list[str]:
    """The flags that a recipe, given by its name or its path, stands for."""
    path = RECIPES.get(recipe, Path(recipe))
    if not path.is_file():
        raise FileNotFoundError(f"{recipe}: no such file, and not one of the recipes {', '.join(RECIPES)}")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path}: is larger than the limit of {MAX_FILE_BYTES:,} bytes")
    try:
        settings = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{path}: not valid YAML: {error}") from error
    if not isinstance(settings, dict):
        raise ValueError(f"{path}: must have a line of `name: value` for each flag")
    flags = []
    for key, value in settings.items():
        name = str(key).replace("_", "-")
        if name in _SWITCHES:
            flags.append(f"--{name}" if value else f"--no-{name}")
        else:
            # YAML reads the strategy `no` as false, and the boolean arguments take `no` too.
            flags += [
                f"--{name}",
                *map(str, value if isinstance(value, list) else ["no" if value is False else value]),
            ]
    return flags
