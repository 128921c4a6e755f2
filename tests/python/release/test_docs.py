"""The manual's examples run, and its generated parts are current."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import differences
from command import report

ROOT = Path(__file__).resolve().parents[3]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def first_example(page, language):
    return examples(page, language)[0]


def output_of(*command, **options):
    return subprocess.check_output([str(word) for word in command], text=True, **options)


def test_the_op_table_is_current():
    assert (
        output_of(sys.executable, ROOT / "scripts/op_table.py")
        == (ROOT / "docs/ops.md").read_text()
    )


def test_the_views_of_arguments_are_current():
    headers = runpy.run_path(str(ROOT / "scripts/schema_header.py"))["headers"]()
    assert len(headers) == 3
    for path, text in headers.items():
        assert path.read_text() == text


def test_every_kernel_has_a_contract_that_the_command_prints():
    ops = report("ops")["ops"]
    assert [
        op["name"] for op in ops if op["kind"] == "kernel" and not op["contract"]["given"]
    ] == []
    said = " ".join(output_of("opmux", "ops", "--op", "aten::gather").split())
    (gather,) = [op for op in ops if op["name"] == "aten::gather"]
    for part in gather["schema"], gather["contract"]["given"], gather["contract"]["must_check"]:
        assert part
        assert part in said


def test_every_deliberate_difference_is_listed():
    page = (ROOT / "docs/differences.md").read_text()
    assert [
        known.name for known in differences.DIFFERENCES if f"| {known.name} |" not in page
    ] == []


def test_the_python_example():
    exec(first_example("python.md", "python"), {})


def test_the_examples_of_models(in_temporary_folder):
    names = {}
    for code in examples("models.md", "python"):
        exec(code, names)
    assert names["masked"].input_names == ("x", "batch_Mask")


def test_the_config_examples(tmp_path):
    (tmp_path / "vendor/lib").mkdir(parents=True)
    first, *_, all_keys = examples("config.md", "toml")
    for config in all_keys, first:
        (tmp_path / "opmux.toml").write_text(config)
        said = output_of("sh", "-ec", first_example("config.md", "sh"), cwd=tmp_path)
        assert re.findall(r"-> (\w+)", said) == ["simd", "onednn"]


def test_the_plugin_example(tmp_path):
    (tmp_path / "acme.cpp").write_text(first_example("plugins.md", "cpp"))
    (tmp_path / "sdk").symlink_to(ROOT / "sdk")
    commands = first_example("plugins.md", "sh").replace("./dev run ", "")
    assert re.search(
        r"^acme +cpu +[1-9]\d* +0 ", output_of("sh", "-ec", commands, cwd=tmp_path), re.MULTILINE
    )


def test_the_backend_guides_kernel_in_python(tmp_path):
    (tmp_path / "kernels.py").write_text(examples("vendor-guide.md", "python")[-1])
    flags = ["--load", "kernels.py", "--plugin", "mine", "--op", "aten::relu", "--quick"]
    said = output_of(sys.executable, "-m", "opmux", "conform", *flags, cwd=tmp_path)
    assert re.search(r"^mine +cpu +[1-9]\d* +0 ", said, re.MULTILINE)


def test_the_embedding_example_against_an_installed_tree(tmp_path, test_plugins):
    output_of("cmake", "--install", test_plugins.parent, "--prefix", tmp_path)
    (tmp_path / "main.cpp").write_text(first_example("embedding.md", "cpp"))
    flags = [
        "-std=c++20",
        "-Iinclude",
        "-Llib",
        "-lopmux",
        f"-Wl,-rpath,{tmp_path}/lib,--allow-shlib-undefined",
    ]
    output_of("g++", "main.cpp", *flags, cwd=tmp_path)
    assert output_of(tmp_path / "a.out") == "float32[2] [17.0, 37.0]\n"
    (tmp_path / "main.c").write_text(first_example("embedding.md", "c"))
    output_of("gcc", "main.c", *flags[1:], cwd=tmp_path)
    assert output_of(tmp_path / "a.out") == "1 0\n"
    assert f"{tmp_path.resolve()}/lib/opmux/plugins" in output_of(tmp_path / "bin/opmux", "plugins")
