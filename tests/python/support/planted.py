"""Reads the planted faults out of a test plugin's sources."""

import re

from strangers import ROOT


def planted_in(pattern):
    """Each fault's op and dtype, by its name. The pattern matches files in tests/plugins."""
    return {
        name: (op, dtype.lower())
        for source in (ROOT / "tests/plugins").glob(pattern)
        for name, op, dtype in re.findall(
            r'plant\(\s*"([^"]+)",\s*"([^"]+)",\s*(\w+)', source.read_text()
        )
    }
