"""The systems and processor levels that kernels are compiled for, and the last step of that."""

import os
import re
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from lumenboost._runtime.signatures import Signature

CHECK_BOUNDS = os.environ.get("LUMENBOOST_BOUNDSCHECK") == "1"

# What an intrinsic may ask about. None of them changes a result.
FEATURES = ("sse2", "ssse3", "avx2", "avx512", "neon", "windows")
# By architecture and level: LLVM's name for the processor, and its features.
_PROCESSORS = {
    ("x86_64", "baseline"): ("x86-64", {"sse2"}),
    ("x86_64", "avx2"): ("x86-64-v3", {"sse2", "ssse3", "avx2"}),
    ("x86_64", "avx512"): ("x86-64-v4", {"sse2", "ssse3", "avx2", "avx512"}),
    ("aarch64", "baseline"): ("generic", {"neon"}),
    ("arm64", "baseline"): ("apple-m1", {"neon"}),
}
_FOREIGN = re.compile(
    r"numba_|NRT_|(llvm\.)?(exp|log|pow|erf|[lt]gamma|a?(sin|cos|tan)h?|cbrt|hypot)(2|10|1p|m1|c)?f?\b"
)


class Target(NamedTuple):
    triple: str
    level: str
    code_model: str = "small"

    def symbol(self, signature: Signature) -> str:
        return f"{self.level}_{signature.symbol}"

    @property
    def processor(self) -> tuple[str, set[str]]:
        return _PROCESSORS.get((self.triple.partition("-")[0], self.level), ("", set()))


def levels_of(triple: str) -> list[str]:
    return [level for architecture, level in _PROCESSORS if triple.startswith(f"{architecture}-")]


def new_machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.processor[0], opt=3, reloc="pic", codemodel=target.code_model
    )


_machine = cache(new_machine)


def assemble(bitcode: bytes, signature: Signature, target: Target) -> bytes:
    """Optimise an entry point with all that it calls, and return its object file."""
    machine, context = _machine(target), llvm.create_context()
    present = target.processor[1] | ({"windows"} if "windows" in target.triple else set())
    answers = "".join(
        f"define i1 @has.{name}() alwaysinline {{ ret i1 {int(name in present)} }}\n"
        for name in FEATURES
    )
    module, features = llvm.parse_bitcode(bitcode, context), llvm.parse_assembly(answers, context)
    for each in module, features:
        each.triple, each.data_layout = machine.triple, str(machine.target_data)
    module.link_in(features)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != signature.symbol:
            value.linkage = "internal"
    entry = module.get_function(signature.symbol)
    entry.name = target.symbol(signature)
    if "windows" in target.triple:
        entry.storage_class = "dllexport"
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization, tuning.slp_vectorization = True, False
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)
    _refuse_foreign_calls(module, signature)
    return machine.emit_object(module)


def _refuse_foreign_calls(module: Any, signature: Signature) -> None:
    """A wheel has no Numba to call, and each system's maths library rounds in its own way."""
    for function in module.functions:
        if function.is_declaration and _FOREIGN.match(function.name):
            raise TypeError(f"The kernel {signature.kernel} must not call {function.name}.")
