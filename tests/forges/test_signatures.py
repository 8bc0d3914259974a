import base64
import hmac
import json
from urllib.parse import urlencode

import pytest

from router.forges import Refusal
from router.forges.receiving import precheck, receive
from tests.forges.deliveries import FORGES, SECRET, comment, headers_for, hook, issue

BODY = b'{"object_kind": "push"}'
SIGNING_TOKEN = "whsec_" + base64.b64encode(b"key").decode()
every_forge = pytest.mark.parametrize("forge", FORGES)


def answer(forge, secrets, headers, body=BODY):
    try:
        precheck(FORGES[forge], secrets, headers)
        return receive("hub", FORGES[forge], secrets, headers, body)[0].kind
    except Refusal as refusal:
        return refusal.status, refusal.cause


def signed_by_gitlab(key=b"key"):
    signature = base64.b64encode(hmac.digest(key, b"id1.1700000000." + BODY, "sha256")).decode()
    return {"webhook-id": "id1", "webhook-timestamp": "1700000000", "webhook-signature": f"v1,other v1,{signature}"}


@every_forge
@pytest.mark.parametrize("secrets", [[SECRET], ["old", SECRET], [SECRET, "new"]])
def test_any_of_the_secrets_will_do(forge, secrets):
    assert answer(forge, secrets, headers_for(forge, "push", BODY)) == "ignored"


@every_forge
def test_another_secret_is_refused(forge):
    assert answer(forge, [SECRET], headers_for(forge, "push", BODY, "guess")) == (401, "bad_signature")


@pytest.mark.parametrize("forge", ["github", "gitea"])
def test_a_changed_body_is_refused_before_it_is_parsed(forge):
    assert answer(forge, [SECRET], headers_for(forge, "push", BODY), b"{") == (401, "bad_signature")


@every_forge
@pytest.mark.parametrize("secrets", [[], [""]])
def test_without_a_secret_everything_is_refused(forge, secrets):
    assert answer(forge, secrets, headers_for(forge, "push", BODY, "")) == (401, "no_secret")


@pytest.mark.parametrize("forge", ["github", "gitea"])
def test_an_empty_secret_beside_a_real_one_signs_nothing(forge):
    assert answer(forge, ["", SECRET], headers_for(forge, "push", BODY, "")) == (401, "bad_signature")


@every_forge
def test_a_missing_signature_is_refused_before_the_body(forge):
    with pytest.raises(Refusal, match="missing signature: no X-") as refusal:
        precheck(FORGES[forge], [SECRET], {})
    assert (refusal.value.status, refusal.value.cause) == (401, "no_signature")


@pytest.mark.parametrize("extra", [{}, signed_by_gitlab()])
def test_a_wrong_gitlab_token_is_refused_before_the_body(extra):
    with pytest.raises(Refusal, match="bad signature"):
        precheck(FORGES["gitlab"], [SECRET], {"x-gitlab-token": "guess"} | extra)


@every_forge
@pytest.mark.parametrize("offered", ["é", "\u2603", "\udc80", "sha256="])
def test_an_odd_signature_is_just_wrong(forge, offered):
    assert answer(forge, [SECRET], dict.fromkeys(headers_for(forge, "", b""), offered)) == (401, "bad_signature")


def test_a_gitlab_token_need_not_be_ascii():
    assert answer("gitlab", ["pâté"], {"x-gitlab-token": "pâté".encode().decode("latin-1")}) == "ignored"


def test_forgejo_has_headers_of_its_own():
    headers = {name.replace("gitea", "forgejo"): value for name, value in headers_for("gitea", "push", BODY).items()}
    assert answer("gitea", [SECRET], headers) == "ignored"


def test_a_gitlab_signature_covers_the_id_the_time_and_the_body():
    secrets, refused = ["whsec_x", SIGNING_TOKEN], (401, "bad_signature")
    assert answer("gitlab", secrets, signed_by_gitlab()) == "ignored"
    assert answer("gitlab", secrets, signed_by_gitlab(), BODY + b" ") == refused
    assert answer("gitlab", secrets, signed_by_gitlab() | {"webhook-id": "id2"}) == refused
    assert answer("gitlab", secrets, signed_by_gitlab() | {"webhook-timestamp": "1"}) == refused


def test_a_secret_that_is_no_signing_token_is_not_an_empty_key():
    assert answer("gitlab", [SECRET, "whsec_x", SIGNING_TOKEN], signed_by_gitlab(b"")) == (401, "bad_signature")


@pytest.mark.parametrize("forge", ["github", "gitea"])
def test_a_form_gives_the_same_event_as_json(forge):
    payload = hook("created", issue=issue(), comment=comment(body="a+b & c=d_e, 100% café =41\n"))
    plain = json.dumps(payload, ensure_ascii=False, indent=2).encode()
    form = urlencode({"payload": plain}).encode()
    signed = plain if forge == "gitea" else form
    events = receive("hub", FORGES[forge], [SECRET], headers_for(forge, "issue_comment", signed), form)
    assert events == receive("hub", FORGES[forge], [SECRET], headers_for(forge, "issue_comment", plain), plain)
    assert events[0].text == payload["comment"]["body"]


@every_forge
@pytest.mark.parametrize("secrets", [[], [""], [SECRET]])
def test_what_is_unsigned_or_signed_with_nothing_is_refused_without_the_precheck_too(forge, secrets):
    nothing = hmac.digest(b"", BODY, "sha256").hex()
    forged = {"x-hub-signature-256": f"sha256={nothing}", "x-gitea-signature": nothing, "x-gitlab-token": ""}
    for headers in ({}, forged):
        with pytest.raises(Refusal, match="bad signature"):
            receive("hub", FORGES[forge], secrets, headers, BODY)
