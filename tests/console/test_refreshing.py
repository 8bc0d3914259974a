"""What a page does as answers come, fail, or come too late."""

import pytest
from playwright.sync_api import expect

from tests.support.console import put_record
from tests.support.payloads import comment, ref

CLAIM = {"thread": "local:one", "instance": "a-seat", "holder_run": "run-1", "harness": "pi", "at": "2026-01-05"}


@pytest.fixture
def agents(seat, human, visit):
    seat.serve().adopt(ref(15))
    page = visit(human, "/agents")
    expect(page.locator("#claims tbody tr")).to_contain_text([ref(15)])
    return page


def test_claims_are_the_live_conversations_oldest_first(seat, human):
    def held(number, **fields):
        put_record(seat, ref(number), tmuxTarget=f"t{number}", harness="pi", harnessSessionId=f"run-{number}", **fields)

    held(1, createdAt="2026-01-03T00:00:00Z")
    held(2, createdAt="2026-01-01T00:00:00Z", status="paused")
    held(3, status="closed")
    put_record(seat, ref(4))
    seat.serve()
    first, second = human.get("/api/claims")
    assert first.pop("instance")
    assert first == {"thread": ref(2), "holder_run": "run-2", "harness": "pi", "at": "2026-01-01T00:00:00Z"}
    assert second["thread"] == ref(1)


def test_a_claim_shows_four_fields_as_text(agents):
    hostile = "<img src=x onerror=alert(1)>"
    agents.route("**/api/claims", lambda route: route.fulfill(json=[CLAIM | {"harness": hostile, "pid": "a-secret"}]))
    expect(agents.locator("#claims td")).to_have_text(["local:one", "run-1", hostile, "2026-01-05"])
    assert "a-secret" not in agents.content() and "a-seat" not in agents.content()


def test_failed_claims_are_dropped_for_good_and_alone(agents):
    claims, before = agents.locator("#claims"), agents.locator("#agents").inner_html()
    failures = {
        "NATS <b>is away</b>": {"status": 503, "json": {"message": "NATS <b>is away</b>"}},
        "answered 403": {"status": 403, "body": "no"},
        "not a list": {"json": {}},
    }
    for reason, answer in failures.items():
        agents.route("**/api/claims", lambda route, _request, answer=answer: route.fulfill(**answer))
        expect(claims).to_contain_text(reason)
        assert ref(15) not in claims.inner_html()
        assert agents.locator("#agents").inner_html() == before
    agents.evaluate("refreshPage()")
    assert ref(15) not in claims.inner_html()

    agents.route("**/api/claims", lambda route: route.fulfill(json=[CLAIM]))
    expect(claims.locator("tbody tr")).to_contain_text(["local:one"])
    expect(claims.locator(".fault")).to_be_hidden()


def test_other_sections_keep_their_rows_marked_stale(seat, agents):
    seat.stop()
    expect(agents.locator("#agents.stale .fault")).to_have_text("Stale: the router does not answer")
    expect(agents.locator("#agents")).to_contain_text(ref(15))
    expect(agents.locator("#claims")).to_contain_text("Cannot be shown: the router does not answer")
    expect(agents.locator("#claims td")).to_have_count(0)
    seat.serve()
    expect(agents.locator(".stale")).to_have_count(0)
    expect(agents.locator("#agents .fault")).to_be_hidden()


def test_a_401_signs_the_page_out(seat, agents):
    seat.run("console", "revoke")
    expect(agents.locator("h1")).to_have_text("Signed out")
    assert "octo" not in agents.content()


def test_an_answer_after_signing_out_is_thrown_away(human, agents):
    held, cookie = [], agents.context.cookies()[0]
    agents.route("**/api/claims", lambda route: held.append(route))
    agents.route("**/agents", lambda route: held.append(route))
    with agents.expect_request("**/api/claims"):
        agents.evaluate(
            """() => {
                window.drawn = 0;
                window.old = document.getElementById("claims");
                for (const late of [refreshPage(), refreshClaims()]) late.finally(() => drawn++);
            }"""
        )
    with agents.expect_response("**/api/signout"):
        agents.get_by_role("button", name="Sign out").click()
    assert len(held) >= 2
    for route in held:
        with agents.expect_request_finished():
            route.fulfill(json=[CLAIM])
    agents.evaluate("fetch('/static/icon.svg').then(answer => answer.text())")  # after them in the page's queue

    assert agents.evaluate("[drawn, old.textContent.includes('local:one')]") == [0, False]
    assert "octo" not in agents.content() and "local:one" not in agents.content()
    expect(agents.locator("#still-valid")).to_be_hidden()
    assert human.bare("GET", "/board", headers={"cookie": f"{cookie['name']}={cookie['value']}"}).status_code == 401
    agents.go_back()
    expect(agents.locator("h1")).to_have_text("You are not signed in")


def test_a_sign_out_that_did_not_arrive_says_so(seat, agents):
    seat.stop()
    agents.get_by_role("button", name="Sign out").click()
    expect(agents.locator("#still-valid")).to_be_visible()
    assert "octo" not in agents.content()


def test_a_live_update_keeps_the_focus_and_what_is_open(seat, human, visit):
    seat.serve().send(comment("the first"))
    page = visit(human, "/events")
    page.locator("summary").focus()
    page.keyboard.press("Enter")
    seat.send(comment("the second", 21))
    expect(page.locator("summary")).to_contain_text([ref(21), ref(15)])
    expect(page.locator("summary").last).to_be_focused()
    expect(page.locator("details[open]")).to_contain_text(["the first"])
