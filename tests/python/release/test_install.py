"""An installed tree that was moved, used with the system's compilers."""

import os
import re
import subprocess
import sys

import pytest
from command import opmux, report
from strangers import MODEL, ROOT, SYSTEM_PATH, assert_stands_alone, shell

pytestmark = pytest.mark.usefixtures("in_temporary_folder")


def test_the_tree_needs_nothing_of_the_checkout(installed):
    assert_stands_alone(installed)
    assert "Apache" in (installed / "share/opmux/licences/onednn/LICENSE").read_text()


def test_bundled_libraries_have_private_names(installed):
    libraries = installed / "lib/opmux/libraries"
    public = [file.name for file in libraries.iterdir() if not file.name.startswith("libopmux_")]
    assert public == ["libgomp.so.1"]
    symbols = shell("nm -D --defined-only libopmux_*.so | grep ' [B-Z] '", libraries).splitlines()
    assert len(symbols) > 1000
    assert [symbol for symbol in symbols if " opmux." not in symbol] == []


def test_the_systems_compiler_links_a_new_plugins_test_against_the_build_tree(installed, tmp_path):
    prefix = report("new-plugin", "acme")["prefix"]
    script = (
        'cmake -S acme -B b -DCMAKE_PREFIX_PATH="$PREFIX" && cmake --build b && ctest --test-dir b'
    )
    assert "0 tests failed out of 2" in shell(script, tmp_path, PREFIX=prefix)


def test_the_guide_to_subgraphs(installed, tmp_path):
    (tmp_path / "opmux").symlink_to(installed)
    page = (ROOT / "docs/subgraphs.md").read_text()
    script = re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1]
    said = shell(script.replace("--quick", "--max-elements 0"), tmp_path)
    # Only the pool, the mean and the softmax are left out. inspect and the profile both say so.
    assert re.findall(r"^subgraph_\d +npu +(\d+)", said, re.MULTILINE) == ["2", "7", "3"] * 2
    source = tmp_path / "npu/plugin.cpp"
    source.write_text(source.read_text().replace(re.search(r"Delete\s+`(.*?)`", page)[1], ""))
    script = """
        cmake --build npu/build -t npu_plugin
        ! opmux/bin/opmux conform --load npu/build/libnpu.so --plugin npu --quick
    """
    assert re.findall(r"FAILED npu (\S+)", shell(script, tmp_path))[-1] == "subgraphs"


def test_only_public_symbols_are_exported(installed):
    def exported(file):
        return shell(f"nm -DC --defined-only -j {file}", installed).splitlines()

    headers = "".join(file.read_text() for file in (installed / "include/opmux").rglob("*.h*"))
    for symbol in exported("lib/libopmux.so"):
        name = re.match(r"(?:[a-z ]+ for )?(opmux(?:_\w+|(?:::~?\w+)+))", symbol)
        assert name, symbol
        assert all(word in headers for word in name[1].split("::")), symbol
    assert set(re.findall(r"OPMUX_EXPORT .*?(opmux_\w+)\(", headers)) == {
        "opmux_plugin_entry",
        *(symbol for symbol in exported("lib/libopmux.so") if symbol.startswith("opmux_")),
    }
    for plugin in (installed / "lib/opmux/plugins").rglob("*.so"):
        assert exported(plugin) == ["opmux_plugin_entry"]


def test_the_example_hosts_through_cmake_and_pkg_config(installed, tmp_path):
    script = """
        cmake -S $EXAMPLES/host -B . -DCMAKE_PREFIX_PATH=$PREFIX >/dev/null && make >/dev/null
        cc -std=c99 -Wall -Werror $EXAMPLES/host/host.c $(pkg-config --cflags --libs opmux)
        for host in host_in_c host_in_cpp a.out; do ./$host $EXAMPLES/shapes/shapes.pt2; done"""
    places = {"EXAMPLES": installed / "share/opmux/examples", "PREFIX": installed}
    # A plugin that the system's older libstdc++ cannot serve would add a warning.
    said = shell(script, tmp_path, PKG_CONFIG_PATH=installed / "lib/pkgconfig", **places)
    assert said == "square\n" * 3


