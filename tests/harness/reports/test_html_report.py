"""The page as text. `tests/browser` opens it."""

import base64
import hashlib
import re

from kvproof.harness.cases.case import Breach
from kvproof.harness.reports.html_report import report_page
from kvproof.harness.reports.narration import ToldStep
from kvproof.harness.reports.view import BlockView, RequestView, View

TEXT = '"><img>{{ 7 * 7 }}\x1b\u202e'
SHOWN = "&#34;&gt;&lt;img&gt;{{ 7 * 7 }}\\x1b\\u202e"


def test_every_text_of_a_user_s_is_escaped_and_printable():
    block = BlockView(0, "held", [TEXT], [(0, TEXT, TEXT)])
    view = View(TEXT, [(0, TEXT)], {TEXT: [block]}, [RequestView(TEXT, 0, [(TEXT, 0)])])
    evidence = dict.fromkeys(("slot", "writer", "found", "position", "reader", "expected"), TEXT)
    breach = Breach(TEXT, TEXT, stack=(TEXT,), evidence=evidence)
    page = report_page(TEXT, TEXT, [(ToldStep(TEXT, [TEXT]), view)], breach)
    assert page.count(SHOWN) == page.count("7 * 7") == 23


def test_the_content_policy_allows_only_the_page_s_own_script():
    page = report_page("title", "subtitle", [(ToldStep("step", []), View())], None)
    (script,) = re.findall(r"<script>(.*?)</script>", page, re.S)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    assert f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'" in page


def test_a_wrong_read_is_marked_only_in_its_group_and_its_step():
    pools = {name: [BlockView(0, "held", ["A"], [(0, name, "")])] for name in ("full", "window")}
    requests = [RequestView("A", 0, [("full", 0)]), RequestView("A", 1, [("window", 0)])]
    view = View(pools=pools, requests=requests)
    evidence = {"slot": "0", "group": "1", "position": "0", "reader": "A"}
    evidence |= {"writer": "B", "found": "[1]", "expected": "[2]"}
    breach = Breach("right-kv", "A reads slot 0", evidence=evidence)
    steps = [(ToldStep(text, []), view) for text in ("first", "last")]
    page = report_page("title", "subtitle", steps, breach)
    assert re.findall(r'wrong">(?:<b>)?(\w+)', page) == ["window", "window"]
