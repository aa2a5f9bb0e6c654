"""Retry and skip budgets of batch steps."""

from duraspec.sql._fault._attempt import BatchAttempt, SkippedItem
from duraspec.sql._fault._budgets import FaultBudgets
from duraspec.sql._fault._record import AttemptEndedError, BatchStep

__all__ = ["AttemptEndedError", "BatchAttempt", "BatchStep", "FaultBudgets", "SkippedItem"]
