"""The report as one HTML page that needs no script and no other file."""

from base64 import b64encode
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from fastaug.reports import plots
from fastaug.reports.document import Document, Panel
from fastaug.reports.text import printable


def _image(panel: Panel) -> str:
    """Each panel is an image of its own, so that they stack on a narrow screen."""
    return "data:image/svg+xml;base64," + b64encode(plots.svg([panel]).encode()).decode()


def render(document: Document) -> str:
    environment = Environment(
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(document=document, image=_image, colour=plots.colour, dash=plots.dash) + "\n"
