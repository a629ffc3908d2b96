"""The sample meshes."""

from pathlib import Path

from femprior.errors import InputError
from femprior.storage.atomic import atomic

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the meshes inside the package, and a checkout beside it.
FOLDERS = (PACKAGE / "meshes", PACKAGE.parent / "meshes")
NOT_MESHES = ("", ".py", ".md")


def samples() -> dict[str, Path]:
    folder = next(folder for folder in FOLDERS if folder.is_dir())
    return {
        path.stem: path
        for path in sorted(folder.iterdir())
        if path.suffix not in NOT_MESHES
    }


def copy_sample(name: str) -> Path:
    """Copy a sample into the working folder, never over a different file."""
    source = samples().get(Path(name).stem)
    if source is None:
        raise InputError(
            f"There is no sample mesh '{name}'. Choose from {', '.join(samples())}."
        )
    target = Path(source.name)
    content = source.read_bytes()
    if target.is_file() and target.read_bytes() != content:
        raise InputError(
            f"{target} exists here and differs from the sample. Move it away first."
        )
    with atomic(target) as scratch:
        scratch.write_bytes(content)
    return target
