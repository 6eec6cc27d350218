"""A report as one HTML file, with no script and nothing to fetch."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from banditd.report import plots, wording
from banditd.report.content import HOW_TO_READ, Report, caption

TEMPLATES = Environment(
    loader=PackageLoader("banditd.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals.update(plots=plots, wording=wording, caption=caption, HOW_TO_READ=HOW_TO_READ)


def render_page(report: Report) -> str:
    return TEMPLATES.get_template("page.html").render(report=report)
