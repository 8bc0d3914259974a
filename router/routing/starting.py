"""When an event starts an agent, and for which work item."""

from msgspec.structs import replace

from router.events import Event
from router.routing.plans import OpenRecord, Plan, RoutingContext, Tell


def asks_for_agent(case: RoutingContext) -> bool:
    """Whether an opening or a label calls for an agent under `[routing] spawn`."""
    event, policy = case.event, case.policy
    if policy.spawn == "never" or 0 < event.at <= case.before.started_at:
        return False
    if event.kind == "opened" and (case.seen.item.pull or case.own):
        return False
    if event.kind == "opened" and policy.spawn == "always":
        return True
    added = event.labels or set(case.seen.labels) - set(case.before.labels)
    return policy.label.lower() in (label.lower() for label in added)


def start(case: RoutingContext, plan: Plan) -> None:
    """Start an agent for an item that nobody owns."""
    event, policy, item = case.event, case.policy, case.seen.item
    if item.state in ("closed", "merged") and event.forge:
        plan.reason = f"{case.ref} is {item.state}, so no agent is started"
    elif issue := _issue_behind(case):
        plan.next_event = issue
        plan.reason = f"it asks for an agent on {issue.ref}, the work item of this pull request"
    elif not (cwd := (case.own and case.own.cwd) or policy.checkout):
        plan.reason = f"no agent can start: [[repos]] has no entry with a `checkout` for {case.ref.repo.path}"
    else:
        plan.changes.append(OpenRecord(case.ref, policy.harness, str(cwd), item.url or ""))
        plan.tells.append(Tell(case.ref, case.ref, brief=True))
        plan.seen = replace(plan.seen, started_at=event.at)


def _issue_behind(case: RoutingContext) -> Event | None:
    """No record is made for a linked pull request: the agent is for its work item."""
    linkage = case.seen.linkage if case.policy.may_link(case.seen.item.author) else ()
    named = [record.ref for record in case.listing] + [ref for ref in linkage if ref not in case.seen.unlinked]
    if case.own or not named:
        return None
    cause = case.event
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
