"""The chat page in a real browser, on a real server. Most tests reach it through a proxy with a prefix."""

import random
import re
import shutil

import pytest
from support import browser, scripted_models
from support.proxy import PREFIX, Proxy
from support.scripted_models import Loop
from support.server import Server, wait_until

pytestmark = pytest.mark.oracle

CODE = 'if a < b:\n\n\tprint("**水**")'
MARKDOWN = f"""# One
Two
---
Some *light*, **heavy *and nested***, ~~gone~~, `a * b`, ``c ` d``, snake_case_name, 2 * 3, \\*bare\\* &amp; 🌊.

3. third
   - inner **item**
     1. deep

        ```sh
        make
        ```
4. [a *link*](https://localhost/a_(b) "title") and <mailto:a@localhost>

> quoted
lazily
> > twice

| left | right |
|:--|--:|
| `a\\|b` | *c* |

* * *
```python
{CODE}
```

    indented
"""
SCRIPTS = {
    "greet": "Hello, and welcome.",
    "ponder": "<think>\nLet me weigh it. § Done.\n</think>\n\nIt weighs a lot.",
    "tale": "".join(f"Line {i}.\n\n" for i in range(60)) + "§" + "".join(f"\n\nMore {i}." for i in range(20)),
    "drone": Loop("and on "),
    "markdown": MARKDOWN,
    # /outside is on the proxy, which would record a request for it.
    "hostile": "\n\n".join(
        [
            "<script>window.ran = 1</script>",
            '<img src="/outside" onerror="window.ran = 1"><svg onload="window.ran = 1"><iframe src="/outside">',
            '<a href="javascript:window.ran = 1">a</a><style>@import "/outside"</style>',
            "[a](javascript:window.ran=1) [b]( JaVaScRiPt:window.ran=1) [c](<java\tscript:window.ran=1>)",
            "[d](data:text/html,x) [e](/outside) [f](//127.0.0.1/outside) <javascript:window.ran=1> [g](file:///x)",
            '![picture](http://127.0.0.1/outside) [h](http://127.0.0.1/"onclick="window.ran=1)',
            '```"><script>window.ran=1</script>\n</code><script>window.ran = 1</script>\n```',
        ]
    ),
}
HOLD = "§".encode()


@pytest.fixture(scope="module")
def driver():
    started = browser.start()
    yield started
    started.quit()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return scripted_models.write(tmp_path_factory.mktemp("page") / "scripted", SCRIPTS)


@pytest.fixture(scope="module")
def server(model):
    with Server(model) as started:
        yield started


@pytest.fixture
def proxy(server):
    with Proxy(server.url) as started:
        yield started


@pytest.fixture
def tab(driver):
    """The console must stay empty, but for the browser's own line on a request that a test made fail."""
    page = browser.Page(driver)
    yield page
    assert [line for line in page.complaints() if not re.search(r"/v1/\S+ - Failed to load resource", line)] == []


@pytest.fixture
def page(proxy, tab):
    yield tab.open(proxy.url)
    assert [path for path in proxy.paths if not path.startswith(PREFIX)] == []


def sent(proxy):
    return [(message["role"], message["content"]) for message in proxy.bodies[-1]["messages"]]


# Talking


def test_a_reply_streams_with_its_reasoning_folded_apart(page, proxy):
    proxy.hold_at = HOLD
    page.send("ponder")
    page.wait("$('details[open]')?.textContent.includes('Let me weigh')")
    assert page.turns == ["ponder", ""]
    assert re.match(r"\d+\stokens.* first\sin", page.read(".speed")[0])
    proxy.release()
    page.settle()
    assert page.turns == ["ponder", "It weighs a lot."]
    assert page.read(".reasoning") == ["Let me weigh it. § Done."]
    assert page.read("details", "open") == [False]
    assert re.fullmatch(r"\d+\stokens · [\d,.]+\stokens/s · first\sin\s[\d,.]+\sm?s", page.read(".speed")[0])
    assert page.read("#spoken")[0].strip() == "It weighs a lot."
    assert page.read("#model") == ["scripted"]

    page.say("greet")
    assert sent(proxy) == [("user", "ponder"), ("assistant", "It weighs a lot."), ("user", "greet")]
    assert page.complaints() == []


