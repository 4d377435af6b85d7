"""Hosts outside the checkout build against the installed library, and the .deb holds a working copy of it."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from support import BUILD, ROOT

ATTENTION = ROOT / "examples" / "attention.json"
# The last row weighs the positions 0 to length - 1 alike.
EXPECTED = "".join(f"length {length}: the mean position is {(length - 1) / 2:.2f}\n" for length in (4, 8, 16))


def run(*command: str | Path, **environment: str) -> str:
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """An installed tree that was moved afterwards, so that no path in it can be absolute."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", BUILD, "--prefix", folder / "first", "--component", "library", "--strip")
    return (folder / "first").rename(folder / "with space")


def library_in(prefix: Path) -> Path:
    return next(prefix.rglob("libshapevm.so.1"))


def run_c_host(prefix: Path, folder: Path, static: bool) -> str:
    libraries = library_in(prefix).parent
    mode = ["--static"] if static else []
    flags = run("pkg-config", *mode, "--cflags", "--libs", "shapevm", PKG_CONFIG_PATH=str(libraries / "pkgconfig"))
    words = ["-l:libshapevm.a" if static and word == "-lshapevm" else word for word in shlex.split(flags)]
    run("cc", "-std=c99", "-pedantic-errors", ROOT / "examples" / "host_c" / "main.c", *words, "-o", folder / "host")
    return run(folder / "host", ATTENTION, LD_LIBRARY_PATH="" if static else str(libraries))


@pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])
def test_a_c_host_builds_through_pkg_config(prefix: Path, tmp_path: Path, static: bool) -> None:
    assert run_c_host(prefix, tmp_path, static) == EXPECTED


def test_a_cpp_host_builds_through_find_package(prefix: Path, tmp_path: Path) -> None:
    source = Path(shutil.copytree(ROOT / "examples" / "host_cpp", tmp_path / "source"))
    with (source / "CMakeLists.txt").open("a") as file:
        file.write("add_executable(host_static main.cpp)\ntarget_link_libraries(host_static PRIVATE shapevm::static)\n")
    run("cmake", "-S", source, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    for host in ("host_cpp", "host_static"):
        printed = run(tmp_path / host, ATTENTION)
        assert printed.startswith("context: float32[batch, 12, seq, width]\nrefused: ")
        assert printed.endswith(EXPECTED)


def test_a_project_that_has_only_c_links_both_libraries(prefix: Path, tmp_path: Path) -> None:
    (tmp_path / "CMakeLists.txt").write_text(
        f"""cmake_minimum_required(VERSION 3.21)
        project(host C)
        find_package(shapevm 1.0 REQUIRED)
        foreach(library shapevm static)
          add_executable(with_${{library}} "{ROOT}/examples/host_c/main.c")
          target_link_libraries(with_${{library}} PRIVATE shapevm::${{library}})
        endforeach()"""
    )
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path / "build")
    for host in ("with_shapevm", "with_static"):
        assert run(tmp_path / "build" / host, ATTENTION) == EXPECTED


def test_the_static_library_goes_into_a_shared_object_beside_another_pcre2(prefix: Path, tmp_path: Path) -> None:
    archive = library_in(prefix).with_name("libshapevm.a")
    defined = run("nm", "--extern-only", "--defined-only", "--format=just-symbols", archive).split()
    assert "shapevm_version" in defined and not [name for name in defined if name.lstrip("_").startswith("pcre2")]
    host = ROOT / "examples" / "host_c" / "main.c"
    libraries = [archive, "-lpcre2-8", "-lstdc++", "-lm", "-Wl,--no-undefined"]
    run("cc", "-shared", "-fPIC", f"-I{prefix}/include", host, *libraries, "-o", tmp_path / "libhost.so")
    run("cc", tmp_path / "libhost.so", "-o", tmp_path / "host")
    assert run(tmp_path / "host", ATTENTION) == EXPECTED


def test_an_asmjit_that_will_not_do_is_refused_before_anything_is_built(tmp_path: Path) -> None:
    (tmp_path / "asmjit").mkdir()
    (tmp_path / "asmjit" / "x86.h").write_text("#define ASMJIT_LIBRARY_VERSION 0x011400\n")
    words = ["cmake", "-S", str(ROOT), "-B", str(tmp_path / "build"), f"-DASMJIT_INCLUDE_DIR={tmp_path}"]
    refused = subprocess.run(words, capture_output=True, text=True)
    assert refused.returncode != 0 and "needs asmjit 1.9 to 1.16" in refused.stderr


def test_the_shared_library_is_small_and_exports_only_the_public_interface(prefix: Path) -> None:
    library = library_in(prefix)
    assert library.stat().st_size <= 5_000_000
    assert "libshapevm.so.1]" in run("readelf", "--dynamic", library)
    symbols = run("nm", "--dynamic", "--defined-only", "--demangle", "--format=just-symbols", library).splitlines()
    headers = "".join(path.read_text() for path in (prefix / "include" / "shapevm").iterdir())
    names = {re.sub(r"[@(\[].*", "", symbol) for symbol in symbols} - {"SHAPEVM_1"}
    functions = set(re.findall(r"(shapevm_\w+)\((?!\*)", headers))
    defined_by_plugins = {"shapevm_plugin", "shapevm_plugin_cpp"}
    assert {name for name in names if name.startswith("shapevm_")} == functions - defined_by_plugins
    declared = set(re.findall(r"\w+", headers)) - {"State", "Object"}
    for name in names:
        assert set(re.findall(r"\w+", re.sub(r"^(typeinfo|typeinfo name|vtable) for ", "", name))) <= declared, name


def test_the_deb_holds_the_command_and_the_library(tmp_path: Path) -> None:
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("shapevm_*.deb")
    assert "libstdc++6" in run("dpkg-deb", "--field", package, "Depends")
    run("dpkg-deb", "--extract", package, tmp_path / "root")
    assert "context" in run(tmp_path / "root" / "usr" / "bin" / "shapevm", "run", ATTENTION)
    assert run_c_host(tmp_path / "root" / "usr", tmp_path, static=False) == EXPECTED


def test_add_subdirectory_gives_the_targets_and_a_missing_dependency_is_named(tmp_path: Path) -> None:
    (tmp_path / "CMakeLists.txt").write_text(
        f"""cmake_minimum_required(VERSION 3.21)
        project(outer CXX)
        add_subdirectory("{ROOT}" shapevm)
        add_executable(host "{ROOT}/examples/host_cpp/main.cpp")
        target_link_libraries(host PRIVATE shapevm::shapevm)"""
    )
    configure = ["cmake", "-G", "Ninja", "-S", str(tmp_path), "-B", str(tmp_path / "build")]
    hidden = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY"]
    refused = subprocess.run(configure + hidden, capture_output=True, text=True)
    assert refused.returncode != 0 and "libasmjit-dev" in refused.stderr
    run(*configure, "-DCMAKE_FIND_ROOT_PATH=")
    # Only the host's own source is compiled: building the library a second time would take minutes.
    commands = run("ninja", "-C", tmp_path / "build", "-t", "commands", "host").splitlines()
    assert "libshapevm.so" in commands[-1]
    run("sh", "-c", f"cd {shlex.quote(str(tmp_path / 'build'))} && " + next(c for c in commands if "main.cpp" in c))
