"""Recovery records of exact workflows."""

from duraspec.sql._exact._records import RecoveryRecords
from duraspec.sql._exact._rows import KeyedRecord

__all__ = ["KeyedRecord", "RecoveryRecords"]