def test_stop_keeps_the_text_and_frees_the_server(tab, server):
    page = tab.open(server.url + "/")
    page.send("drone")
    page.wait("$('.answer').textContent.includes('and on and on')")
    page.click("#stop")
    page.settle()
    assert page.read(".ending") == ["Stopped."]
    assert page.turns[1].startswith("and on and on")
    server.expect(r"chat/completions 499 ")
    assert page.complaints() == []


def test_escape_stops_and_roles_still_alternate(page, proxy):
    proxy.hold_at = b"data:"
    page.send("one")
    page.find("#draft").send_keys("\ue00c")
    page.settle()
    proxy.hold_at = None
    page.say("greet")
    assert ("user", "one\n\ngreet") in [tuple(m.values()) for body in proxy.bodies for m in body["messages"]]
    assert page.turns == ["one", "", "greet", SCRIPTS["greet"]]


def test_edit_regenerate_and_new_chat(page, proxy):
    page.say("one")
    page.say("two")
    page.click(".edit")
    page.driver.switch_to.active_element.send_keys(" greet\n")
    page.settle()
    assert page.turns == ["one greet", SCRIPTS["greet"]]
    page.click(".again")
    page.settle()
    assert len(proxy.bodies) == 4
    assert sent(proxy) == [("user", "one greet")]
    page.click("#new-chat")
    assert page.turns == []
    page.click("#notice-action")
    assert page.turns == ["one greet", SCRIPTS["greet"]]


def test_shift_enter_and_an_input_method_do_not_send(page, proxy):
    page.find("#draft").send_keys("\n", "\ue008\n\ue000", "a")
    page.driver.execute_cdp_cmd("Input.imeSetComposition", {"text": "みず", "selectionStart": 2, "selectionEnd": 2})
    page.driver.execute_cdp_cmd("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter"})
    page.driver.execute_cdp_cmd("Input.insertText", {"text": "水"})
    assert (page.draft, page.turns) == ("\na水", [])


def test_settings_reach_the_request_and_empty_ones_do_not(page, proxy):
    page.click("#open-settings")
    page.set(system="Be brief.", temperature="0", top_p="0.5", top_k="7", max_tokens="2", seed="0", thinking="none")
    page.driver.refresh()
    page.say("ponder")
    wanted = {"temperature": 0, "top_p": 0.5, "top_k": 7, "max_tokens": 2, "seed": 0, "reasoning_effort": "none"}
    assert wanted.items() <= proxy.bodies[-1].items()
    assert sent(proxy) == [("system", "Be brief."), ("user", "ponder")]
    assert page.turns[1] and "It weighs a lot.".startswith(page.turns[1])
    assert "limit on tokens" in page.read(".ending")[0]

    page.click("#open-settings")
    page.click("#clear-settings")
    page.set()
    page.say("greet")
    assert set(proxy.bodies[-1]) == {"messages", "stream", "stream_options"}
    assert sent(proxy)[0] == ("user", "ponder")


def test_a_reload_keeps_the_conversation_the_draft_and_the_theme(page, proxy):
    look = "return getComputedStyle(document.body).backgroundColor"
    light = page.run(look)
    page.click("#theme")
    dark = page.run(look)
    page.say("greet")
    proxy.hold_at = HOLD
    page.send("tale")
    page.wait("$('#turns').textContent.includes('Line 58')")
    page.find("#draft").send_keys("half a thought")
    page.driver.refresh()
    assert page.turns[:3] == ["greet", SCRIPTS["greet"], "tale"]
    assert "Line 58" in page.turns[3]
    assert page.draft == "half a thought"
    assert page.run(look) == dark != light

    page.click("#theme")
    with page.emulating("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": "dark"}]):
        page.wait(f"getComputedStyle(document.body).backgroundColor == '{dark}'")


