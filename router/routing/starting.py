"""When an event starts an agent, and for which work item."""

from msgspec.structs import replace

from router.events import Event
from router.routing.plans import OpenRecord, Plan, RoutingContext, Tell


def asks_for_agent(context: RoutingContext) -> bool:
    """Whether an opening or a label calls for an agent under `[routing] spawn`."""
    event, policy = context.event, context.policy
    if policy.spawn == "never" or 0 < event.at <= context.before.started_at:
        return False
    if event.kind == "opened" and (context.seen.item.pull or context.own):
        return False
    if event.kind == "opened" and policy.spawn == "always":
        return True
    added = event.labels or set(context.seen.labels) - set(context.before.labels)
    return policy.label.lower() in (label.lower() for label in added)


def start(context: RoutingContext, plan: Plan) -> None:
    """Start an agent for an item that nobody owns."""
    event, policy, item = context.event, context.policy, context.seen.item
    if item.state in ("closed", "merged") and event.forge:
        plan.reason = f"{context.ref} is {item.state}, so no agent is started"
    elif issue := _issue_behind(context):
        plan.next_event = issue
        plan.reason = f"it asks for an agent on {issue.ref}, the work item of this pull request"
    elif not (cwd := (context.own and context.own.cwd) or policy.checkout):
        plan.reason = f"no agent can start: [[repos]] has no entry with a `checkout` for {context.ref.repo.path}"
    else:
        plan.changes.append(OpenRecord(context.ref, policy.harness, str(cwd), item.url or ""))
        plan.tells.append(Tell(context.ref, context.ref, brief=True))
        plan.seen = replace(plan.seen, started_at=event.at)


def _issue_behind(context: RoutingContext) -> Event | None:
    """No record is made for a linked pull request: the agent is for its work item."""
    linkage = context.seen.linkage if context.policy.may_link(context.seen.item.author) else ()
    named = [record.ref for record in context.listing] + [ref for ref in linkage if ref not in context.seen.unlinked]
    if context.own or not named:
        return None
    cause = context.event
    repo = None if named[0].is_local else named[0].repo
    return Event(
        key=f"{cause.key}/start",
        kind="start",
        forge=cause.forge,
        repo=repo,
        ref=named[0],
        actor=cause.actor,
        at=cause.at,
    )
