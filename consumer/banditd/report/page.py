"""The templates, which the live page shares, and a report as one file with nothing to fetch."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from banditd.report import answers, headline, listing, plots, wording
from banditd.report.cautions import cautions
from banditd.report.content import Report, caption
from banditd.report.terms import TERMS

# Only our own phrases, since a name may have backticks too.
_CODE = re.compile(r'`(banditd \w+|policy = "top-two"|cap|remember|memory_mb|maxmemory)`')


def _with_code(sentence: str) -> Markup:
    parts = enumerate(_CODE.split(sentence))
    return Markup().join(Markup("<code>{}</code>").format(p) if i % 2 else p for i, p in parts)


TEMPLATES = Environment(
    loader=PackageLoader("banditd.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.filters.update(with_code=_with_code, thousands="{:,}".format, quantity=wording.quantity)
TEMPLATES.globals.update(
    answers=answers,
    headline=headline,
    listing=listing,
    plots=plots,
    wording=wording,
    caption=caption,
    cautions=cautions,
    TERMS=TERMS,
)


def render_page(report: Report) -> str:
    return TEMPLATES.get_template("file.html").render(report=report, query=None)
