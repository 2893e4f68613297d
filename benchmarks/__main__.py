"""Run benchmarks: `python -m benchmarks [NAME [ARGUMENT ...]]`.

With no name, the four in CORE. The others are histogram_limit, objectives, robustness, scale,
clusters, gpu, threads, autoboost, forecasts, export, tree_options, distributions, background_shap
and fingerprints.
"""

import subprocess
import sys

CORE = ("training", "memory", "inference", "startup")

subprocess.run([sys.executable, "-m", "lumenboost", "warmup"], check=True)
for name, *arguments in [sys.argv[1:]] if sys.argv[1:] else zip(CORE):
    print(f"\n## {name}\n", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *arguments], check=True)
