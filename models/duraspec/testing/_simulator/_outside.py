"""Calls to the user's fakes of outside systems: how they fail, and the proxy that sees them."""

import copy
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

from duraspec._internal.clock import VirtualClock
from duraspec._internal.coroutines import run_blocking
from duraspec.testing._simulator._injector import Injector, is_a_failed_test
from duraspec.testing._simulator._plans import Choice, SimulationError
from duraspec.testing._simulator._story import shown, shown_call, shown_error
from duraspec.workers import Transport

LATE_BY_AT_MOST_MS = 600_000

_CALL_FAULTS = (Choice.REFUSED, Choice.REQUEST_LOST, Choice.REPLY_LOST, Choice.LATE)


@dataclass
class Call:
    fake: object
    name: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    text: str = ""

    def __post_init__(self) -> None:
        self.text = self.text or shown_call(self.name, self.arguments, self.keywords)

    @property
    def actor(self) -> str:
        return self.name.rpartition(".")[0] or self.name


class Outside:
    """The way to every fake of one run, and the calls that are still on it."""

    def __init__(self, injector: Injector, clock: VirtualClock) -> None:
        self.injector = injector
        self.fakes: list[object] = []
        self._clock = clock
        self._late: list[tuple[int, Call]] = []

    def proxy(self, fake: Any) -> Any:
        if type(fake) is Proxy:
            return fake
        self.fakes.append(fake)
        system = fake.__self__ if inspect.ismethod(fake) else fake
        return Proxy(fake, self, _name_of(fake), system)

    def next_landing(self) -> int | None:
        return self._late[0][0] if self._late else None

    def land_next(self) -> None:
        self._land(self._late.pop(0)[1])

    def call(self, call: Call) -> Any:
        """Make a blocking call. Its coroutine never waits, so it needs no loop."""
        return run_blocking(self._call(call, self._invoke_now))

    async def call_async(self, call: Call) -> Any:
        return await self._call(call, _invoke)

    async def _call(self, call: Call, invoke: Callable[[Call], Awaitable[Any]]) -> Any:
        injector = self.injector
        fault = injector.choose(call.name, *_CALL_FAULTS)
        if fault is Choice.REFUSED:
            self._tell(call, "has no effect, and raises ConnectionRefusedError", fault)
            raise ConnectionRefusedError(f"simulated: {call.name} was refused")
        if fault is Choice.REQUEST_LOST:
            self._tell(call, "has no effect, and raises TimeoutError", fault)
            raise _timeout(call)
        if fault is Choice.LATE:
            self._tell(call, "raises TimeoutError, but is still on its way", fault)
            self._late.append((self._clock.now() + LATE_BY_AT_MOST_MS, call))
            injector.may_crash(f"{call.name}.after", f"just after {call.text}")
            raise _timeout(call)
        answer, error = await self._reach(call, invoke)
        ending = _ending(answer, error)
        if fault:
            self._tell(call, f"{ending}, but its caller gets TimeoutError", fault)
        else:
            self._tell(call, ending)
        self._land_any_after(call)
        if fault:  # A crash here would be the same run as a crash with the reply in hand.
            raise _timeout(call)
        injector.may_crash(f"{call.name}.after", f"just after {call.text}")
        if error:
            raise error
        return answer

    async def _reach(
        self, call: Call, invoke: Callable[[Call], Awaitable[Any]]
    ) -> tuple[Any, Exception | None]:
        """Have the effect, and give the fake's answer or its own exception."""
        try:
            with self.injector.within_a_fake():
                answer = await invoke(call)
        except BaseException as error:
            if is_a_failed_test(error):
                self.injector.fail(f"an assertion in {call.name} failed", error)
            elif isinstance(error, SimulationError):  # The worker would retry it for a day.
                self.injector.fail(f"{call.name} cannot be simulated", error)
            if not isinstance(error, Exception):
                raise
            return None, error
        return (answer if answer is call.fake else _copied(answer)), None

    async def _invoke_now(self, call: Call) -> Any:
        answer = call.function(*call.arguments, **call.keywords)
        if inspect.iscoroutine(answer):  # From a plain function, such as a decorator's wrapper.
            return _Ready(self._clock.run(answer))
        return answer

    def _land_any_after(self, later: Call) -> None:
        for entry in [each for each in self._late if each[1].fake is later.fake]:
            if self.injector.choose(f"{entry[1].name}.late", Choice.LANDS):
                self._late = [each for each in self._late if each is not entry]
                self._land(entry[1])

    def _land(self, call: Call) -> None:
        answer, error = run_blocking(self._reach(call, self._invoke_now))
        text = f"the late {call.text} arrives, and {_ending(answer, error)}"
        self.injector.tell(text, actor=call.actor)

    def _tell(self, call: Call, ending: str, fault: Choice | None = None) -> None:
        self.injector.tell(f"{call.text} {ending}", actor=call.actor, fault=fault)


