"""Work-arounds for meshio's reader of Abaqus files."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import IO

import meshio

from femprior.domains.reader.limits import MAX_BYTES, require_within
from femprior.errors import InputError

# meshio knows few names in each family of elements. A name ends in the number of
# nodes, and these tables give a known name with as many.
PLANAR = {3: "S3", 4: "S4", 6: "CPE6", 8: "S8R", 9: "S9R5"}
SOLID = {nodes: f"C3D{nodes}" for nodes in (4, 5, 6, 8, 10, 15, 18, 20, 27)}
FAMILIES = {
    rb"(?:CPS|CPEG?|CG?AX|DC2D|DCAX|AC2D|M3D|R3D|DS|S)(\d+)": PLANAR,
    rb"[AD]?C3D(\d+)": SOLID,
}


def with_includes(content: bytes, path: Path) -> bytes:
    """Paste included files in, as Abaqus does. meshio reads each as a whole mesh."""

    def paste(match: re.Match[bytes]) -> bytes:
        included = path.parent / match[1].decode().strip().strip('"')
        if not included.is_file():
            raise FileNotFoundError(2, "", str(included))
        require_within(len(content) + included.stat().st_size, MAX_BYTES, "bytes")
        return b"\n" + included.read_bytes().strip()

    return re.sub(rb"\n\*(?i:include)[^\n=]*=([^\n]*)", paste, b"\n" + content)


def parts(content: bytes) -> Iterator[bytes]:
    """Each part as a file with one table of nodes, since meshio keeps only the last."""
    # An instance is in its part's place if a keyword, and no offset, follows it.
    instance = rb"\n\*(?i:instance)\b.*?(?i:part) *= *([^,\s]+).*\s+(\*?)"
    instances = re.findall(instance, content)
    used = {name for name, _ in instances}
    moved = not all(keyword for _, keyword in instances)
    copied = len(used) < len(instances)
    generator = rb"\n\*(?i:include|system|ngen|nfill|ncopy|nmap|elgen|elcopy)\b"
    if moved or copied or re.search(generator, content):
        raise InputError(
            "The Abaqus file moves, copies or generates parts, which is not supported. "
            "Export it flat, without parts and assemblies, or as .msh or .vtu."
        )
    nodes = rb"\n\*(?i:node) *(?:,[^\n]*|\r)?(?=\n)([^*]*)(?=\n|\Z)"
    for part in re.split(rb"(?=\n\*(?i:part|assembly|instance)\b)", content):
        name = re.match(rb"\n\*(?i:part)\b.*?= *([^,\s]+)", part)
        if name and used and name[1] not in used:
            continue
        header = partial(_element_header, count())
        part, tables = re.subn(rb"\n\*(?i:element) *,[^\n]*", header, part)
        if tables:
            rows = b"".join(re.findall(nodes, part))
            yield b"*NODE" + rows + re.sub(nodes, b"", part)


def _element_header(numbers: Iterator[int], match: re.Match[bytes]) -> bytes:
    """The header of a table of elements, with a known type and a set of its own.

    Unless each table has its own set, meshio gives the sets to the wrong tables.
    """
    given = re.findall(rb"(\w+) *= *([^,\r]*[^,\s])", match[0])
    options = {key.upper(): value for key, value in given}
    kind = options[b"TYPE"].upper()
    for family, known in FAMILIES.items():
        member = re.match(family, kind)
        if member:
            kind = known.get(int(member[1]), kind.decode()).encode()
    name = options.get(b"ELSET", b"_")
    return b"\n*ELEMENT, TYPE=%s, ELSET=%s\t%d" % (kind, name, next(numbers))


def read(file: IO[str]) -> meshio.Mesh:
    """One of the `parts`, with the sets of its tables joined again by name."""
    mesh = meshio.abaqus.read(file)
    for key in [key for key in mesh.cell_sets if "\t" in key]:
        name, table = key.split("\t")
        members = mesh.cell_sets.pop(key)
        if name != "_":
            joined = mesh.cell_sets.setdefault(name, [])
            joined += [None] * (len(members) - len(joined))
            joined[int(table)] = members[int(table)]
    return mesh
