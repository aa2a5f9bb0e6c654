"""Diagrams of machines, and pages that show machines and the results of checks."""

from duraspec.report._diagrams import diagram
from duraspec.report._site import write_page, write_site

__all__ = ["diagram", "write_page", "write_site"]
