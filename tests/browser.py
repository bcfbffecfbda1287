"""Shows pages in headless Chromium, and tells what it made of them."""

import html
import json
import os
import re
import shutil

from servers import lacking
from support import run

_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    *["--no-sandbox"] * (os.geteuid() == 0),
]

# Each page is in a frame of a desk's width, and then of a phone's.
_PROBE = """
addEventListener("load", () => {
  const seen = {};
  for (const frame of document.querySelectorAll("iframe")) {
    const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
    all("details").forEach(each => each.open = true);
    const plots = all("figure svg").map(svg => ({
      title: svg.parentNode.ariaLabel,
      height: svg.getBoundingClientRect().height,
      words: [...svg.querySelectorAll("text")].map(text => text.textContent),
    }));
    const overflow = [1200, 400].map(width => {
      frame.width = width;
      return page.documentElement.scrollWidth - page.documentElement.clientWidth;
    });
    const links = all("*").flatMap(each => [...each.attributes])
      .filter(({name}) => /src|href|^on/.test(name)).map(({value}) => value);
    seen[frame.id] = {
      plots, overflow,
      text: page.body.innerText,
      cards: all("article").map(each => each.innerText),
      ran: Boolean(frame.contentWindow.hacked) || all("script, img").length > 0,
      outside: links.filter(value => !/^(#|data:)/.test(value)),
      fetched: frame.contentWindow.performance.getEntriesByType("resource").map(each => each.name),
    };
  }
  document.body.textContent = JSON.stringify(seen);
});
"""


def chromium(folder):
    """The start of a command."""
    program = shutil.which("chromium") or lacking("chromium")
    return [program, *_FLAGS, f"--user-data-dir={folder / 'profile'}"]


def look_at(pages, folder):
    """The pages' own policy is taken off, so that it cannot hide a lapse in the escaping."""
    frames = []
    for name, page in pages.items():
        bare, policies = re.subn('<meta http-equiv="Content-Security-Policy".*', "", page)
        assert policies == 1
        frames.append(f'<iframe id="{name}" width=1200 srcdoc="{html.escape(bare)}"></iframe>')
    path = folder / "probe.html"
    path.write_text(
        f"<!DOCTYPE html><meta charset=utf-8><script>{_PROBE}</script>{''.join(frames)}"
    )
    dump = run([*chromium(folder), "--dump-dom", path.as_uri()]).stdout
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dump, re.DOTALL)[1]))
