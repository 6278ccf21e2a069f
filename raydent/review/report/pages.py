"""HTML pages that are one file each, and work offline. Every value is escaped."""

import base64
from importlib.metadata import version
from typing import Any

import jinja2

BLUE, AMBER, RED, GREY = "#2b6f9e", "#d98a12", "#c8402f", "#9aa7b3"


def render(template: str, **values: Any) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("raydent.review.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["grouped"] = "{:,}".format
    return environment.get_template(template).render(version=version("raydent"), **values).encode()


def data_url(image: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"