def test_the_view_follows_a_reply_until_the_user_scrolls_up(page, proxy):
    at_end = "$('#scroller').scrollHeight - $('#scroller').scrollTop - $('#scroller').clientHeight < 2"
    proxy.hold_at = HOLD
    page.send("tale")
    page.wait(f"$('.answer').textContent.includes('Line 58') && $('#scroller').scrollTop > 500 && {at_end}")
    page.run("document.querySelector('#scroller').scrollTop = 100")
    page.run("getSelection().selectAllChildren(document.querySelector('.answer p'))")
    proxy.release()
    page.settle()
    assert page.read("#scroller", "scrollTop") == [100]
    assert page.run("return getSelection().toString()").strip() == "Line 0."
    page.click("#latest")
    page.wait(at_end)


# Errors


def test_a_refusal_loses_nothing_and_can_be_tried_again(page, proxy):
    page.say("greet")
    for status, words in ((429, "is busy"), (503, "not ready"), (500, "failed"), (None, "cannot be reached")):
        proxy.refusal = status, "its own words"
        page.say("" if page.draft else "ponder")
        assert words in page.notice and ("its own words" in page.notice or not status)
        assert (page.draft, page.turns) == ("ponder", ["greet", SCRIPTS["greet"]])
    page.click(".edit")
    page.driver.switch_to.active_element.send_keys(" me\n")
    page.settle()
    assert page.turns == ["greet", SCRIPTS["greet"]]
    assert page.read(".editor:not([hidden]) textarea", "value") == ["greet me"]
    proxy.refusal = None
    page.click("#notice-action")
    page.settle()
    assert (page.draft, page.turns, page.notice) == ("ponder", ["greet me", SCRIPTS["greet"]], "")


def test_a_stream_that_breaks_keeps_its_text(page, proxy):
    proxy.hold_at = HOLD
    proxy.release(go_on=False)
    page.say("tale")
    assert "Line 58" in page.turns[1]
    assert page.read(".ending") == ["This reply broke off."]
    assert "cannot be reached" in page.notice


def test_the_page_waits_for_a_server_that_is_loading(page, proxy):
    proxy.refusal = 503, "the model is loading"
    page.driver.refresh()
    wait_until(lambda: "The model is loading" in page.notice)
    proxy.refusal = None
    page.wait("$('#model').textContent == 'scripted' && $('#notice').hidden")


def test_a_key_is_asked_for_and_a_full_context_is_explained(tab, model):
    with Server(model, "--api-key", "secret", "--context", 128) as server:
        page = tab.open(server.url + "/")
        page.wait("$('dialog').open && document.activeElement.name == 'key'")
        page.set(key="wrong")
        page.wait("$('dialog').open && $('#key-reason').textContent.includes('wrong')")
        page.set(key="secret")
        page.wait("$('#model').textContent == 'scripted' && $('#notice').hidden")
        assert "secret" not in page.run("return JSON.stringify(localStorage)")
        page.say("drone")
        assert "the context is full" in page.read(".ending")[0]
        page.say("greet")
        assert "too long for the model" in page.notice
        page.click("#notice-action")
        page.say("")
        assert page.turns == ["greet", SCRIPTS["greet"]]


def test_a_model_with_no_chat_template_is_explained(tab, model, tmp_path):
    shutil.copytree(model, tmp_path / "bare")
    (tmp_path / "bare/tokenizer_config.json").write_text("{}")
    with Server(tmp_path / "bare") as server:
        page = tab.open(server.url + "/")
        page.say("greet")
        assert "chat template" in page.notice
        assert page.draft == "greet"


# Markdown

# The outline of an element, less what is only ours: the frames of code and tables, and paragraphs in list items.
OUTLINE = """const outline = (node) => {
    if (node.nodeType == Node.TEXT_NODE) return node.data.trim() ? [node.data.trim()] : [];
    if (node.matches('.bar')) return [];
    const inner = [...node.childNodes].flatMap(outline);
    const detail = node.getAttribute('href') ?? node.start ?? null;
    const side = node.matches('th, td') && (node.getAttribute('class') ?? node.getAttribute('align'));
    return node.matches('div, body, li > p') ? inner : [[node.tagName, detail, side, ...inner]];
};"""


