"""Locates the environments' UPPAAL models."""

from pathlib import Path

from uppaal_gym.registration import ENTRIES


def model_path(id: str) -> Path:
    """Return the path of an environment's UPPAAL XML model.

    Parameters
    ----------
    id : str
        The Gymnasium id of a built-in environment.

    Returns
    -------
    Path

    Raises
    ------
    ValueError
        If the environment has no model.
    """
    # A wheel has the models inside the package, and a checkout has them beside it.
    package = Path(__file__).resolve().parent
    directory = package / "models" if (package / "models").is_dir() else package.parent / "models"
    paths = {entry.id: directory / f"{entry.module}.xml" for entry in ENTRIES}
    paths = {name: path for name, path in paths.items() if path.is_file()}
    if id not in paths:
        raise ValueError(f"{id!r} has no UPPAAL model: there is one for {', '.join(paths)}")
    return paths[id]
