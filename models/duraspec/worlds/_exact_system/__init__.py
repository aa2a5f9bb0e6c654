"""The exact drivers, explored together with a store, an authority and a faulty network."""

from duraspec.worlds._exact._apis import Api
from duraspec.worlds._exact_system._machine import MACHINE
from duraspec.worlds._exact_system._state import Configure
from duraspec.worlds._exact_system._world import SystemWorld

__all__ = ["MACHINE", "explorations"]


def explorations(deep: bool) -> list[SystemWorld]:
    """Each API within its budgets, and the race that needs the authority to deduplicate."""
    configurations = [Configure(api, *each) for api in Api for each in _budgets(api, deep)]
    careless = Configure(Api.KEY_ONLY, faults=0, overlaps=2, deduplicates=False)
    return [SystemWorld(each) for each in (*configurations, careless)]


def _budgets(api: Api, deep: bool) -> list[tuple[int, int]]:
    """Faults and overlaps. The generic kind tests the shared skeleton at the least cost."""
    if deep:
        return [(2, 3), (3, 2)]
    is_generic = api in (Api.CREATE_AND_CONFIRM, Api.KEY_ONLY)
    return [(2, 1)] if is_generic else [(2, 0), (1, 1)]
