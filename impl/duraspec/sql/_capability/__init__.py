"""The leased capabilities of replicas."""

from duraspec.sql._capability._capabilities import Capabilities

__all__ = ["Capabilities"]
