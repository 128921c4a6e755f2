"""The first inputs of each fuzz target."""

import io
import json
import random
import re
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

ROOT = Path(__file__).resolve().parents[2]
FROZEN = ROOT / "tests/frozen/v1"


def saved(save, *args, **kwargs):
    file = io.BytesIO()
    save(file, *args, **kwargs)
    return file.getvalue()


def npy():
    matrix = np.arange(6).reshape(2, 3)
    for dtype in ("?", "u1", ">i4", "<f2", ">f8", "c8"):
        yield saved(np.save, matrix.astype(dtype))
    yield saved(np.save, matrix.T)
    yield saved(np.save, np.float32(1))
    yield saved(np.savez, a=matrix, b=matrix[:0])
    yield saved(np.savez_compressed, a=matrix)


def safetensors():
    header = json.dumps(
        {
            "__metadata__": {"format": "pt"},
            "a": {"dtype": "F32", "shape": [2, 4], "data_offsets": [0, 32]},
            "b": {"dtype": "BF16", "shape": [12], "data_offsets": [32, 56]},
            "c": {"dtype": "BOOL", "shape": [8, 1], "data_offsets": [56, 64]},
            "d": {"dtype": "I64", "shape": [0], "data_offsets": [64, 64]},
        }
    ).encode()
    return [header, len(header).to_bytes(8, "little") + header + bytes(64)]


def config():
    pages = "".join(page.read_text() for page in sorted((ROOT / "docs").glob("*.md")))
    yield from (text.encode() for text in re.findall(r"```toml\n(.*?)```", pages, re.DOTALL))
    yield from (file.read_bytes() for file in sorted(FROZEN.glob("*.toml")))


def literals():
    return [
        b"plain\n[[1.0, 2], [3e5, -inf]]\n(true, false)\nalpha=-2",
        b"c\n[[1], [2, 3], none]\ndim=0",
        b"su\na.npz:x\n0,1\ndtype=fp16",
        b"64x64",
    ]


def saved_case():
    for file in sorted(FROZEN.glob("*.npz")):
        yield file.read_bytes()
        yield np.load(file)["case"].tobytes()


def op_arguments():
    chooser = random.Random(0)
    return [number.to_bytes(2, "big") + chooser.randbytes(60) for number in range(700)]


def size_expression():
    return [
        b"Add(Mul(Integer(2), Symbol('s0', positive=True, integer=True)), Integer(-1))",
        b"TruncToInt(FloatPow(ToFloat(s0), Float('0.5', precision=53)))",
        b"ModularIndexing(a, 2, bc) or -a ** 2 // bc != 1e-07",
        b"Piecewise(ExprCondPair(Max(a, bc, 3), Eq(a, 1)), ExprCondPair(CeilDiv(a, bc), true))",
        b"1 < L['x'].size()[0] <= 8 and not (L['d'][\"\\xe9\"].n % 3 == 0)",
        b"(a << 3 | bc >> 1) ^ ~a & 7 if (a / bc).is_integer() else round(a / 3, 2)",
        b"round(bc, -1) - round(a)",
        b"torch.sym_min(math.floor(torch._sym_sqrt(a)), math.log2(bc)) < math.inf",
        b"IsNonOverlappingAndDenseIndicator(a, bc, bc, 1)",
    ]


def graph_builder():
    """In the form that targets/graph_builder.cpp takes."""
    inputs = b"v x;s0;s9;3;1\nv y;2*s0 - s1;1\nv n;#;s1\ni 0;x\ni 1;y\ni 2;n\n"
    branch = b"{ %s\nv a;s0;1\nn aten::relu;%d;,;b;s0;1\n} %d;%d\n"
    branches = branch % (b"yes", 3, 3, 4) + branch % (b"no", 5, 5, 6)
    return [
        inputs + b"n aten::add.Tensor;0;1;sum;s0;3;3;1\nu 0;3\no 3;sum\nr s0;0;9\nr s0 + s1;0;99",
        inputs + b"c 2\nn _operator.mul;2,3;,;twice;#;2*s1\ng L[0].size()[0] % 2 <= L[2]\no 4;z",
        inputs + branches + b"n higher_order::cond;2;1;z;u0;1\no 7;z",
        inputs + b"( inner\na 0;w\nf w\nn aten::cat;0,0;,;z;2*s0;1\n)\nn mine::op;0;,;q",
        b"v x;s0;s2;s1;1\nv y;s3;9;9;1\ni 0;x\ni 1;y\ng L[0]._base.size()[0] != L[0].stride()[0]",
    ]


class Images(nn.Sequential):
    def __init__(self):
        layers = nn.ZeroPad2d(1), nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)
        super().__init__(*layers, nn.Flatten(), nn.Linear(16, 2), nn.GELU())


class Attention(nn.Module):
    def forward(self, x):
        normed = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        return torch.softmax(normed @ x.transpose(-1, -2) / 2, -1) @ x


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3, 4, 4))

    def forward(self, x):
        self.total.add_(x.sum(0))
        first, rest = x.view(x.shape[0] * 3, 16).split([6, 10], 1)
        return torch.cond(x.sum() > 0, torch.cos, torch.sin, (torch.cat([rest, first], 1),))


def entries_of(archive):
    """In the form that targets/pt2.cpp takes."""
    entries = {}
    with zipfile.ZipFile(io.BytesIO(archive)) as opened:
        for path in opened.namelist():
            name, content = path.split("/", 1)[1], opened.read(path)
            if name.endswith(".json"):
                entries[name] = json.loads(content, object_hook=lambda x: x | without_notes(x))
            else:
                entries[name] = len(content) if name.startswith("data/") else content.decode()
    return json.dumps(entries, separators=(",", ":")).encode()


def without_notes(record):
    return {"metadata": {}} if "metadata" in record else {}


def pt2():
    for model in (Images(), Attention(), Stateful()):
        sizes = ({0: torch.export.Dim("batch", max=8)},)
        program = torch.export.export(model.eval(), (torch.ones(2, 3, 4, 4),), dynamic_shapes=sizes)
        for form in (program, program.run_decompositions()):
            archive = saved(lambda file, form=form: torch.export.save(form, file))
            yield entries_of(archive)
    yield archive


TARGETS = {
    make.__name__: make
    for make in (
        *(npy, safetensors, config, literals, saved_case, op_arguments, pt2),
        *(size_expression, graph_builder),
    )
}