def test_markdown_is_read_as_markdown_it_reads_it(tab, proxy):
    from markdown_it import MarkdownIt

    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(MARKDOWN)
    html = html.replace('style="text-align:', 'align="').replace("s>", "del>")
    page = tab.open("about:blank")
    theirs = page.run(OUTLINE + "document.body.innerHTML = arguments[0]; return outline(document.body)", html)
    page.open(proxy.url)
    page.say("markdown")
    assert page.run(OUTLINE + "return outline(document.querySelector('.answer'))") == theirs


def test_code_is_copied_exactly_and_a_phone_needs_no_more_width(page):
    page.say("markdown")
    with page.emulating("Emulation.setDeviceMetricsOverride", width=320, height=600, deviceScaleFactor=1, mobile=False):
        assert page.read("html, #scroller", "scrollWidth") == page.read("html, #scroller", "clientWidth")
    page.click(".answer > .code .copy-code")
    page.wait("$('#spoken').textContent == 'Copied'")
    page.find("#draft").send_keys("\ue009v")
    assert page.draft == CODE


def test_a_models_markup_stays_text(page, proxy):
    page.say("<b>hostile</b>")
    assert page.turns[0] == "<b>hostile</b>"
    for paragraph in SCRIPTS["hostile"].split("\n\n")[:5]:
        assert paragraph in page.turns[1]
    assert set(page.read(".answer *", "localName")) == {"p", "a", "div", "span", "button", "pre", "code"}
    assert page.read(".answer a", "href") == ["http://127.0.0.1/outside", "http://127.0.0.1/%22onclick=%22window.ran=1"]
    assert set(page.read(".answer a", "rel")) == {"noopener noreferrer"}
    assert page.run("return window.ran") is None
    fetched = page.run("return performance.getEntriesByType('resource').map(entry => entry.name)")
    assert fetched and all(url.startswith(proxy.url) for url in fetched)
    assert page.complaints() == []


def in_views(page, script, *arguments):
    """Runs a script in which view() gives a new element and the function that shows Markdown in it."""
    return page.run(
        """return import(new URL('page/markdown.js', location)).then(({MarkdownView}) => {
               const view = () => {
                   const element = document.createElement('div'), shown = new MarkdownView(element);
                   return [element, (text) => shown.show(text)];
               };"""
        + script
        + "})",
        *arguments,
    )


MARKS = ["*", "**", "*a ", " a*", "_", "~~", "`", "```", "[", "[a](", "](http://a)", "![", "http://a", "(", ")", "\\"]
MARKS += ["> ", "- ", "1. ", "# ", "|", "|a|\n|-|\n", "---", " ", "    ", "\t", "\n", "\n\n", "a", "<br>", "&lt;"]


def test_markdown_that_grows_ends_as_it_would_whole(page):
    chance = random.Random(5)
    texts = [MARKDOWN] + ["".join(chance.choices(MARKS + ["\n"] * 5, k=30)) for _ in range(80)]
    script = """return arguments[0].filter((text) => {
        const [[grown, grow], [whole, show]] = [view(), view()];
        for (let end = 0; end <= text.length; end++) grow(text.slice(0, end));
        show(text);
        return !grown.isEqualNode(whole);
    })"""
    assert in_views(page, script, texts) == []


def test_hostile_markdown_gives_a_shallow_tree_of_linear_size(page):
    texts = [mark * 2000 for mark in MARKS]
    texts += ["*a " * 2000 + "a* " * 2000, "[*a " * 2000 + "a*](http://a)" * 2000]
    texts += ["|a" * 1000 + "\n" + "|-" * 1000 + "\n|a" * 1000]
    script = """const depth = (node) => 1 + [...node.children].reduce((most, e) => Math.max(most, depth(e)), 0);
    return arguments[0].map((text) => {
        const [element, show] = view();
        show(text);
        return [depth(element), element.querySelectorAll('*').length];
    })"""
    for text, (depth, size) in zip(texts, in_views(page, script, texts), strict=True):
        assert depth < 50 and size <= len(text), text[:20]
