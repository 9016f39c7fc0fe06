"""The fields that a dataset's files hold, and that it does not deliver."""

import os

from ...base.errors import DataError, data_error
from ...schema.opening import contents
from ...storage.urls.access import accessing
from ...table.field import INDEX, KEY, LABEL, MASK, ROLES, SIZE, field_name
from ..adapters.queries import schema_of
from ..base import PipelineDataset
from .images import ImageDataset


def unused_fields(dataset: PipelineDataset) -> list[str]:
    """Return the data's own fields that are neither delivered nor bound to a role that is."""
    schema = schema_of(dataset)
    used = set(schema.table.fields)
    used |= {field_name(name) for role, name in schema.bound.items() if role in schema.table.fields}
    for name in list(used):  # A JSON document counts as used if one of its keys is.
        document = name.partition("/")[0]
        if "/" in name.strip("/") and document.endswith("json"):
            used.add(document)
    return [name for name in dataset.fields if name not in (*used, *ROLES, INDEX, KEY, SIZE)]


def _with_mask(dataset: ImageDataset) -> ImageDataset:
    chosen = dataset._bare.fields
    if MASK in dataset.fields and MASK not in chosen:
        return dataset._reopened([*chosen, MASK])
    return dataset


def _left_out(dataset: ImageDataset) -> list[str]:
    """Return the fields that the dataset leaves out. A JSON document's keys are not listed beside the document."""
    schema = schema_of(dataset)
    unused = unused_fields(dataset)
    documents = {name for name, field in dataset.fields.items() if field.kind == "json" and "/" not in name}
    names = [name for name in unused if name in documents or name.partition("/")[0] not in documents]
    label_document = schema.bound.get(LABEL, "").partition("/")[0]
    if label_document in documents and label_document not in (*names, *schema.table.fields):
        names.append(label_document)
    if schema.has_names and KEY not in schema.table.fields:
        names.append(KEY)
    return names


def beside_the_fields(dataset: ImageDataset) -> list[str]:
    """Return what the files hold that is no field: masks that some images lack, a dark frame, an attribute."""
    schema = schema_of(dataset)
    known = {
        *dataset.fields,
        *(field_name(name.removeprefix("/")) for name in schema.bound.values()),
        *map(os.path.basename, schema.external_paths),
    }
    with accessing(dataset._access):
        return [name for name in contents(dataset._options, schema) if name not in known]


def with_every_field(dataset: ImageDataset) -> ImageDataset:
    """Reopen the dataset with all of its fields. Raise if its files hold something that is no field."""
    if names := beside_the_fields(dataset):
        problem = f"holds {names[0]!r}, which is no field that every sample has, so converting would lose it."
        remedy = "To convert without it, name the others in fields= (--fields)."
        raise data_error(schema_of(dataset).paths[0], None, f"{problem} {remedy}")
    dataset = _with_mask(dataset)
    names = _left_out(dataset)
    if not names:
        return dataset
    try:
        return dataset._reopened([*schema_of(dataset).table.fields, *names])
    except DataError as error:
        raise DataError(f"{error} To convert only some fields, name them in fields= (--fields).") from None


def first_omission(dataset: ImageDataset) -> str:
    """Describe something that the dataset's files hold and that it does not deliver, or return an empty string."""
    if dataset._options.mode:
        return "colors that mode= would change"
    if dataset._options.exif:
        return "images that exif= would encode anew"
    lacking = [name for name in schema_of(dataset).table.fields if name not in dataset._bare.fields]
    lacking += _left_out(dataset)
    if lacking:
        return f"the field {lacking[0]!r}, which the source leaves out"
    return ""
