"""Opens a page in Chromium."""

import html
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest


def evaluate_page(file, script):
    """What `script`, the body of a function, returns once the page has loaded."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        assert "CI" not in os.environ, "CI must install Chromium"
        pytest.skip("needs Chromium")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        page = Path(folder) / "page.html"
        probe = f"document.body.dataset.seen = JSON.stringify((() => {{ {script} }})());"
        page.write_text(
            Path(file).read_text()
            + f"<script>addEventListener('load', () => {{ {probe} }})</script>"
        )
        # The sandbox cannot start as root, and the page is our own.
        flags = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-background-networking",
            f"--user-data-dir={folder}",
        ]
        dom = subprocess.run(
            [browser, *flags, "--dump-dom", page.as_uri()],
            capture_output=True,
            text=True,
            timeout=300,
            check=True,
        ).stdout
    return json.loads(html.unescape(re.search(r'data-seen="([^"]*)"', dom)[1]))
