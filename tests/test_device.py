"""Every way to mask logits is held, bit for bit, to the bitmask. Triton's interpreter stands in for a GPU."""

import os
import re
import subprocess
import sys
from random import Random

import pytest
import torch

from constrained import MaskTable, verify_drafts
from constrained.device.table import mask_with_torch

from . import walks
from .support import FORMATS, allowed, tool

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=gpu)]
LAYOUTS = {
    "plain": lambda new, rows, width: new(rows, width),
    "padded": lambda new, rows, width: new(rows, width + 4200),
    "narrow": lambda new, rows, width: new(rows, width - 37),
    "rows apart": lambda new, rows, width: new(rows, 3, width + 5)[:, 1, 3 : width + 3],
    "columns apart": lambda new, rows, width: new(width, rows).T,
}


def places(compiler, count):
    """Matchers all over random replies, and some whose masks have too many extras for a record."""
    random = Random(0)
    words = [
        text
        for token in range(compiler.vocab_size)[-3000:]
        if (text := compiler.token_bytes(token)).isascii()
    ]
    crowded = compiler.compile_json_schema({"enum": [text.decode() for text in words]}).matcher()
    assert crowded.accept_token(next(t for t in range(400) if compiler.token_bytes(t) == b'"'))
    assert len(crowded.mask().extras) > 4 * 32
    found = [crowded]
    while len(found) < count:
        spec, write = walks.request(random, random.choice(FORMATS))
        found += [
            m.fork()
            for m, _ in walks.wander(random, compiler.compile(spec), write()[0], 3)
            if random.random() < 0.1
        ]
    assert any(matcher.mask().extras for matcher in found[1:count])
    return found[:count]


def bits(tensor):
    return tensor.cpu().view({2: torch.int16, 4: torch.int32}[tensor.element_size()])


def check(compiler, matchers, rows, logits, apply):
    """Also checks that nothing is written between the rows."""
    whole = logits if logits._base is None else logits._base
    wanted = bits(whole).clone()
    view, banned = (
        wanted.as_strided(logits.shape, logits.stride(), logits.storage_offset()),
        bits(torch.tensor(-torch.inf, dtype=logits.dtype)),
    )
    for matcher, row in zip(matchers, rows, strict=True):
        keep = torch.from_numpy(allowed(compiler, matcher))
        view[row][~torch.nn.functional.pad(keep, (0, logits.shape[1] - len(keep)))] = banned
    apply(logits)
    assert torch.equal(bits(whole), wanted)


def noise(dtype, device):
    def new(*shape):
        values = torch.randn(shape).to(dtype)
        values.view(-1)[::7], values.view(-1)[::11], values.view(-1)[::13] = torch.nan, torch.inf, -0.0
        return values.to(device)

    return new


def mask_with_triton(table, records, logits):
    from constrained.device import gpu

    gpu.mask_with_triton(table, records, logits)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("device", DEVICES)
def test_every_kernel_masks_exactly_the_banned_logits(compiler, device, dtype, layout):
    compare_kernels(compiler, device, dtype, layout, 20)


@pytest.mark.parametrize("device", DEVICES)
def test_every_kernel_with_a_real_vocabulary(granite, device):
    compare_kernels(granite, device, torch.bfloat16, "plain", 12)


def compare_kernels(compiler, device, dtype, layout, count):
    matchers, table = places(compiler, count), MaskTable(compiler.vocab_size, device, 1 << 20)
    rows = Random(layout).sample(range(count + 4), count)
    table.upload([matcher.mask() for matcher in matchers], torch.tensor(rows))
    kernels = [mask_with_torch, *[mask_with_triton] * INTERPRETED]
    assert device == "cpu" or table._kernel
    for apply in table.apply, *(lambda logits, k=k: k(table._table, table._records, logits) for k in kernels):
        check(
            compiler,
            matchers,
            rows,
            LAYOUTS[layout](noise(dtype, device), count + 5, compiler.vocab_size),
            apply,
        )


def run_python(*arguments, **variables):
    pytest.importorskip("triton")
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_triton_kernel_in_the_interpreter():
    """Triton reads the variable as it is imported, so this needs a process of its own."""
    output = run_python("-m", "pytest", "-q", __file__, "-k", "every_kernel and cpu", TRITON_INTERPRET="1")
    assert "16 passed" in output


COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from constrained.device.gpu import BLOCK, RECORD, kernel
fixed = {"column_stride": 1, "RECORD": RECORD, "BLOCK": BLOCK}
aligned = {(index,): [["tt.divisibility", 16]] for index in (0, 1, 2, 4, 5)}
for dtype in "fp32", "fp16", "bf16":
    types = dict(zip(kernel.arg_names, ["*i32", "*i32", "*" + dtype, *["i32"] * 3, *["constexpr"] * 3]))
    source = triton.compiler.ASTSource(kernel, types, fixed, aligned)
    print(triton.compile(source, GPUTarget("cuda", 90, 32)).asm["ptx"])
