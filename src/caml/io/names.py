"""Unicode normalisation of file and class names."""

import unicodedata


def normalise_name(name: str) -> str:
    """Compose accents, which macOS stores as separate characters in file names."""
    return unicodedata.normalize("NFC", name)
