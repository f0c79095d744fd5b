"""A report's size and the time a browser takes to open it, or a picture of its top.

python -m benchmarks.report --open REPORT
python -m benchmarks.report --screenshot data/quickstart/report.html docs/report.png
"""

import argparse
import sys
import time
from pathlib import Path

from benchmarks.common import machine
from tests.support.reports import CHROMIUM, chromium


def open_page(path: Path) -> None:
    with chromium() as browser:
        for _ in range(3):
            page, started = browser.new_page(), time.perf_counter()
            page.goto(path.as_uri())
            page.wait_for_selector("#state h3")
            print(f"{'opening, until a state shows':<34}{time.perf_counter() - started:>7.1f} s")
            coverage = page.inner_text("#coverage")
            page.close()
    print(coverage)


def screenshot(report: Path, picture: Path) -> None:
    """The top of the page, down to the end of the answer."""
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1152, "height": 800}, device_scale_factor=1.25)
        page.goto(report.resolve().as_uri())
        box = page.locator("#answer").bounding_box()
        top = {"x": 0, "y": 0, "width": 1152, "height": box["y"] + box["height"]}
        page.screenshot(path=picture, full_page=True, clip=top)
    print(f"{picture}: {picture.stat().st_size / 1e3:.0f} KB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    job = parser.add_mutually_exclusive_group(required=True)
    job.add_argument("--open", type=Path, metavar="REPORT")
    job.add_argument("--screenshot", nargs=2, type=Path, metavar=("REPORT", "PICTURE"))
    options = parser.parse_args()
    if CHROMIUM is None:
        sys.exit("Chromium is not on PATH. On Debian, .ci/install-browser installs it.")
    if options.screenshot:
        screenshot(*options.screenshot)
    else:
        open_page(options.open.resolve())
        print(f"{options.open.stat().st_size / 1e6:.1f} MB. {machine()}")


if __name__ == "__main__":
    main()
