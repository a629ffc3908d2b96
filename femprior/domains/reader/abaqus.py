"""Work-arounds for meshio's reader of Abaqus files."""

import re
from collections.abc import Iterator

from femprior.errors import InputError

# meshio knows few names in each family of elements. A name ends in the number of
# nodes, and these tables give a known name with as many.
PLANAR = {3: "S3", 4: "S4", 6: "CPE6", 8: "S8R", 9: "S9R5"}
SOLID = {nodes: f"C3D{nodes}" for nodes in (4, 5, 6, 8, 10, 15, 18, 20, 27)}
FAMILIES = {
    rb"(?:CPS|CPEG?|CG?AX|DC2D|DCAX|AC2D|M3D|R3D|DS|S)(\d+)": PLANAR,
    rb"[AD]?C3D(\d+)": SOLID,
    # A cubic beam has two nodes, where meshio expects three.
    rb"B[23](3)": {3: "B31"},
}
# The keywords and options that place or make nodes and elements. meshio skips them.
UNREAD = (
    rb"(?i)\n(\*(?:system|ngen|nfill|ncopy|nmap|elgen|elcopy|import|imperfection"
    rb"|adjust|symmetric model generation)\b"
    rb"|\*(?:node|element|instance) *,(?:.*,)? *"
    rb"(?:system *= *[cs]|input *=|offset *=|library *=|instance *=))"
)
NAME = rb'("[^"\n]*"|[^,\s]+)'
SET_NAME = rb"(?i)\n\*el(?:set|ement) *,.*elset *=[^,\n]*"


def parts(content: bytes) -> Iterator[bytes]:
    """Each part as a file with one table of nodes, since meshio keeps only the last."""
    unread = re.search(UNREAD, content)
    if unread:
        raise InputError(
            f"The Abaqus file uses `{unread[1].decode(errors='replace')}`, which is "
            "not supported. Export it with every node and element written out in "
            "Cartesian coordinates, or as .msh or .vtu."
        )
    if not re.search(rb"\n\*(?i:element) *,", content):
        raise InputError(
            "The file has no cells: it lacks the *ELEMENT table of an Abaqus mesh. "
            "Export the mesh again, as .msh or .vtu."
        )
    # An instance is in its part's place if a keyword, and no offset, follows it.
    instance = rb"\n\*(?i:instance)\b.*?(?i:part) *= *" + NAME + rb".*\s+(\*?)"
    instances = re.findall(instance, content)
    used = {name.strip(b'"').upper() for name, _ in instances}
    moved = not all(keyword for _, keyword in instances)
    copied = len(used) < len(instances)
    if moved or copied:
        raise InputError(
            "The Abaqus file moves or copies parts, which is not supported. "
            "Export it flat, without parts and assemblies, or as .msh or .vtu."
        )
    nodes = rb"\n\*(?i:node) *(?:,[^\n]*|\r)?(?=\n)([^*]*)(?=\n|\Z)"
    for part in re.split(rb"(?=\n\*(?i:part|assembly|instance)\b)", content):
        name = re.match(rb"\n\*(?i:part)\b.*?= *" + NAME, part)
        if name and used and name[1].strip(b'"').upper() not in used:
            continue
        part, tables = re.subn(rb"\n\*(?i:element) *,[^\n]*", _element_header, part)
        if tables:
            part = re.sub(SET_NAME, _numbered_set, part)
            rows = b"".join(re.findall(nodes, part))
            yield b"*NODE" + rows + re.sub(nodes, b"", part)


def _element_header(match: re.Match[bytes]) -> bytes:
    """The header of a table of elements, with a known type and a set."""
    given = re.findall(rb"(\w+) *= *([^,\r]*[^,\s])", match[0])
    options = {key.upper(): value for key, value in given}
    kind = options[b"TYPE"].upper()
    for family, known in FAMILIES.items():
        member = re.match(family, kind)
        if member:
            kind = known.get(int(member[1]), kind.decode()).encode()
    return b"\n*ELEMENT, TYPE=%s, ELSET=%s" % (kind, options.get(b"ELSET", b""))


def _numbered_set(match: re.Match[bytes]) -> bytes:
    """A name of its own for each piece of a set, which meshio would overwrite."""
    return b"%s\0%d" % (match[0].rstrip(), match.start())
