"""Runs simd's own kernels, on each instruction set."""

import opmux

INSTRUCTION_SETS = ("baseline", "avx2", "avx512")


def runtime_up_to(instruction_set, folder):
    config = folder / "opmux.toml"
    config.write_text(f"[plugins.simd.options]\nmax_isa = '{instruction_set}'\n")
    return opmux.Runtime(config=config, backends=["simd", "portable"], threads=3)


def own_result(rt, op, *args, plugin="simd", **options):
    """Fails if the op's parts or another plugin would give the result."""
    before = rt.fallbacks()
    assert rt.explain(op, args[0].dtype)["chosen"] == plugin
    result = rt.call(op, *args, **options)
    assert rt.fallbacks() == before
    return result
