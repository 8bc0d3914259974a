"""Checks of the running `router serve`, and of whichever process dispatches."""

from collections.abc import Iterator

import httpx

from router.dispatch.engine import suspended_holders
from router.inbox.database import rescue_files
from router.operations import serving
from router.operations.doctor.findings import Finding, Patient, fault, note, ok

HEALTH_TIMEOUT = 10


def health(patient: Patient) -> Iterator[Finding]:
    home = patient.home
    if serving.is_running(home):
        info = serving.read_info(home)
        yield _ask(info) if info else ok("running")
    elif not rescue_files(home.inbox):  # else its lock may have gone with the state folder
        fix = "start `router serve`, unless `router poll` runs from cron"
        yield note("not running, so no webhook is received", fix)


def reloaded(patient: Patient) -> Iterator[Finding]:
    home = patient.home
    if not (serving.is_running(home) and (info := serving.read_info(home))):
        return
    edited = f"{home.config_file} was edited, and the running `router serve` has not reloaded it"
    if info.fixed_settings != serving.fixed_settings(patient.config):
        yield fault(edited, "restart it: a reload does not take up a changed `listen` or [log]")
    elif info.config != serving.config_digest(home.config_file):
        yield fault(edited, f"reload it with `kill -HUP {info.pid}`; if it keeps the old config, its log says why")


def dispatch_lock(patient: Patient) -> Iterator[Finding]:
    for pid in suspended_holders(patient.home.dispatch_lock):
        message = f"process {pid} is suspended and holds the dispatch lock, so nothing is delivered"
        yield fault(message, f"let it go on with `fg` in its terminal or `kill -CONT {pid}`, or end it")


def _ask(info: serving.ServeInfo) -> Finding:
    """Ask /healthz, for `serve` knows what we cannot see from here: its open files, its limits and its progress."""
    try:
        # Plain HTTP to this machine, which needs neither a proxy nor certificates.
        answer = httpx.get(info.health_url, timeout=HEALTH_TIMEOUT, trust_env=False, verify=False)
        cause = answer.json().get("error")
    except (httpx.HTTPError, ValueError) as error:
        return fault(f"process {info.pid} does not answer at {info.health_url}: {error}", "see its log, and restart it")
    if answer.is_success:
        return ok("running")
    return fault(f"running, but {cause}", "mend the other faults here; if there are none, see its log and restart it")
