"""Image files in a directory."""

from pathlib import Path

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")


def list_images(directory: Path) -> list[Path]:
    """The image files directly in `directory`, sorted, without hidden ones."""
    return sorted(path for path in directory.glob("[!.]*") if path.suffix.lower() in IMAGE_SUFFIXES)
