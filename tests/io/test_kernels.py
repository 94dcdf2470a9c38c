import os
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import pytest
from llvmlite import ir

from feedline.io import TFRecordWriter, encode_example
from feedline.kernels.cpu import jit
from feedline.kernels.cpu.crc32c import emit_step


def run(*arguments, **environment):
    result = subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


def test_fuzz_with_bounds_checks():
    run(Path(__file__).with_name("fuzz_parsers.py"), "300", NUMBA_BOUNDSCHECK="1")


def test_fuzz_text_and_tar_with_bounds_checks():
    run(Path(__file__).with_name("fuzz_text.py"), "120", "0", NUMBA_BOUNDSCHECK="1")


PORTABLE = """
import sys
import numpy as np
from feedline import io
from feedline.io.tfrecord import read_blocks
from feedline.kernels.cpu.crc32c import crc32c_of_word

blocks = list(read_blocks(sys.argv[1]))
assert not any(len(block.damaged) for block in blocks)
records = [record for block in blocks for record in block.records.rows()]
parsed = io.parse_example(records, {"n": io.VarLenFeature(np.int64)})["n"]
assert [row.tolist() for row in parsed] == [list(range(size)) for size in range(300)]
code = crc32c_of_word.inspect_llvm(*crc32c_of_word.signatures)
assert "sse42.crc32" not in code and "aarch64.crc32" not in code
"""


def test_portable_code_agrees_with_this_cpu(tmp_path):
    with TFRecordWriter(tmp_path / "a") as writer:
        for size in range(300):
            writer.write(encode_example({"n": list(range(size))}))
    # A cache of its own, so that the kernels are compiled here and their code can be inspected.
    portable = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "FEEDLINE_CACHE_DIR": str(tmp_path)}
    run("-c", PORTABLE, tmp_path / "a", **portable)


@pytest.mark.parametrize(
    "triple, features, size, instruction",
    [
        ("aarch64-unknown-linux-gnu", "+crc", 8, "crc32cx"),
        ("arm64-apple-darwin", "+crc", 1, "crc32cb"),
        ("x86_64-unknown-linux-gnu", "+sse4.2,+crc32", 8, "crc32q"),
        ("x86_64-unknown-linux-gnu", "+sse4.2,+crc32", 1, "crc32b"),
    ],
)
def test_crc_instruction_compiles(triple, features, size, instruction):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine(features=features)
    except RuntimeError:
        pytest.skip(f"this LLVM has no {triple}")
    module, word = ir.Module(), ir.IntType(64)
    function = ir.Function(module, ir.FunctionType(word, [word, word]), "step")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(emit_step(builder, *function.args, size, triple, features))
    assert instruction in machine.emit_assembly(llvm.parse_assembly(str(module)))


@pytest.mark.parametrize("edited", ["simd.py", "huffman.py", "frames.py", "adjustments.py"])
def test_an_edit_to_what_is_compiled_in_renames_the_cache(monkeypatch, edited):
    before, read = jit._build_name.__wrapped__(), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read(path) + b"#" * (path.name == edited))
    assert jit._build_name.__wrapped__() != before


def test_importing_needs_no_heavy_library():
    run("-c", "import sys, feedline.io; assert not {'numba', 'fsspec', 'tensorflow'} & set(sys.modules)")
