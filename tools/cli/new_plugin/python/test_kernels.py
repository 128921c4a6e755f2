from pathlib import Path

from opmux.testing import conformance_test

test_op = conformance_test(Path(__file__).with_name("opmux_acme.py"))
