"""A build step that compiles gensim into the wheel, for the Python versions for which gensim publishes none.

gensim's source archive holds C files that Cython 0.29 generated, and Python 3.14 rejects them. They are generated
again, except `fastss.c`, which is patched because its Cython source is not in the archive. The result goes into a
private directory that a `.pth` file appends to `sys.path`, so an installed gensim takes precedence.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

from setuptools import Command, Distribution, Extension
from setuptools.command.build import build
from setuptools.errors import BaseError, CCompilerError

GENSIM_VERSION = "4.4.0"
FIRST_PYTHON_WITHOUT_WHEEL = 3, 14
BUNDLE_NAME = "gensim_mmfuse_bundled"
# Disabling these makes the code that Cython generated use only CPython's public API.
CYTHON_SWITCHES = "USE_PYLONG_INTERNALS", "FAST_THREAD_STATE", "USE_DICT_VERSIONS", "FAST_PYCALL", "USE_EXC_INFO_STACK"

NOTICE = f"""\
This directory holds gensim {GENSIM_VERSION}, copyright Radim Rehurek and contributors, under the GNU Lesser General
Public License, version 2.1 (see COPYING). Its source is at https://pypi.org/project/gensim/{GENSIM_VERSION}/.

It was modified to compile on Python 3.14 and later. The C and C++ files of its extensions were generated again from
their Cython sources, and setup.py and gensim/similarities/fastss.c were patched. bundle_gensim.py.txt, in this
directory, makes those changes. To replace this copy, install another gensim: it takes precedence.
"""
MISSING_COMPILER_MESSAGE = """\
error: gensim publishes no wheel for Python {0}.{1}, and compiling it requires a C++ compiler and the Python headers.
Install them, then run pip again:
    Debian, Ubuntu:  sudo apt install g++ python{0}.{1}-dev
    Fedora:          sudo dnf install gcc-c++ python3-devel
    macOS:           xcode-select --install
    Windows:         Microsoft C++ Build Tools
Python 3.13 needs no compiler, nor does an environment that has gensim (conda install -c conda-forge gensim).\
""".format(*sys.version_info)


def replace_in_file(path: Path, replacements: dict[str, str]) -> None:
    text = path.read_text(encoding="utf-8")
    for old, new in replacements.items():
        if old not in text:
            sys.exit(f"error: {path.name} differs from that of gensim {GENSIM_VERSION}: {old!r} not found")
        text = text.replace(old, new)
    path.write_text(text, encoding="utf-8")


def patch_gensim_source(source_directory: Path) -> None:
    for cython_path in source_directory.rglob("*.pyx"):
        for suffix in ".c", ".cpp":
            cython_path.with_suffix(suffix).unlink(missing_ok=True)
    replace_in_file(
        source_directory / "setup.py",
        {
            "if use_cython:": "if use_cython and 'fastss' not in source:",
            "        import builtins\n": "        self.parallel = True\n        import builtins\n",
        },
    )
    switches = "".join(f"#define CYTHON_{name} 0\n" for name in CYTHON_SWITCHES)
    replace_in_file(
        source_directory / "gensim/similarities/fastss.c",
        {
            '#include "Python.h"\n': switches + '#include "Python.h"\n',
            "_PyUnicode_FastCopyCharacters(": "PyUnicode_CopyCharacters(",
            # Disable the calls of undeclared private functions, which are errors from GCC 14 and Clang 16.
            "#if defined(PyUnicode_IS_READY)": "#if 0",
            "#if CYTHON_COMPILING_IN_CPYTHON && PY_VERSION_HEX >= 0x030500A1\n#define __Pyx_SetName": (
                "#if 0\n#define __Pyx_SetName"
            ),
            "#if CYTHON_COMPILING_IN_CPYTHON\n    is_set =": "#if 0\n    is_set =",
            "#if CYTHON_COMPILING_IN_CPYTHON\n    if (unlikely(PySet_GET": "#if 0\n    if (unlikely(PySet_GET",
            "is_little, !is_unsigned);\n                Py_DECREF(v)": "is_little, !is_unsigned, 1);\nPy_DECREF(v)",
            "#if CYTHON_COMPILING_IN_PYPY\n        PyObject *tmp_type": "#if 1\n        PyObject *tmp_type",
        },
    )


def can_compile_extensions() -> bool:
    """Return whether an extension with a C and a C++ source file builds."""
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, "probe_c.c"), Path(directory, "probe_cpp.cpp")]
        paths[0].write_text('#include "Python.h"\nPyMODINIT_FUNC PyInit_probe(void) { return NULL; }\n')
        paths[1].write_text("#include <vector>\n")
        distribution = Distribution({"ext_modules": [Extension("probe", list(map(str, paths)))]})
        command = distribution.get_command_obj("build_ext")
        command.build_lib = command.build_temp = directory
        try:
            distribution.run_command("build_ext")
        except (BaseError, CCompilerError, OSError):
            return False
    return True


def is_gensim_installed() -> bool:
    """Return whether the target environment has its own gensim. `-I` undoes pip's build isolation."""
    code = f"import gensim; assert {BUNDLE_NAME!r} not in gensim.__file__"
    return subprocess.run([sys.executable, "-I", "-c", code], capture_output=True).returncode == 0


