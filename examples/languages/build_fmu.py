"""Builds the tank as an FMU, for those who have none at hand. It needs a C compiler and FMPy.

python build_fmu.py tank.fmu        # FMI 3, or with a further argument of 2, FMI 2
replayflow train --config tank_fmu.toml --run tank --steps 100000
"""

import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

import fmpy

# Each is a value reference, a name, a causality, and the attributes of its type.
VARIABLES = [
    (0, "power", "input", {"start": "0", "min": "0", "max": "9000", "unit": "W"}),
    (1, "water.T", "output", {"start": "45", "unit": "degC"}),
    (2, "setpoint", "parameter", {"start": "50", "unit": "degC"}),
    (3, "heater", "output", {"start": "0", "unit": "W"}),
    (4, "flow", "output", {"start": "1", "unit": "l/min"}),
    (5, "litres", "parameter", {"start": "20", "min": "1"}),
    (6, "boils_at", "parameter", {"start": "1000"}),
    (7, "trips_at", "parameter", {"start": "1000"}),
    (10, "seed", "parameter", {"start": "0"}),
    (11, "enabled", "input", {"start": "true"}),
]


def describe(is_fmi3):
    """The FMU's `modelDescription.xml`."""
    version = {"fmiVersion": "3.0", "instantiationToken": "tank"}
    version = version if is_fmi3 else {"fmiVersion": "2.0", "guid": "tank"}
    root = Element("fmiModelDescription", version, modelName="Tank")
    SubElement(root, "CoSimulation", modelIdentifier="tank")
    SubElement(root, "DefaultExperiment", startTime="0", stopTime="2000", stepSize="20")
    variables = SubElement(root, "ModelVariables")
    for reference, name, causality, typed in VARIABLES:
        own = {"name": name, "valueReference": str(reference), "causality": causality}
        own |= {} if causality == "input" else {"initial": "exact"}
        own |= {"variability": "fixed"} if causality == "parameter" else {}
        kinds = {"seed": ("Integer", "Int32"), "enabled": ("Boolean", "Boolean")}
        kind = kinds.get(name, ("Real", "Float64"))[is_fmi3]
        if is_fmi3:
            SubElement(variables, kind, own | typed)
        else:
            SubElement(SubElement(variables, "ScalarVariable", own), kind, typed)
    if is_fmi3:
        array = SubElement(variables, "Float64", name="temperatures", valueReference="12")
        SubElement(array, "Dimension", start="2")
        SubElement(variables, "Float64", name="time", valueReference="13", causality="independent")
    SubElement(root, "ModelStructure")
    return tostring(root, xml_declaration=True, encoding="UTF-8")


def unsupported(header, source):
    """C for the functions that FMI requires and `source` lacks. Each answers with an error."""
    declared, text = re.findall(r"FullName\((fmi\d)(\w+)\)", header.read_text()), source.read_text()
    names = {a + b for a, b in declared if f"{a}{b}(" not in text and f"FMI({b})(" not in text}
    return "".join(f"int {name}(void) {{ return 3; }}\n" for name in sorted(names))


def build(path, version=3):
    """Compiles `tank_fmu.c`, and packs it with its description into `path`."""
    is_fmi3, headers = version == 3, Path(fmpy.__file__).with_name("c-code")
    platform = fmpy.platform_tuple if is_fmi3 else fmpy.platform
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(path, "w") as fmu:
        source = Path(__file__).with_name("tank_fmu.c")
        library = Path(folder, f"tank{fmpy.sharedLibraryExtension}")
        flags = ["-O2", "-shared", "-fPIC", f"-I{headers}", *["-DFMI3"] * is_fmi3]
        rest = Path(folder, "unsupported.c")
        rest.write_text(unsupported(headers / f"fmi{version}Functions.h", source))
        subprocess.run(["cc", *flags, source, rest, "-o", library, "-lm"], check=True)
        fmu.write(library, f"binaries/{platform}/{library.name}")
        fmu.writestr("modelDescription.xml", describe(is_fmi3))


if __name__ == "__main__":
    build(sys.argv[1], *map(int, sys.argv[2:]))
