"""Builds the page as a tree, so that a name can only ever become text."""

from __future__ import annotations

from xml.etree.ElementTree import Element, tostring

Child = Element | str | None


def tag(name: str, /, *children: Child, **attributes: object) -> Element:
    """`tag("p.note", …)` has the class note. An underscore in an attribute's name stands for a hyphen."""
    name, *classes = name.split(".")
    element = Element(name, {key.replace("_", "-"): _value(value) for key, value in attributes.items()})
    if any(classes):
        element.set("class", " ".join(filter(None, classes)))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + child
        elif child:
            element.text = (element.text or "") + child
    return element


def as_html(element: Element) -> str:
    return tostring(element, encoding="unicode", method="html")


def _value(value: object) -> str:
    return f"{value:.1f}" if isinstance(value, float) else str(value)