def run_pip(command: str, *arguments: str | Path) -> None:
    """Run pip in the build environment, which already has gensim's build requirements."""
    environment = {**os.environ, "CPPFLAGS": os.environ.get("CPPFLAGS", "") + " -g0"}  # no debug symbols
    pip_command = [sys.executable, "-m", "pip", command, "--no-deps", "--no-build-isolation", *arguments]
    if subprocess.run(pip_command, env=environment).returncode:
        sys.exit(f"error: `pip {command}` failed for gensim {GENSIM_VERSION}; its output is above")


def bundle_gensim(site_directory: Path) -> None:
    """Compile gensim into a subdirectory of `site_directory`, with its license and the `.pth` file."""
    bundle_directory = site_directory / BUNDLE_NAME
    shutil.rmtree(bundle_directory, ignore_errors=True)
    with tempfile.TemporaryDirectory() as directory:
        run_pip("download", "--no-binary", "gensim", "--dest", directory, f"gensim=={GENSIM_VERSION}")
        with tarfile.open(Path(directory, f"gensim-{GENSIM_VERSION}.tar.gz")) as archive:
            archive.extractall(directory, filter="data")
        source_directory = Path(directory, f"gensim-{GENSIM_VERSION}")
        patch_gensim_source(source_directory)
        run_pip("wheel", "--wheel-dir", directory, source_directory)
        with zipfile.ZipFile(next(Path(directory).glob("*.whl"))) as wheel:
            wheel.extractall(bundle_directory)
        shutil.copy(source_directory / "COPYING", bundle_directory)
    shutil.copy(__file__, bundle_directory / "bundle_gensim.py.txt")
    (bundle_directory / "NOTICE").write_text(NOTICE, encoding="utf-8")
    (site_directory / f"{BUNDLE_NAME}.pth").write_text(f"{BUNDLE_NAME}\n", encoding="utf-8")


class BundleGensim(Command):
    description = "compile gensim into the wheel"
    editable_mode = False  # set by setuptools

    def initialize_options(self) -> None:
        pass

    def finalize_options(self) -> None:
        pass

    def run(self) -> None:
        if can_compile_extensions():
            # An editable wheel ignores `build_lib`, and is assembled in `install_lib`.
            install, build_py = map(self.get_finalized_command, ("install", "build_py"))
            bundle_gensim(Path(install.install_lib if self.editable_mode else build_py.build_lib))
        elif not is_gensim_installed():
            sys.exit(MISSING_COMPILER_MESSAGE)


class Build(build):
    sub_commands = (("bundle_gensim", lambda _: sys.version_info >= FIRST_PYTHON_WITHOUT_WHEEL), *build.sub_commands)


class PlatformDistribution(Distribution):
    """Tags each wheel for one Python version: a wheel without gensim must not install where gensim has none."""

    def has_ext_modules(self) -> bool:
        return True


SETUP_ARGUMENTS = {"distclass": PlatformDistribution, "cmdclass": {"build": Build, "bundle_gensim": BundleGensim}}
