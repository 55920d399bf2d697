"""Loading of the custom terms in the setting `terms`."""

import runpy
from os import PathLike
from pathlib import Path
from typing import TypeGuard

from remwatch.engine.errors import SettingsError
from remwatch.engine.model.effects import Effect, Family
from remwatch.modeling.term_fingerprint import compute_terms_fingerprint
from remwatch.settings.base import as_list


def load_custom_terms(terms: object) -> tuple[dict[str, Effect], str]:
    """Return the custom terms by name, and their fingerprint. `terms` is a file, a term, a list of terms or None."""
    if terms is None:
        return {}, ""
    file_text = None
    candidates: list[object]
    if isinstance(terms, str | PathLike):
        try:
            file_text = Path(terms).read_text("utf-8")
            candidates = [value for value in runpy.run_path(str(terms)).values() if _is_custom_term(value)]
        except Exception as error:
            raise SettingsError(f"Cannot load the terms in {terms}: {error!r}") from error
    else:
        candidates = list(as_list(terms))
    if not any(map(_is_custom_term, candidates)):
        raise SettingsError("`terms` holds no function that is marked with @remwatch.term().")

    terms_by_name: dict[str, Effect] = {}
    for term in candidates:
        if not _is_custom_term(term):
            raise SettingsError(f"`terms` holds {term!r}, which is not marked with @remwatch.term().")
        if terms_by_name.setdefault(term.name, term) is not term:
            raise SettingsError(
                f"`terms` holds two different terms called {term.name!r}. Give each function its own __name__."
            )
    return terms_by_name, compute_terms_fingerprint(list(terms_by_name.values()), file_text)


def _is_custom_term(value: object) -> TypeGuard[Effect]:
    return isinstance(value, Effect) and value.family is Family.CUSTOM
