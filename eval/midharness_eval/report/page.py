"""Filling the template. Its style and script are inlined, and are all that the page may run."""

import hashlib
from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from midharness.core import figures
from midharness_eval.report import answer, charts
from midharness_eval.report.findings import Findings
from midharness_eval.report.sampling import RECORDING
from midharness_eval.report.shown import TEXT_CHARS, ShownStates
from midharness_eval.report.tables import COLUMNS, Tables
from midharness_eval.report.terms import TERMS

FOLDER = Path(__file__).parent
# They become one module, and each uses what those before it define.
SCRIPTS = "text", "address", "state", "state-list", "changes"


def render(name: str, findings: Findings | None, tables: Tables, sample: ShownStates) -> str:
    """Without `findings`, the page of a recording alone."""
    style = (FOLDER / "page.css").read_text("utf-8")
    script = "\n".join((FOLDER / f"scripts/{each}.js").read_text("utf-8") for each in SCRIPTS)
    jinja = Environment(
        loader=FileSystemLoader(FOLDER),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.globals |= {"spell": figures, "charts": charts, "COLUMNS": COLUMNS, "TERMS": TERMS}
    return jinja.get_template("page.html.jinja").render(
        _about(findings) if findings else {},
        name=name,
        sections=_sections(findings, tables, sample),
        has_stages=findings is not None,
        tables=tables,
        sample=sample,
        RECORDING=RECORDING,
        TEXT_CHARS=TEXT_CHARS,
        style=style,
        script=script,
        policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'",
    )


def _about(findings: Findings) -> dict[str, object]:
    gains, judged = answer.gains(findings), findings.records.get("judge")
    return vars(findings) | {
        "gains": gains,
        "headline": answer.headline(gains),
        "gain_axis": answer.gain_axis,
        "judged_by": judged.settings if judged and findings.labels != "gold" else None,
        "corrections": findings.corrections(),
    }


def _sections(findings: Findings | None, tables: Tables, sample: ShownStates) -> list[str]:
    sections = ["recording"] if tables.get("recording") else []
    if findings:
        sections += ["answer", "corpus", "teacher", "training", "agreement"]
        sections += ["gold"] if findings.recipe.gold or findings.gold or tables["branching"] else []
        sections += ["tasks", "changes"] if findings.changes else ["tasks"]
    return [*sections, "states"] if findings or sample.total else sections


def _hash(source: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
