"""Runs the named `bench_*` modules, or all of them, each in a process of its own."""

import subprocess
import sys
import time
from pathlib import Path

available = sorted(path.stem[6:] for path in Path(__file__).parent.glob("bench_*.py"))
failed = []
for name in sys.argv[1:] or available:
    print(f"\n=== {name} ===", flush=True)
    started = time.perf_counter()
    if subprocess.run([sys.executable, "-m", f"bench.bench_{name}"]).returncode:
        failed.append(name)
    print(f"({time.perf_counter() - started:.0f} s)", flush=True)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
