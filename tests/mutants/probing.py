"""Finds the mutants that answer a request wrongly, without putting it to each of them.

A probe at each mutant's place tells whether its expression would have had another value. Only those
mutants are then planted, one at a time, and asked. One that was wrong once loses its probe.
"""

import ast
import builtins
from collections import defaultdict

from duraspec._internal.messages import Declaration
from duraspec._internal.reply_comparison import Comparer
from duraspec.wire import machine_codec, machine_named
from tests.mutants.judges import OutOfTime, cpu_limit
from tests.mutants.operators import PACKAGES, sources, span_of
from tests.mutants.planting import Planter, compiled, mutated, only, statement_of

MOST_SECONDS = 1
HARMLESS_METHODS = {*dir(str), "get", "keys", "values", "items", "fullmatch", "search"}


def answer_to(request):
    """A request is a machine's name, and a state and a command, or a function and its input."""
    machine, op, *arguments = request
    return getattr(machine_codec(machine_named(machine)), op)(*arguments)


class Probes:
    def __init__(self, mutants, patience=()):
        """`patience` says of some mutants how often they are asked in vain before we give up."""
        self._patience = dict(patience)
        self.wrong = {}
        """For each mutant, the first request that it answered wrongly."""
        self._mutants = list(mutants)
        self._planter = Planter()
        self._caches = [
            cached
            for folder, caches in self._planter.caches.items()
            if folder != PACKAGES / "wire"  # those hold the codecs
            for cached in caches
        ]
        self._watched = defaultdict(set)
        for number, mutant in enumerate(self._mutants):
            self._watched[mutant.path, statement_of(mutant)].add(number)
        self._suspects, self._is_on, self._real = set(), False, {}

    def __enter__(self):
        builtins.probe_ = self._probe
        for statement in self._watched:
            self._real[statement] = self._place_probes(statement)
        return self

    def __exit__(self, *_):
        for codes in self._real.values():
            self._planter.swap(codes)
        del builtins.probe_

    def ask(self, request):
        """The right answer."""
        self._suspects, self._is_on = set(), True
        self._forget()
        try:
            right = answer_to(request)
        finally:
            self._is_on = False
        changed = set()
        for number in self._suspects:
            if self._is_wrong(mutant := self._mutants[number], request, right):
                self.wrong[mutant] = request
            elif mutant in self._patience:
                self._patience[mutant] -= 1
            if mutant in self.wrong or self._patience.get(mutant) == 0:
                changed.add(statement := (mutant.path, statement_of(mutant)))
                self._watched[statement].remove(number)
        for statement in changed:
            self._place_probes(statement)
        return right

    def _probe(self, number, value, instead=None):
        if self._is_on and number not in self._suspects:
            self._is_on = False
            try:
                if instead is None or not instead(value):
                    self._suspects.add(number)
            except Exception:
                self._suspects.add(number)
            self._is_on = True
        return value

    def _place_probes(self, statement):
        path, lines = statement
        watched = {number: self._mutants[number] for number in self._watched[statement]}
        tree = _Probing(watched).visit(ast.parse(only(lines, sources()[path])))
        return self._planter.swap(compiled(ast.fix_missing_locations(tree), path))

    def _is_wrong(self, mutant, request, right):
        probed = self._planter.swap(mutated(mutant))
        self._forget()
        try:
            with cpu_limit(MOST_SECONDS):
                reply = answer_to(request)
        except (Exception, OutOfTime):
            return True
        finally:
            self._planter.swap(probed)
            self._forget()
        return reply != right and bool(_differences(request, right, reply))

    def _forget(self):
        for cached in self._caches:
            cached.cache_clear()


def _differences(request, right, reply):
    """As `conform` sees them: free text, for one, is not compared."""
    machine = machine_named(request[0])
    comparer = Comparer(machine, Declaration(levels=[]), exact_numbers=True)
    if request[1] == "call":
        return comparer.with_answer(right, reply, function=request[2])
    if right["ok"]:
        for command in (request[3], *_opening(machine, right["state"])):
            comparer.grant(machine.latitude(machine_codec(machine).decode_command(command)))
    return comparer.with_answer(right, reply, request[2])


def _opening(machine, state):
    """Latitude lasts for a whole history, and only the opening of an outbox grants any."""
    is_outbox = machine.name == "outbox_store" and state
    return [{"type": "store_open", "policy": state["policy"]}] if is_outbox else []


class _Probing(ast.NodeTransformer):
    def __init__(self, mutants):
        self._at = defaultdict(list)
        for number, mutant in mutants.items():
            self._at[mutant.span].append((number, mutant))

    def visit(self, node):
        here = self._at.pop(span_of(node), ()) if isinstance(node, ast.expr) else ()
        if isinstance(node, ast.match_case):  # A pattern can hold no call, but its guard can.
            for each in ast.walk(node.pattern):
                for number, _ in self._at.pop(span_of(each), ()) if _is_choice(each) else ():
                    guard = node.guard or ast.copy_location(ast.Constant(True), node.body[0])
                    node.guard = _call(guard, ast.Constant(number), guard)
        probed = self.generic_visit(node)
        for number, mutant in here:
            probed = _call(node, ast.Constant(number), probed, *_sameness(mutant, node))
        return probed


def _is_choice(node):
    return isinstance(node, ast.MatchOr)


def _call(place, *arguments):
    call = ast.Call(ast.Name("probe_", ast.Load()), list(arguments), [])
    return ast.fix_missing_locations(ast.copy_location(call, place))


def _sameness(mutant, place):
    """A test that the mutant's expression has the real value, if it can be evaluated once more."""
    test = "not real_" if mutant.new == "False" else f"real_ == ({mutant.new})"
    function = ast.parse(f"lambda real_: {test}", mode="eval").body
    for each in ast.walk(function):
        ast.copy_location(each, place)
    return [] if any(map(_may_have_effects, ast.walk(function))) else [function]


def _may_have_effects(node):
    match node:
        case ast.Call(func=ast.Attribute(attr=method)):
            return method not in HARMLESS_METHODS
        case ast.Call(func=ast.Name(id="next")) | ast.Yield() | ast.YieldFrom():
            return True
        case ast.Call(args=arguments):  # The saga's rules write to a draft.
            return any(isinstance(it, ast.Name) and it.id == "draft" for it in arguments)
    return False