class _Ready:
    """An awaitable whose result is known."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __await__(self) -> Any:
        yield from ()
        return self.value


async def _invoke(call: Call) -> Any:
    answer = call.function(*call.arguments, **call.keywords)
    return await answer if inspect.isawaitable(answer) else answer


def _timeout(call: Call) -> TimeoutError:
    """The same for three faults, since a real caller could not tell them apart either."""
    return TimeoutError(f"simulated: no reply from {call.name}")


def _ending(answer: object, error: Exception | None) -> str:
    if error:
        return f"raises {shown_error(error)}"
    value = answer.value if isinstance(answer, _Ready) else answer
    return "is carried out" if value is None else f"returns {shown(value)}"


def _copied(value: Any) -> Any:
    """A copy, as a network would make. A function, a lock or the like stays itself."""
    if callable(value):
        return value
    try:
        return copy.deepcopy(value)
    except Exception:
        return value


class Proxy:
    """Stands for a fake. It has no public name of its own, so it hides none of the fake's."""

    __slots__ = ("__fake", "__name", "__outside", "__system")

    def __init__(self, fake: Any, outside: Outside, name: str, system: object) -> None:
        """`system` is the fake that was wrapped, of which this one may be a part."""
        object.__setattr__(self, "_Proxy__name", name)
        object.__setattr__(self, "_Proxy__system", system)
        object.__setattr__(self, "_Proxy__fake", fake)
        object.__setattr__(self, "_Proxy__outside", outside)

    def __getattr__(self, name: str) -> Any:
        fake = self.__fake
        value = getattr(fake, name)
        if not _is_remote_method(fake, name, value):
            return value
        if inspect.isroutine(value):
            return self.__exposed(f"{self.__name}.{name}", value)
        return Proxy(value, self.__outside, f"{self.__name}.{name}", self.__system)  # As a `Mock`.

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.__exposed(self.__name, self.__fake)(*arguments, **keywords)

    def __exposed(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        """Whether a call is a place for faults depends on when it is made, not looked up."""
        outside, fake = self.__outside, self.__system

        def call_of(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Call:
            copies = {key: _copied(value) for key, value in keywords.items()}
            return Call(fake, name, function, tuple(map(_copied, arguments)), copies)

        @wraps(function, updated=())
        def blocking(*arguments: Any, **keywords: Any) -> Any:
            if not outside.injector.is_exposed:
                return self.__or_proxy(function(*arguments, **keywords))
            return self.__or_proxy(outside.call(call_of(arguments, keywords)))

        @wraps(function, updated=())
        async def awaited(*arguments: Any, **keywords: Any) -> Any:
            if not outside.injector.is_exposed:
                return self.__or_proxy(await function(*arguments, **keywords))
            return self.__or_proxy(await outside.call_async(call_of(arguments, keywords)))

        return awaited if inspect.iscoroutinefunction(function) else blocking

    def __or_proxy(self, answer: object) -> Any:
        """A fake that gave itself out would be called without faults from then on."""
        return self if answer is self.__fake else answer

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`."""
        return type(self.__fake)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.__fake, name, value)

    def __deepcopy__(self, _memo: object) -> "Proxy":
        return self

    def __enter__(self) -> Any:
        return self.__or_proxy(self.__fake.__enter__())

    def __exit__(self, *error: object) -> Any:
        return self.__fake.__exit__(*error)

    async def __aenter__(self) -> Any:
        return self.__or_proxy(await self.__fake.__aenter__())

    async def __aexit__(self, *error: object) -> Any:
        return await self.__fake.__aexit__(*error)

    def __repr__(self) -> str:
        return repr(self.__fake)

    def __bool__(self) -> bool:
        return bool(self.__fake)

    def __eq__(self, other: object) -> bool:
        return other is self or bool(self.__fake == other)

    def __hash__(self) -> int:
        return hash(self.__fake)

    def __len__(self) -> int:
        return len(self.__fake)

    def __iter__(self) -> Any:
        return iter(self.__fake)

    def __contains__(self, item: object) -> bool:
        return item in self.__fake

    def __getitem__(self, key: object) -> Any:
        return self.__fake[key]

    def __setitem__(self, key: object, value: object) -> None:
        self.__fake[key] = value


def _name_of(fake: object) -> str:
    name = getattr(fake, "__name__", None)
    return name if isinstance(name, str) and name.isidentifier() else type(fake).__name__


def _is_remote_method(fake: object, name: str, value: object) -> bool:
    if name.startswith("_") or not callable(value) or isinstance(value, type | Proxy):
        return False
    if isinstance(fake, Transport) and name != "send" and hasattr(Transport, name):
        return False  # The worker's own questions to a transport do not leave the process.
    return not isinstance(getattr(type(fake), name, None), property)
