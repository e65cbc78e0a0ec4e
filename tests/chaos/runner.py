"""Playing a plan on the stage, mending everything, waiting for rest, and gathering the evidence."""

import contextlib
import functools
import sched
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from tests.chaos.evidence import Change, Evidence, Span, kubernetes_state, slurm_state
from tests.chaos.judge import kept_holds
from tests.chaos.people import UNANSWERED, Operators, Outsiders
from tests.chaos.plan import NODES, Harm, Hold, Plan, Spell
from tests.chaos.stage import MAX_HELD, Stage
from tests.rigs.cluster import Cluster
from tests.rigs.waiting import eventually

_OPERATORS_END_WITHIN = 180.0
_REST_WITHIN = 120.0
_RETRY_AFTER = 1.0


def play(
    plan: Plan, cluster: Cluster, folder: Path, broken: Sequence[str] = (), rest: float = _REST_WITHIN
) -> Evidence:
    """Call it on the sandbox's network. `broken` names guards of sabotage.py. Logs are left in `folder`."""
    with contextlib.ExitStack() as stack:
        return _Run(Stage(cluster, folder, stack, broken), stack).play(plan, rest)


class _Run:
    """Operators have a thread each. All else is on the calling thread, with which the daemons that it starts end."""

    def __init__(self, stage: Stage, stack: contextlib.ExitStack) -> None:
        self._stage = stage
        self._evidence = Evidence(MAX_HELD)
        self._operators, self._outsiders = (
            Operators(stage, self._evidence.commands),
            Outsiders(stage, self._evidence.removals),
        )
        self._agenda = sched.scheduler()
        self._threads: list[threading.Thread] = []
        self._mends: dict[str, Callable[[], None]] = {}
        self._faults: dict[str, Span] = {}
        self._wanted: dict[tuple[str, str], bool] = {}
        """What outsiders have yet to do, by kind of spell and node."""
        stack.callback(self._operators.give_up.set)
        stack.callback(self._mend_all)

    def play(self, plan: Plan, rest: float) -> Evidence:
        def at(time: float, action: Callable, *arguments) -> None:
            if time < plan.seconds:
                self._agenda.enterabs(began + time, 0, action, arguments)

        began = time.monotonic()
        for harm in plan.harms:
            at(harm.at, self._inflict, harm)
            at(harm.at + harm.lasts, self._mend, harm.target)
        for hold in plan.holds:
            at(hold.at, self._begin, hold)
        for spell in plan.spells:
            at(spell.at, self._switch, spell, True)
            at(spell.at + spell.lasts, self._switch, spell, False)
        for tick in range(int(plan.seconds / _RETRY_AFTER) + 1):
            at(tick * _RETRY_AFTER, self._catch_up)
        self._agenda.run()
        self._come_to_rest(rest)
        self._stage.read_records(self._evidence)
        return self._evidence

    def _inflict(self, harm: Harm) -> None:
        self._evidence.harms.append((harm, span := Span(time.time())))
        self._mends[harm.target] = functools.partial(_end, span, self._stage.inflict(harm))

    def _mend(self, target: str) -> None:
        self._mends.pop(target)()
        self._stage.restart_the_dead()

    def _mend_all(self) -> None:
        while self._mends:
            self._mends.popitem()[1]()

    def _begin(self, hold: Hold) -> None:
        self._threads.append(threading.Thread(target=self._operators.hold, args=[hold], daemon=True))
        self._threads[-1].start()

    def _switch(self, spell: Spell, on: bool) -> None:
        if spell.kind != "fault":
            self._wanted[spell.kind, spell.node] = on
            self._catch_up()
        elif on:
            self._faults[spell.node] = Span(time.time())
            self._evidence.faults.append((spell.node, self._faults[spell.node]))
            self._stage.agents[spell.node].fail()
        else:
            self._end_fault(spell.node)

    def _end_fault(self, node: str) -> None:
        self._faults.pop(node).ended = time.time()
        self._stage.agents[node].mend()

    def _catch_up(self) -> None:
        self._stage.restart_the_dead()
        outsiders = self._outsiders
        acts = {"kubernetes": outsiders.cordon, "slurm": outsiders.drain, "lenience": outsiders.relax_budget}
        acts |= {"kubectl drain": outsiders.cordon_and_evict, "scale-down": outsiders.scale_down}
        for (kind, node), on in list(self._wanted.items()):
            with contextlib.suppress(*UNANSWERED):
                if acts[kind](node, on):
                    del self._wanted[kind, node]

    def _come_to_rest(self, within: float) -> None:
        """What is still amiss after that time is the judge's to report."""
        self._mend_all()
        self._stage.wait_for_servers()
        for node in list(self._faults):
            self._end_fault(node)
        self._operators.hurry.set()
        self._wanted = {("lenience", node): True for node in NODES}
        deadline = threading.Timer(_OPERATORS_END_WITHIN + within + 60, self._operators.give_up.set)
        deadline.daemon = True
        deadline.start()
        with contextlib.suppress(AssertionError):
            eventually(self._operators_are_done, _OPERATORS_END_WITHIN, interval=_RETRY_AFTER)
            eventually(self._is_at_rest, within, interval=_RETRY_AFTER)
        self._evidence.at_rest = self._states()
        self._evidence.unfinished = self._unfinished()
        for command in filter(lambda command: command.operation, self._evidence.commands):
            status, reply = self._operators.ask("GET", f"operations/{command.operation}")
            command.outcome = reply["state"] if status == 200 else "lost" if status == 404 else f"answered {status}"
        deadline.cancel()

    def _operators_are_done(self) -> bool:
        self._catch_up()
        return not any(thread.is_alive() for thread in self._threads)

    def _is_at_rest(self) -> bool:
        self._catch_up()
        for node in NODES:  # only now, so that every release has met their cordons
            self._outsiders.drain(node, closed=False)
            self._outsiders.scale_down(node, begun=False)
            self._operators.end_failed_repair(node)
            if self._stage.kubernetes.cordoned(node):
                self._outsiders.cordon(node, closed=False)
        kept = {node: kept_holds(self._evidence, node) for node in NODES}
        as_wanted = all((s.closed, s.holds) == (bool(kept[s.node]), kept[s.node]) for s in self._states())
        return as_wanted and not self._unfinished()

    def _states(self) -> list[Change]:
        kubernetes, slurm, now = self._stage.kubernetes, self._stage.slurm, time.time()
        return [
            *(kubernetes_state(now, node, True, kubernetes.node(node)) for node in NODES),
            *(slurm_state(now, node, "DRAIN" in slurm.state(node), slurm.reason(node)) for node in NODES),
        ]

    def _unfinished(self) -> list[str]:
        status, reply = self._operators.ask("GET", "operations?finished=false")
        if status != 200:
            return [f"no controller lists them: {status} {reply}"]
        return [f"{each['kind']} {each['nodes']} by {each['actor']}: {each['message']}" for each in reply["items"]]


def _end(span: Span, mend: Callable[[], None]) -> None:
    mend()
    span.ended = time.time()