"""


def test_the_triton_kernel_compiles_to_vector_stores(tmp_path):
    """The interpreter takes code that the compiler refuses. Compiling for an H100 needs none."""
    ptx = run_python("-c", COMPILE, TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path))
    assert set(re.findall(r"st\.global[.\w]*", ptx)) == {"st.global.v4.b32"}


@pytest.mark.parametrize("device", DEVICES)
def test_eviction_changes_no_mask(compiler, device, monkeypatch):
    monkeypatch.setattr("constrained.device.records._MOST_RECORDS", 10)
    random, matchers = Random(1), places(compiler, 60)
    table = MaskTable(compiler.vocab_size, device, max_bytes=1100)
    assert table._table.nbytes + table._records.nbytes <= 1100
    assert len({id(matcher.mask().base) for matcher in matchers}) > 2 * table.capacity
    for _ in range(100):
        batch = random.sample(matchers, random.randint(0, table.capacity))
        table.upload([matcher.mask() for matcher in batch])
        check(
            compiler,
            batch,
            range(len(batch)),
            noise(torch.float32, device)(9, compiler.vocab_size),
            table.apply,
        )


def test_rows_are_uploaded_once(granite, monkeypatch):
    masks, table, sizes = [m.mask() for m in places(granite, 12)], MaskTable(granite.vocab_size, "cpu"), []
    table.upload(masks)
    stage = table._stage
    monkeypatch.setattr(table, "_stage", lambda *shape: sizes.append(shape) or stage(*shape))
    table.upload(masks[::-1])
    assert sizes == [(12, 32)]


def test_nothing_is_read_from_the_device(compiler):
    """A meta tensor has no data, so any read of one raises."""
    table = MaskTable(compiler.vocab_size, "meta")
    table.upload([matcher.mask() for matcher in places(compiler, 9)])
    table.apply(logits := torch.empty(9, compiler.vocab_size, device="meta"))
    assert logits._version == 1


def test_a_verdicts_open_rows_are_left_alone(compiler):
    matcher, table = (
        compiler.compile_json_schema({"const": "a"}).matcher(),
        MaskTable(compiler.vocab_size, "cpu"),
    )
    table.upload(verify_drafts([None, matcher], [[], [ord("x"), ord("a")]]).masks)
    check(compiler, [matcher], [1], noise(torch.float32, "cpu")(4, compiler.vocab_size + 9), table.apply)


def test_misuse(compiler):
    mask, size = compiler.compile_tools([tool()]).matcher().mask(), compiler.vocab_size
    table = MaskTable(size, "cpu", 1100)
    table.upload([mask] * 2)
    for call, message in [
        (lambda: MaskTable(size, "cpu", 10), "holds no row"),
        (lambda: MaskTable(64, "cpu").upload([mask]), "larger than the table's"),
        (lambda: table.upload([mask] * 9), "larger max_bytes"),
        (lambda: table.upload([mask], [10**12]), "larger max_bytes"),
        (lambda: table.upload([mask] * 2, [1, 1]), "different indexes"),
        (lambda: table.upload([mask], [-1]), "from 0 up"),
        (lambda: table.upload([None]), "not NoneType"),
        (lambda: table.apply(torch.zeros(1, size)), "need 2 rows"),
        (lambda: table.apply(torch.zeros(size).expand(2, -1)), "memory of its own"),
        (lambda: table.apply(torch.zeros(2, 1, size)), "two dimensions"),
        (lambda: table.apply(torch.zeros(2, size, dtype=torch.int32)), "floats"),
        (lambda: table.apply(torch.zeros(2, size, device="meta")), "on meta"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


@gpu
def test_a_step_never_waits_and_a_graph_replays_later_masks(compiler):
    random, matchers = Random(2), places(compiler, 60)
    table, new = MaskTable(compiler.vocab_size, "cuda", 3000), noise(torch.bfloat16, "cuda")
    logits, graph = new(8, compiler.vocab_size), torch.cuda.CUDAGraph()
    table.apply(logits)
    with torch.cuda.graph(graph):
        table.apply(logits)

    def step(batch):
        torch.cuda.set_sync_debug_mode("error")
        try:
            torch.cuda._sleep(10_000_000)  # so that both uploads are made before the first is read
            table.upload([matcher.mask() for matcher in batch])
            graph.replay()
            table.upload([matcher.mask() for matcher in random.sample(matchers, 8)])
        finally:
            torch.cuda.set_sync_debug_mode("default")

    for _ in range(20):
        batch = random.sample(matchers, random.randint(1, 8))
        logits.copy_(new(*logits.shape))
        check(compiler, batch, range(len(batch)), logits, lambda _, batch=batch: step(batch))
