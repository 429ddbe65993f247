"""Checks that the API of the last release is still there.

Usage: api.py check XML PROGRAM, where Doxygen has left XML. PROGRAM gets a source file that uses every released name.
       api.py record XML INCLUDE, in the tree of a new release, prints the next api.txt.
"""

import re
import sys
from pathlib import Path
from xml.etree import ElementTree

HERE = Path(__file__).resolve().parent
UMBRELLAS = {"embshard.hpp", "cuda.cuh"}
# With the compiled library, these bring in no more than they need.
LIGHT = {
    f"serving/{name}.hpp"
    for name in ("reader", "prefetch", "lease", "collection_reader", "feature_reader", "model_reader")
}


def text_of(node):
    words = re.sub(r"\b(embshard::|constexpr\b)", "", "".join(node.itertext()) if node is not None else "").split()
    return re.sub(r"\B | \B", "", " ".join(words))


def calls_of(function):
    """One for each number of arguments, so that a new parameter with a default changes nothing."""
    parameters = function.findall("param")
    types = [text_of(each.find("type")) + text_of(each.find("array")) for each in parameters]
    required = sum(each.find("defval") is None for each in parameters)
    marks = "".join(f" {mark}" for mark in ("const", "static", "noexcept") if function.get(mark) == "yes")
    for count in range(required, len(types) + 1):
        yield f"({', '.join(types[:count])}){marks} -> {text_of(function.find('type'))}".removesuffix(" -> ")


def members_of(scope):
    """Fields and enumerators have their positions, which braced lists and stored numbers rely on."""
    fields = 0
    for member in scope.iter("memberdef"):
        kind, name = member.get("kind"), member.findtext("name")
        if member.get("prot") != "public" or kind == "friend" or "=delete" in member.findtext("argsstring", ""):
            continue
        if kind == "function":
            yield from (name + call for call in calls_of(member))
        elif kind == "enum":
            values = enumerate(member.findall("enumvalue"))
            yield from (f"{name}::{value.findtext('name')} #{number}" for number, value in values)
        elif kind == "variable" and member.get("static") == "no" and scope.get("kind") != "namespace":
            yield f"{name} #{fields} {text_of(member.find('type'))}"
            fields += 1
        else:
            yield name


def read_reference(folder):
    """Every public declaration, and the header of each name in the namespace."""
    declarations, homes = set(), {}
    files = [file for kind in ("class", "struct", "concept") for file in folder.glob(f"{kind}embshard*")]
    for file in [*sorted(files), folder / "namespaceembshard.xml"]:
        scope = ElementTree.parse(file).getroot().find("compounddef")
        path = text_of(scope.find("compoundname"))
        if scope.get("prot") == "private" or re.search("detail|::(shard|session)$", path):
            continue
        declarations |= {f"{path}::{each}" for each in members_of(scope) if "detail::" not in each}
        named = list(scope.iter("memberdef")) if path == "embshard" else [scope] if "::" not in path else []
        for node in named:
            header = node.find("location").get("file").removeprefix("embshard/")
            homes.setdefault(header, set()).add((node.findtext("name") or path).split("<")[0])
    return declarations, homes


def reached_from(header, includes_of):
    reached, waiting = set(), [header]
    while waiting:
        if (next_one := waiting.pop()) not in reached:
            reached.add(next_one)
            waiting += includes_of(next_one)
    return reached


def includes_in(folder, skipped=()):
    def includes_of(header):
        found = re.findall(r'#include "embshard/([^"]+)"', (folder / "embshard" / header).read_text())
        return [each for each in found if not each.endswith(skipped)]

    return includes_of


def record(xml, include):
    declarations, homes = read_reference(xml)
    public = homes.keys() | UMBRELLAS
    reached = {header: (reached_from(header, includes_in(include)) & public) - {header} for header in public}
    for header in sorted(public):
        nearest = reached[header].difference(*(reached[each] for each in reached[header]))
        print("header", header, "has", *sorted(homes.get(header, [])), "and", *sorted(nearest))
    print(*sorted(declarations), sep="\n")


def faults_in(xml, program):
    lines = (HERE / "api.txt").read_text().splitlines()
    parsed = [re.fullmatch(r"header (\S+) has(.*?) and\b(.*)", line) for line in lines if line.startswith("header ")]
    names, includes = ({found[1]: found[group].split() for found in parsed} for group in (2, 3))
    declarations, homes = read_reference(xml)
    yield from (f"{line} is gone" for line in lines if not line.startswith("header ") and line not in declarations)

    include = HERE.parents[1] / "include"
    for header in names:
        if not (include / "embshard" / header).exists():
            yield f"{header} is gone"
            continue
        # Programs rely on all that a header brings in.
        promised = {name for each in reached_from(header, includes.get) for name in names[each]}
        reached = reached_from(header, includes_in(include, () if header in LIGHT else ".ipp"))
        if lost := promised.difference(*(homes.get(each, ()) for each in reached)):
            yield f"{header} no longer gives {', '.join(sorted(lost))}"

    source = [f"#include <embshard/{header}>" for header in names if "openmp" not in header]
    source += ["namespace released {"]
    source += [f"using embshard::{name};" for header in names if "openmp" not in header for name in names[header]]
    program.write_text("\n".join([*source, "}", ""]))


if sys.argv[1] == "record":
    record(Path(sys.argv[2]), Path(sys.argv[3]))
else:
    sys.exit("\n".join(faults_in(Path(sys.argv[2]), Path(sys.argv[3]))) or 0)
