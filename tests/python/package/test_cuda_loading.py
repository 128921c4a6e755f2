"""How the cuda plugin finds the driver, the GPUs and NVIDIA's libraries, with stand-in files."""

import json
import os
import shutil
import subprocess
import sys

import pytest

DRIVER = """
#include <stdlib.h>
int cuDriverGetVersion(int* version) { *version = atoi(getenv("DRIVER")); return 0; }
/* CUDA's runtime asks for every function through these, so they show that it was started. */
int cuInit(void) { abort(); }
int cuGetProcAddress(void) { abort(); }
int cuGetProcAddress_v2(void) { abort(); }
"""
# GPUS has three characters for each: its compute capability, and a space.
NVML = """
#include <stdlib.h>
#include <string.h>
int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned* count) { *count = (strlen(getenv("GPUS")) + 1) / 3; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, char** gpu) {
  *gpu = getenv("GPUS") + 3 * index;
  return 0;
}
int nvmlDeviceGetCudaComputeCapability(char* gpu, int* major, int* minor) {
  *major = gpu[0] - '0';
  *minor = gpu[1] - '0';
  return 0;
}
"""
CUDNN_PARTS = ["graph", "ops", "heuristic", "engines_precompiled", "engines_runtime_compiled"]


def compile_library(file, source="int nothing;"):
    file.parent.mkdir(parents=True, exist_ok=True)
    flags = ["-shared", "-fPIC", f"-Wl,-soname,{file.name}", "-xc", "-", "-o", file]
    subprocess.run(["cc", *flags], input=source, text=True, check=True)


@pytest.fixture(scope="module")
def on_machine(tmp_path_factory, test_plugins):
    if not (test_plugins.parent / "lib/opmux/plugins/libopmux_cuda.so").exists():
        pytest.skip("needs the cuda plugin")
    folder = tmp_path_factory.mktemp("driver")
    compile_library(folder / "libcuda.so.1", DRIVER)
    compile_library(folder / "libnvidia-ml.so.1", NVML)

    def run(*words, **variables):
        inherited = {key: x for key, x in os.environ.items() if key != "CUDA_VISIBLE_DEVICES"}
        machine = {"LD_LIBRARY_PATH": str(folder), "DRIVER": "99000", "GPUS": "90"} | variables
        command = [test_plugins.parent / "bin/opmux", *words, "--json"]
        ended = subprocess.run(command, env=inherited | machine, capture_output=True, text=True)
        return json.loads(ended.stdout)

    return run


@pytest.mark.parametrize(
    ("machine", "reason"),
    [
        ({}, None),
        ({"GPUS": "75 86"}, None),
        ({"CUDA_VISIBLE_DEVICES": "GPU-8932f937"}, None),
        ({"GPUS": "75"}, "compute capability 7.5, but the plugin was built for 8.0"),
        ({"GPUS": ""}, "there is no GPU"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "CUDA_VISIBLE_DEVICES names no GPU"),
        ({"CUDA_VISIBLE_DEVICES": "-1,0"}, "CUDA_VISIBLE_DEVICES names no GPU"),
        ({"DRIVER": "11080"}, "driver is for CUDA 11"),
    ],
)
def test_the_gpus_are_judged_without_starting_the_driver(on_machine, machine, reason):
    (cuda,) = (p for p in on_machine("plugins", **machine)["plugins"] if p["name"] == "cuda")
    assert cuda["status"] == ("unavailable" if reason else "loaded")
    assert (reason or "") in cuda["reason"]
    assert not cuda["skipped"]


def test_only_the_visible_gpus_count(on_machine):
    machine = {"GPUS": "90 90 90", "CUDA_VISIBLE_DEVICES": "2, 0,7,1"}
    explain = ["explain", "opmux::fused_convolution", "--device"]
    assert on_machine(*explain, "cuda:1", **machine)["chosen"] == "cuda"
    assert "cuda:2" in on_machine(*explain, "cuda:2", **machine)["error"]


def search_in_wheel(site, test_plugins, cuda_version):
    """What a plugin in `site` finds missing, and the files that it loads."""
    plugin = site / "opmux/lib/opmux/plugins/cuda/libopmux_cuda_kernels.so"
    plugin.parent.mkdir(parents=True)
    shutil.copy(test_plugins.parent / "test-libraries/library_search.so", plugin)
    (site / "opmux/__init__.py").touch()
    source = f"unsigned long cudnnGetCudartVersion(void) {{ return {cuda_version}; }}"
    compile_library(site / "nvidia/cudnn/lib/libcudnn.so.9", source)
    for part in CUDNN_PARTS:
        compile_library(site / f"nvidia/cudnn/lib/libcudnn_{part}.so.9")
    script = f"""
import ctypes
load = ctypes.CDLL({str(plugin)!r}).load_cudnn
load.restype = ctypes.c_char_p
print(load().decode())
print(open("/proc/self/maps").read())
"""
    problem, *maps = subprocess.check_output([sys.executable, "-c", script], text=True).split("\n")
    names = ("/libcudnn", "/libcublas", "/libnvrtc")
    return problem, {line.split()[-1] for line in maps if any(name in line for name in names)}


@pytest.mark.parametrize(
    ("major", "blas", "nvrtc"), [(13, "cu13", "cu13"), (12, "cublas", "cuda_nvrtc")]
)
def test_a_wheel_finds_the_libraries_in_their_pip_packages(
    tmp_path, test_plugins, major, blas, nvrtc
):
    compile_library(tmp_path / f"nvidia/{blas}/lib/libcublasLt.so.{major}")
    compile_library(tmp_path / f"nvidia/{nvrtc}/lib/libnvrtc.so.{major}")
    problem, loaded = search_in_wheel(tmp_path, test_plugins, 1000 * major + 10)
    assert problem == ""
    assert loaded == {str(file) for file in (tmp_path / "nvidia").rglob("lib*.so.*")}


def test_a_library_that_cudnn_would_abort_for_is_named(tmp_path, test_plugins):
    damaged = tmp_path / "nvidia/cublas/lib/libcublasLt.so.99"
    damaged.parent.mkdir(parents=True)
    damaged.write_text("not a library")
    problem, _ = search_in_wheel(tmp_path, test_plugins, 99000)
    assert problem.startswith(f"libcublasLt.so.99 cannot be loaded ({damaged}: ")
