"""Filling the template. Its style and script are inlined, and are all that the page may run."""

import hashlib
from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from midharness.core import figures
from midharness_eval.report import answer, charts
from midharness_eval.report.findings import Findings
from midharness_eval.report.sampling import TEXT_CHARS, ShownStates
from midharness_eval.report.tables import COLUMNS, Tables

FOLDER = Path(__file__).parent


def render(findings: Findings, tables: Tables, sample: ShownStates) -> str:
    style, script = ((FOLDER / name).read_text("utf-8") for name in ("page.css", "page.js"))
    jinja = Environment(
        loader=FileSystemLoader(FOLDER),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    gains = answer.gains(findings)
    return jinja.get_template("page.html.jinja").render(
        **vars(findings),
        tables=tables,
        sample=sample,
        gains=gains,
        headline=answer.headline(gains),
        gain_axis=answer.gain_axis,
        charts=charts,
        spell=figures,
        COLUMNS=COLUMNS,
        TEXT_CHARS=TEXT_CHARS,
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'",
    )


def _hash(source: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
