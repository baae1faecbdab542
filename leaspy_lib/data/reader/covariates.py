"""Covariates: numbers or categories, for each subject or for each visit."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leaspy_lib.data.names import matches
from leaspy_lib.data.reader.cells import Reader
from leaspy_lib.data.reader.roles import Places
from leaspy_lib.data.reader.subjects import Subjects
from leaspy_lib.data.reader.table import Labels, spell


class Covariate(NamedTuple):
    values: np.ndarray  # numbers, or positions in `categories`
    categories: pa.Array | None
    reference: str | None

    def column(self, values: np.ndarray) -> Any:
        """Some of its `values`, as `Data` holds them."""
        if self.categories is None:
            return values
        return Labels(np.where(np.isfinite(values), values, -1).astype(int), self.categories).to_pandas()


def read_covariate(name: str, places: Places, subjects: Subjects, by_visit: bool) -> Covariate:
    """One value per row of the table of visits, or per subject. A covariate with a reference has categories."""
    if not places:
        return Covariate(np.full(len(subjects.labels.codes) if by_visit else subjects.count, np.inf), None, None)
    references = subjects.visits.layout.references
    reference = next((references[found] for found in matches(name, references)), None)
    categories = None
    if reference is None and all(r.holds_numbers(column) and not r.table.is_labelled(column) for r, column in places):
        columns = [reader.numbers(column) for reader, column in places]
    else:
        found = [_categories(reader, column) for reader, column in places]
        categories = pc.unique(pa.concat_arrays([labels.texts for labels in found]))
        columns = [labels.spread(np.asarray(pc.index_in(labels.texts, categories)), np.nan) for labels in found]
    read = iter(columns)
    values = columns[0] if by_visit else subjects.required(places, lambda *_: next(read))
    if reference is not None and categories is not None:
        used = categories.take(np.unique(values[np.isfinite(values)]).astype(int)).to_pylist()
        reference = _category_meant(reference, used, *places[0])
    return Covariate(values, categories, reference)


def _categories(reader: Reader, name: str) -> Labels:
    labels = reader.categories(name)
    uses = np.bincount(labels.codes + 1, minlength=len(labels.texts) + 1)[1:]
    plain = pc.utf8_rtrim(pc.utf8_lower(labels.texts), ".").to_pandas()
    rarer = plain.iloc[np.argsort(-uses, kind="stable")].duplicated().sort_index().to_numpy()  # "female." by "Female"
    problem = "a category spelled in another case elsewhere. Spell it one way, or give it a name of its own."
    reader.report(name, labels.spread(rarer, False), problem)
    return labels


def _category_meant(reference: str, categories: list[str], reader: Reader, name: str) -> str:
    labels = {spell(value): label for value, label in reader.table.value_labels.get(name, {}).items()}
    spellings = [reference, labels.get(reference, reference), f"{reference}.0", reference.removesuffix(".0")]
    if found := [category for spelling in spellings for category in matches(spelling, categories)]:
        return found[0]
    reader.problems.append(f"Column {name!r} has no category {reference!r}. Name one that it has in `references`.")
    return reference