def test_the_plugin_in_c(installed, tmp_path):
    script = """
        cc -std=c99 -pedantic -Wall -Wextra -Werror -shared -fPIC -I $PREFIX/include \
            $PREFIX/share/opmux/examples/plugin_in_c/plugin.c -o libplain.so
        $PREFIX/bin/opmux conform --load libplain.so --plugin plain"""
    assert re.search(r"^plain +cpu +[1-9]\d* +0 ", shell(script, tmp_path, PREFIX=installed), re.M)


def test_the_archive(test_plugins, tmp_path):
    subprocess.run(["cpack", "--config", test_plugins.parent / "CPackConfig.cmake"], check=True)
    script = "tar xf opmux-*.tar.gz; rm -r _CPack*; opmux-*/bin/opmux bench --op mm --shape 8,8,8"
    assert re.search("simd +onednn +portable", shell(script, tmp_path))
    assert_stands_alone(next(tmp_path.glob("opmux-*/")))


def test_a_tree_without_onednn(tmp_path):
    leaving_out = os.environ | {"OPMUX_ONEDNN": "OFF", "OPMUX_CUDA": "OFF"}
    subprocess.run([ROOT / "dev", "install", tmp_path / "small"], env=leaving_out, check=True)
    assert [file for file in tmp_path.rglob("*") if "dnn" in file.name] == []
    pictures = MODEL.with_name("pictures.npy")
    said = shell('small/bin/opmux compare "$MODEL" "$X"', tmp_path, MODEL=MODEL, X=pictures)
    assert said.endswith("No divergence.\n")
    assert not re.search(r"float32 +portable", said)


def test_the_vendors_guide(installed, tmp_path):
    guide = (ROOT / "docs/vendor-guide.md").read_text()
    (tmp_path / "opmux").symlink_to(installed)
    (tmp_path / "acme-export.py").write_text(re.search(r"```python\n(.*?)```", guide, re.S)[1])
    (tmp_path / "bin").mkdir()
    python = tmp_path / "bin/python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH="$SEARCH" exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    # The first block installs opmux, and the last needs the wheel: see test_wheel.py.
    script = "".join(re.findall(r"```sh\n(.*?)```", guide, re.S)[1:-1])
    script = script.replace("python export.py", "python ~/acme-export.py")
    said = shell(script, tmp_path, PATH=f"{SYSTEM_PATH}:{python.parent}", SEARCH=":".join(sys.path))
    assert "0 tests failed out of 2" in said
    assert re.search(r"aten::relu +(float32 +)?acme", said)
    assert re.search(r"acme::rms_norm +(float32 +)?acme", said)


def test_a_new_plugin_builds_against_the_build_tree_under_any_name():
    made = report("new-plugin", "far away/My-acme_2/")
    folder = made["folder"]
    for command in (["-S", folder, f"-DCMAKE_PREFIX_PATH={made['prefix']}"], []):
        build = ["-GNinja", "-B", "b"] if command else ["--build", "b", "-t", "My-acme_2_plugin"]
        subprocess.run(["cmake", *command, *build], check=True)
    assert report("run", MODEL, MODEL.with_name("pictures.npy"), "--load", "b/libMy-acme_2.so")
    assert report("plugins", "--load", "b/libMy-acme_2.so")["plugins"][0]["name"] == "My-acme_2"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a b", "cannot name"),
        ("..", "cannot name"),
        ("SIMD", "is taken"),
        ("full", "exists already"),
    ],
)
def test_new_plugin_refuses_and_changes_nothing(name, cause, tmp_path):
    (tmp_path / "full").mkdir()
    (tmp_path / "full/plugin.cpp").write_text("mine")
    assert cause in opmux("new-plugin", name, status=2).stderr
    assert [file.read_text() for file in tmp_path.rglob("*.*")] == ["mine"]


def test_every_help_has_an_example():
    commands = re.findall(r"^  ([a-z][a-z-]+) {2,}", opmux("--help").stdout, re.M)
    assert "new-plugin" in commands
    for command in commands:
        assert re.search(rf"Example:\s+opmux {command} ", opmux(command, "--help").stdout)
