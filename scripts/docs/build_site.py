"""What `./dev docs` runs: builds the manual and the API reference as a site, with Sphinx."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

import header_pages
import manual_pages
import navigation
import python_pages

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
SITE = ROOT / "build" / "docs"
# What Sphinx reads. The pages lie there as in the checkout, so their relative links hold.
WORK = ROOT / "build" / "docs-work"


def write_sources() -> None:
    reference = header_pages.generate(ROOT, WORK) | python_pages.generate(ROOT)
    pages = manual_pages.gather(ROOT, reference.keys()) | reference
    pages["index"] += navigation.sidebar(pages.keys())
    for name, text in pages.items():
        file = WORK / "pages" / f"{name}.md"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
    manual_pages.copy_images(ROOT, WORK / "pages")


def main() -> int:
    argparse.ArgumentParser(prog="./dev docs", description=__doc__).parse_args()
    # From nothing each time: Sphinx does not check again the links of a page that is unchanged.
    for folder in SITE, WORK:
        shutil.rmtree(folder, ignore_errors=True)
    try:
        write_sources()
    except manual_pages.BrokenLinks as error:
        print(error, file=sys.stderr)
        return 1
    sphinx = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning", "--jobs=auto"]
    sphinx += [f"--conf-dir={HERE}", f"--doctree-dir={WORK / 'doctrees'}"]
    if subprocess.run([*sphinx, WORK / "pages", SITE], check=False).returncode != 0:
        return 1
    print(f"Open {SITE / 'index.html'}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
