"""Drawing a document as one HTML page that loads nothing and runs nothing."""

import functools

import jinja2

from proxy.report import plot
from proxy.report.document import Section, runs_of


def page(document: Section, refresh_seconds: int | None = None) -> str:
    return _template().render(document=document, refresh_seconds=refresh_seconds)


@functools.cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"runs": runs_of, "kind": lambda block: type(block).__name__}
    return environment.get_template("page.html", globals={"plot": plot})
