"""Drawing a document as one HTML page that loads nothing and runs nothing."""

import jinja2

from proxy.report.document import Section, Table, runs_of


def page(document: Section) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["runs"] = runs_of
    environment.tests["section"] = lambda block: isinstance(block, Section)
    environment.tests["table"] = lambda block: isinstance(block, Table)
    return environment.get_template("page.html").render(document=document)
