"""The page, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import Error, sync_playwright

from tests.support import tiny
from tests.support.running import chat
from tests.support.scripted import says, with_logprobs

pytestmark = pytest.mark.engines

HOSTILE = "<script>window.hit = 1</script><img src=x onerror='window.hit = 1'>\"'&"
REBOUND = "rebound.example"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "these tests need `chromium` on PATH"
    with sync_playwright() as playwright:
        resolving = f"--host-resolver-rules=MAP {REBOUND} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=program, args=[resolving, "--no-proxy-server"])


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


def verdicts(page):
    return [badge.get_attribute("data-verdict") for badge in page.locator("[data-verdict]").all()]


def test_the_page_goes_from_empty_to_healthy_to_drifting_and_users_text_stays_text(
    page, scripted, serve, tmp_path
):
    primary, reference = scripted(says("HeX")), scripted(with_logprobs("HeX"))
    files = tiny.write_files(tmp_path / "files")
    proxy = serve("--primary", primary.url, "--reference", reference.url, "--model", files, "--capture")
    loaded, complaints = [], []
    page.on("request", lambda request: loaded.append(request))
    page.on("console", lambda message: complaints.append(message.text))

    page.goto(proxy.admin_url)
    assert verdicts(page) == ["inconclusive"]
    assert "Nothing has been checked yet" in page.inner_text("main")
    proxy.send(25, model=HOSTILE)
    page.reload()
    assert verdicts(page) == ["ok", "ok"]
    assert "25 of 25 requests were compared" in page.inner_text("main")

    primary.script = says("He?" + HOSTILE)
    reply = proxy.post(chat(HOSTILE, temperature=0, model=HOSTILE))
    proxy.send(20, model=HOSTILE)
    page.reload()
    assert verdicts(page) == ["drift", "drift"]
    assert HOSTILE in page.inner_text("h2")
    assert all(word in page.inner_text("main") for word in ("Act now", "Since", "Where", "Why", "What to do"))
    assert page.locator("svg circle.beyond").count() > 0

    page.click("text=21 for unexplained")
    assert page.locator("tr a").count() == 21
    page.fill("input", reply.headers["x-driftline-id"])
    page.click("button")
    page.wait_for_url("**/finding?*")
    assert page.inner_text("main").count(HOSTILE) >= 3  # The model, the prompt and the answer.
    assert page.evaluate("[window.hit, document.scripts.length, document.images.length]") == [None, 0, 0]

    colours = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).color"))
    assert len(colours) == 2
    assert {(each.resource_type, each.url.startswith(proxy.admin_url)) for each in loaded} == {
        ("document", True)
    }
    assert not complaints


@pytest.mark.parametrize("token", ["", "t0ken"])
def test_promise_7_another_page_can_neither_read_nor_drive_the_admin_port(browser, scripted, serve, token):
    proxy = serve("--primary", scripted().url, env={"DRIFTLINE_ADMIN_TOKEN": token})
    admin, other = (
        proxy.admin_url,
        scripted(lambda seen, wire: wire.reply(b"<p>", headers=[("Content-Type", "text/html")])),
    )
    with browser.new_context(
        http_credentials={"username": "", "password": token, "origin": admin}
    ) as context:
        page = context.new_page()
        assert page.goto(admin).ok

        page.goto(other.url)
        with pytest.raises(Error, match="Failed to fetch"):
            page.evaluate("url => fetch(url + '/api/status', {credentials: 'include'})", admin)
        blind = "{method: 'POST', mode: 'no-cors', credentials: 'include'}"
        page.evaluate(f"url => fetch(url + '/api/pause', {blind}).catch(() => null)", admin)
        page.set_content(f'<iframe src="{admin}"></iframe><a href="{admin}">link</a>')
        assert page.frames[1].locator("[data-verdict]").count() == 0
        page.click("a")
        page.wait_for_selector("[data-verdict]")

        page.goto(other.url)
        page.set_content(f'<form method="post" action="{admin}/api/pause"><button></button></form>')
        with page.expect_response("**/api/pause") as posted:
            page.click("button")
        assert posted.value.status == 403

        page.goto(admin.replace("127.0.0.1", REBOUND) + "/healthz")
        reading = "path => fetch(path, {credentials: 'omit'}).then(reply => reply.ok)"
        assert [page.evaluate(reading, path) for path in ("/healthz", "/api/status", "/metrics")] == [
            True,
            False,
            False,
        ]
    assert proxy.metric("paused") == 0
