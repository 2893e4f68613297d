"""The build backend: Hatchling, with a hook that compiles the kernels into the wheel.

A wheel is for this machine's platform, or for the one that `LUMENBOOST_PLATFORM` names. An editable
install, or one on a platform that is not listed here, holds the compiler instead and needs Numba.
"""

import os
import platform
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from hatchling.build import *  # noqa: F403
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Platform(NamedTuple):
    triple: str  # for LLVM
    zig_target: str  # for the linker
    tag: str


PLATFORMS = {
    "linux-x86_64": Platform(
        "x86_64-unknown-linux-gnu", "x86_64-linux-gnu.2.17", "manylinux_2_17_x86_64"
    ),
    "linux-aarch64": Platform(
        "aarch64-unknown-linux-gnu", "aarch64-linux-gnu.2.17", "manylinux_2_17_aarch64"
    ),
    "darwin-arm64": Platform("arm64-apple-macosx11.0.0", "aarch64-macos.11.0", "macosx_11_0_arm64"),
    "win32-amd64": Platform("x86_64-w64-windows-gnu", "x86_64-windows-gnu", "win_amd64"),
}
_LINKER = "ziglang>=0.13"


def _platform() -> Platform | None:
    if name := os.environ.get("LUMENBOOST_PLATFORM"):
        if name not in PLATFORMS:
            raise SystemExit(f"LUMENBOOST_PLATFORM must be one of {', '.join(PLATFORMS)}.")
        return PLATFORMS[name]
    lacks_glibc = sys.platform == "linux" and platform.libc_ver()[0] != "glibc"
    if lacks_glibc or "t" in getattr(sys, "abiflags", ""):  # without the GIL there is no stable ABI
        return None
    return PLATFORMS.get(f"{sys.platform}-{platform.machine().lower()}")


def _compiler_requirements() -> list[str]:
    project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
    return project["optional-dependencies"]["compile"]


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return [*_compiler_requirements(), _LINKER] if _platform() else []


class CompileKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        source = Path(self.root, "src")
        if version == "editable" or (target := _platform()) is None:
            build_data["dependencies"] += _compiler_requirements()
            if version != "editable":
                build_data["force_include"][f"{source}/lumenboost/_compiler"] = (
                    "lumenboost/_compiler"
                )
            return
        self._folder = tempfile.TemporaryDirectory()
        command = ["-m", "lumenboost._compiler.build", *target[:2], self._folder.name]
        subprocess.run([sys.executable, *command], cwd=source, check=True)
        build_data["force_include"][self._folder.name] = "lumenboost/_kernels"
        build_data.update(pure_python=False, tag=f"cp311-abi3-{target.tag}")
