"""Matching variants of one name, such as `Yes` and `yes`, or `01234` and `1234`."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache

BOOLEAN_WORDS = {"true": 1, "false": 0, "wahr": 1, "falsch": 0, "vrai": 1, "faux": 0}
BOOLEAN_SYNONYMS = BOOLEAN_WORDS | {"yes": 1, "no": 0, "y": 1, "n": 0, "t": 1, "f": 0}
BOOLEAN_SYNONYMS |= {"1": 1, "0": 0}
_PADDED_NUMBER = re.compile(r"(-?)0*(\d+?)(?:(\.\d*[1-9])0*|\.0*)?", re.ASCII)


def compute_name_key(name: str) -> str:
    """Normalise letter case, whitespace and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


@lru_cache(1 << 17)
def compute_variant_key(name: str) -> str:
    """Like `compute_name_key`, but also drop padding zeros, a time of 00:00 and underscores."""
    key = re.sub(r"(?<=[^\W\d_])_(?=[^\W\d_])", " ", compute_name_key(name))
    key = re.sub(r"(?<=^\d{4}-\d\d-\d\d)[ t]00:00(:00(\.0+)?)?$", "", key)
    return match.expand(r"\1\2\3") if (match := _PADDED_NUMBER.fullmatch(key)) else key


class VariantIndex:
    """The known names of one column, searchable by any of their variants."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._names_by_key: defaultdict[str, list[str]] = defaultdict(list)
        for name in names:
            self.add(name)

    def add(self, name: str) -> None:
        self._names_by_key[compute_variant_key(name)].append(name)

    def find_name(self, name: str) -> str | None:
        """Return the known variant of `name`, or None if there is not exactly one."""
        key = compute_variant_key(name)
        candidates = self._names_by_key.get(key, [])
        if not candidates and key in BOOLEAN_SYNONYMS:
            # Among further categories, a letter or a digit is a code and no boolean.
            is_pair = len(self._names_by_key) == 2
            keys = [k for k in BOOLEAN_SYNONYMS if k in self._names_by_key]
            keys = keys if is_pair else [k for k in keys if min(len(k), len(key)) > 1]
            by_value = {BOOLEAN_SYNONYMS[k]: self._names_by_key[k] for k in keys}
            if len(keys) == len(by_value) == 2:
                candidates = by_value[BOOLEAN_SYNONYMS[key]]
        if name in candidates:
            return name
        return candidates[0] if len(candidates) == 1 else None

    def resolve_name(self, name: str, context: Collection[str]) -> str:
        """Like `find_name`, but a name without a match is added and returned.

        `context` holds the distinct names of the same data. Codes such as `AA` and `Aa` may well be
        two genotypes, so they match only where the `context` as a whole uses another notation.
        """
        match = self.find_name(name)
        if match is not None and (match == name or self._is_variant(name, match, context)):
            return match
        self.add(name)
        return name

    def _is_variant(self, name: str, match: str, context: Collection[str]) -> bool:
        if _has_distinct_variants(context):
            return False
        is_synonym = compute_variant_key(match) != compute_variant_key(name)
        are_words = _is_word(name) and _is_word(match)
        if not is_synonym and (are_words or name.split() == match.split()):
            return True
        # Numbers without padding are equal in both notations, so they are no evidence against it.
        has_known_code = not name[-1].isdigit() and any(self.find_name(n) == n for n in context)
        return len(context) > 1 and match not in context and not has_known_code


def find_literal_markers(
    markers: Iterable[str], values: Collection[str], has_empty_cells: bool
) -> set[str]:
    """Return the missing-value `markers` that are probably literal values beside `values`.

    Examples are `NA` beside `EU`, `-` beside `+`, and `None` beside `Low` and empty cells.
    """
    words = [v for v in values if v.isalpha() and compute_name_key(v) not in BOOLEAN_SYNONYMS]
    majority = len(values) / 2
    has_peers = {
        "NA": sum(word.isupper() and 2 <= len(word) <= 5 for word in words) > majority,
        "Na": sum(word.istitle() and len(word) <= 2 for word in words) > majority,
        "-": "+" in values,
    }
    ordinary_words = ("none", "nil", "nat", "missing") if has_empty_cells and words else ()
    return {m for m in markers if has_peers.get(m) or m.lower() in ordinary_words}


def _has_distinct_variants(names: Collection[str]) -> bool:
    variants = defaultdict(set)
    for name in names:
        variants[compute_variant_key(name)].add(" ".join(name.split()))
    return any(len(group) > 1 and not all(map(_is_word, group)) for group in variants.values())


def _is_word(name: str) -> bool:
    is_long = sum(map(str.isalpha, name)) > 2 or name.lower() in ("no", "ok")
    return is_long and name in (name.lower(), name.upper(), name.title(), name.capitalize())
