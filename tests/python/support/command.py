"""Runs the opmux command, and other processes."""

import json
import os
import subprocess
import sys
import textwrap


def opmux(*words, status=0, **environment):
    done = subprocess.run(
        ["opmux", *map(str, words)],
        capture_output=True,
        text=True,
        errors="replace",
        env=os.environ | environment,
    )
    assert done.returncode == status, done.stdout[:3000] + done.stderr[-3000:]
    return done


def report(*words, **options):
    return json.loads(opmux(*words, "--json", **options).stdout)


def python(code, *arguments, flags=(), **environment):
    """Runs `code` in a new interpreter, which must succeed. A hang ends it, and fails the test."""
    done = subprocess.run(
        [sys.executable, *flags, "-c", textwrap.dedent(code), *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | environment,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def bash(script, status=0):
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout[-3000:] + done.stderr[-3000:]
    return done
