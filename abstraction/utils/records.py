"""Conversion between a dataclass and a subclass that adds only methods."""

from dataclasses import fields
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


def convert_record[T](record: "DataclassInstance", subclass: type[T]) -> T:
    """Return `record` as an instance of `subclass`. The field values are shared, not copied."""
    if isinstance(record, subclass):
        return record
    return subclass(**{field.name: getattr(record, field.name) for field in fields(record)})
