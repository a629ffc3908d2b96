"""Work-arounds for meshio's reader of Nastran bulk data.

A card has fields that commas part, or else fields of 8 columns, or of 16 if its name
ends in *. meshio passes over every card that it does not know.
"""

import re
from collections.abc import Iterator

from femprior.errors import InputError

# The names of elements start with C. meshio reads these rightly.
ELEMENTS = (
    r"CBAR|CBEAM|CROD|CTRIA[36R]|CTRIAX6|CQUAD[489R]|CSHEAR|CTETRA|CPYRAM?|CPENTA|CHEXA"
)
# Coordinate systems, loads, masses and connectors cover no region.
NO_REGION = r"C(?:ORD|LOAD|ONM|ONV|MASS|ELAS|DAMP|VISC|BUSH|GAP|WELD|FAST)\w*\*?"
# Further elements, cards that repeat or generate others, and parts with nodes of their
# own or in another place.
GEOMETRY = r"C.*|=.*|EGRID.*|GRID[BFGU ].*|BEGIN.*|(?:SE|RE)LOC.*|SEMPLN.*|INSTNCE.*"
# What comes before a node's coordinate system CP, and that field, in the three layouts.
SYSTEM_FIELDS = (
    r"(\n *(?:GRID|GRDSET)\*? *,[^,\n]*,)([^,\n]*)",
    r"(\n(?= *(?:GRID|GRDSET) )[^,\n]{16})([^,\n]{1,8})",
    r"(\n(?= *(?:GRID|GRDSET)\*)[^,\n]{24})([^,\n]{1,16})",
)
# Angles, offsets and thicknesses follow the nodes of a shell, and meshio would take
# them for nodes. These are the start of each card's last line of nodes, and how many
# fields to keep of that line.
SHELLS = {
    r"(?= *CTRIA[3R]\b)": 6,
    r"(?= *CQUAD[4R]\b)": 7,
    r"(?= *CTRIAX?6\b)": 9,
    r" *CQUAD8\b.*\n(?=\+)": 3,
}


def plain(content: bytes) -> Iterator[bytes]:
    """The bulk data in the form that meshio reads, unless it would misread them."""
    text = "\n" + content.decode("latin-1").upper().expandtabs(8)
    text = re.sub(r"\n(?:#|//).*|\$.*|\r", "", text)
    text = re.split(r"\n *BEGIN +BULK.*", text, maxsplit=1)[-1]
    text, end, _ = text.partition("\nENDDATA")
    text = re.sub(r"\n *(?=\n)", "", text)
    # Continuation lines get their mark, and fixed fields end at column 72.
    text = re.sub(r"\n *,", "\n+,", text).replace("\n" + " " * 8, "\n+" + " " * 7)
    text = re.sub(r"(\n[^,\n]{72}).+", r"\1", text)
    # meshio knows some of these, and fails on their fields. It skips an unknown name.
    text = re.sub(rf"(\n *)(?={NO_REGION})C", r"\1_", text)
    _refuse_unread_cards(text)
    for pattern in SYSTEM_FIELDS:
        text = re.sub(pattern, _in_basic_system, text)
    text = re.sub(r"\n *GRID[ ,].*", _with_all_coordinates, text)
    text = re.sub(r"(?<=[\d.])D(?=[-+\d])", "E", text)
    for start, count in SHELLS.items():
        fields = rf"[^,\n]{{{8 * count}}}(?!.*,)|[^,\n]*(?:,[^,\n]*){{{count - 1}}}"
        text = re.sub(rf"(\n{start}(?:{fields})).*(?:\n\+.*)*", r"\1", text)
    yield f"BEGIN BULK{text}{end}\n".encode("latin-1")


def _refuse_unread_cards(text: str) -> None:
    if re.search(r"\n *GRID\* *,", text):
        raise InputError(
            "Nastran's GRID* cards with commas are not supported. Export the mesh in "
            "the small-field format, or as .msh or .vtu."
        )
    names = {name.strip() for name in re.findall(r"\n([^,\n]{1,8})", text)}
    for name in sorted(names):
        if re.fullmatch(GEOMETRY, name) and not re.fullmatch(ELEMENTS, name):
            raise InputError(
                f"The Nastran card {name!r} is not supported. Export one part with "
                "plain elements in the small-field format, or as .msh or .vtu."
            )


def _with_all_coordinates(match: re.Match[str]) -> str:
    """A GRID card with commas, and with zeros for the coordinates that are blank."""
    card = match[0][1:]
    fields = card.split(",") if "," in card else re.findall(".{1,8}", card)
    x, y, z = (field.strip() or "0" for field in [*fields, "", "", "", ""][3:6])
    return f"\nGRID,{fields[1]},,{x},{y},{z}"


def _in_basic_system(match: re.Match[str]) -> str:
    """The card with a blank CP, since meshio fails if only some cards have one."""
    if match[2].strip(" 0"):
        raise InputError(
            f"The Nastran file gives GRID points in the coordinate system "
            f"{match[2].strip()} (field CP), which is not supported. "
            "Export them in the basic system, or as .msh or .vtu."
        )
    return match[1] + " " * len(match[2])
