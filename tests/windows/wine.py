"""Sets up Windows Python under Wine in .venv-windows, and runs pytest there with the given arguments."""

import os
import re
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
HOME = CHECKOUT / ".venv-windows"
PYTHON, VENV = HOME / "python", HOME / "venv"
VERSION = "3.11"
NOISE = re.compile(rb"wine: Read access denied for device .*\n")  # Each time psutil lists the disks.

ENVIRONMENT = os.environ | {
    "MAMBA_ROOT_PREFIX": str(HOME / "mamba"),
    "WINEPREFIX": str(HOME / "wine"),
    "WINEDEBUG": "-all",
    "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe=",  # No offers to download, and no menu entries.
    "LC_ALL": "C.UTF-8",
}


def run(*command, check=True):
    # Through pipes, so that Wine's console leaves the terminal alone.
    with subprocess.Popen(
        list(map(str, command)),
        cwd=CHECKOUT,
        env=ENVIRONMENT,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        process.stdin.close()
        while chunk := process.stdout.read1():
            sys.stdout.buffer.write(NOISE.sub(b"", chunk))
            sys.stdout.flush()
    if check and process.returncode:
        sys.exit(f"{command[0]} failed with status {process.returncode}.")
    return process.returncode


def set_up():
    """A virtual environment, as a user would have, since its python.exe is only a launcher."""
    wanted = str(
        zlib.crc32(b"".join((CHECKOUT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt")))
    )
    done = VENV / "installed"
    if done.exists() and done.read_text() == wanted:
        return
    print(f"Setting up Windows Python in {HOME.name}. This takes a few minutes.", flush=True)
    if not (PYTHON / "python.exe").exists():
        source = ("--platform", "win-64", "--override-channels", "--channel", "conda-forge")
        run("micromamba", "create", "--quiet", "--yes", "--prefix", PYTHON, *source, f"python={VERSION}")
    run("wine", PYTHON / "python.exe", "-m", "venv", "--clear", "--without-pip", VENV.relative_to(CHECKOUT))
    packages = VENV / "Lib" / "site-packages"
    target = ("--target", packages, "--platform", "win_amd64", "--python-version", VERSION)
    pip = (sys.executable, "-m", "pip", "install", "-qq", "--no-compile", "--constraint", "constraints.txt")
    # pip reads markers for this platform, so what only Windows needs is named here.
    run(*pip, *target, "--only-binary", ":all:", ".", "pytest", "colorama")
    for copy in ("minutely", "jobs"):
        shutil.rmtree(packages / copy)
    (packages / "checkout.pth").write_text("../../../../supervisor\n../../../..\n")
    done.write_text(wanted)


def main(args):
    if missing := [name for name in ("wine", "wineserver", "micromamba") if not shutil.which(name)]:
        sys.exit(f"Install {' and '.join(missing)} first. See docs/windows.md.")
    HOME.mkdir(exist_ok=True)
    try:
        set_up()
        python = VENV / "Scripts" / "python.exe"
        options = ("-p", "no:cacheprovider", "-o", "testpaths=tests/windows")
        return run("wine", python, "-m", "pytest", *options, *args, check=False)
    finally:
        run("wineserver", "--kill", check=False)  # Of this prefix only.


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
