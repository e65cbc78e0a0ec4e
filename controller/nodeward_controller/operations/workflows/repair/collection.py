"""Having the agent collect a fault's evidence, before the first rung that would destroy it."""

from dataclasses import replace

from nodeward_common.api.incidents import Collected
from nodeward_common.protocol.messages import Action, Outcome
from nodeward_controller.fleet.draft import Draft
from nodeward_controller.model.gate import Request, Verb
from nodeward_controller.model.history.events import EventKind
from nodeward_controller.operations.context import Context
from nodeward_controller.operations.steps.agent_requests import Asking, address, ask_agent


def is_due(ctx: Context) -> bool:
    """Once for each incident."""
    incident, report = ctx.cluster.incidents.get(ctx.node.name), ctx.node.last_report() if ctx.node.agent else None
    if not (incident and incident.is_open) or incident.collected:
        return False
    return incident.collecting is not None or (report is not None and Action.COLLECT in report.actions)


async def collect(ctx: Context) -> None:
    """However it ends, the repair goes on."""
    node, incident = ctx.node, ctx.cluster.incidents[ctx.node.name]
    deadline = ctx.clock.now() + ctx.cluster.rules.repair.collect_deadline
    action = incident.collecting or address(node, Action.COLLECT, deadline)
    await ctx.edit(lambda draft: draft.change_incident(node.name, lambda it: replace(it, collecting=action)))
    answer = await ask_agent(ctx, action, Request(Verb.MEASURE, ctx.actor))
    if answer.outcome is Outcome.SUCCEEDED:
        result = Collected(path=str(answer.said) if answer.said else None)
        event = EventKind.INCIDENT_COLLECTED(node=node.name, incident=incident.id, path=result.path)
    else:
        why = answer.said or Asking.ACTION_FAILED()
        result, event = (
            Collected(error=str(why)),
            EventKind.INCIDENT_UNCOLLECTED(node=node.name, incident=incident.id, why=why),
        )

    def conclude(draft: Draft) -> None:
        draft.change_incident(node.name, lambda it: replace(it, collecting=None, collected=result))
        draft.record(event, ctx.actor)

    await ctx.edit(conclude)
