"""What `router doctor` says of the loops."""

from collections.abc import Iterator

from registry import Repo, Store, Unreadable
from router.operations.doctor.findings import Finding, Patient, fault, note, ok
from router.routing.policy import Policy


def loops(patient: Patient) -> Iterator[Finding]:
    if not any(entry.loop for entry in patient.config.repos):
        return
    from router.loops import graphs, state

    for repo, pair in graphs.configured(patient.config).items():
        yield ok(f"{repo} walks {pair.outer.name}, and its pull requests {pair.inner.name}")
        if any(node.gate == "approval" for graph in pair for node in graph.nodes.values()):
            yield from _approvers(patient, repo)
    for record in Store(patient.home.sessions).scan().records:
        for name in filter(None, map(state.folder_name, (record, *record.endpoints))):
            try:
                state.read(patient.home.state / state.ROOT / name)
            except Unreadable as error:
                yield fault(str(error), "mend it, or remove it to begin that loop again")


def _approvers(patient: Patient, repo: Repo) -> Iterator[Finding]:
    policy = Policy.of(patient.config, repo, lambda _harness: False)
    if not set(policy.allow) - set(policy.agents):
        yield fault(f"nobody can open an approval gate in {repo}", "put a login in `allow` that is not in `agents`")
    elif not policy.agents:
        yield note(
            f"agents in {repo} post under your own login, so an approval gate prevents accidents only",
            "give them an account of their own, and name it in `agents`",
        )
