import compileall
import logging
import os
import platform
import shutil
import sqlite3
import subprocess
import sys
import time

from bench import bridges, faults, floods, scale, speed, storage, timing
from bench.systems import WORK, python_of
from shopdoor import PACKAGE

PARTS = {
    part.__name__: part
    for part in (
        *(speed.pages, speed.drain, speed.throttles, speed.slow_disk, speed.latency, speed.sender),
        *(floods.floods, bridges.bridges),
        *(timing.timing, faults.faults, faults.chaos, storage.storage),
        *(scale.importing, scale.scale, scale.soak),
    )
}


def fsync_milliseconds():
    with (WORK / "fsync").open("wb", buffering=0) as file:
        began = time.perf_counter()
        for _ in range(100):
            file.write(bytes(4096))
            os.fsync(file.fileno())
    return (time.perf_counter() - began) * 10


chosen = sys.argv[1:] or [name for name in PARTS if name != "soak"]
if not set(chosen) <= set(PARTS):
    sys.exit(f"Name any of: {', '.join(PARTS)}. With none, all but soak run.")
if not shutil.which("wrk"):
    sys.exit("The benchmark needs wrk: sudo apt install wrk")
logging.disable()
WORK.mkdir(exist_ok=True)
compileall.compile_dir(PACKAGE, quiet=1)  # as pip does for the peers, and for an installed Shopdoor
installed = [
    subprocess.check_output([python_of(kind), "-m", "pip", "freeze"], text=True) for kind in ("flask", "django")
]
peers = [line for line in "".join(installed).split() if line.lower().startswith(("django", "flask-security"))]
print(
    f"{os.cpu_count()} {platform.machine()} cores, fsync {fsync_milliseconds():.2f} ms, Python "
    f"{platform.python_version()}, SQLite {sqlite3.sqlite_version}; {', '.join(peers).replace('==', ' ')}"
)
for name in chosen:
    PARTS[name]()
