#!/usr/bin/env bash
# usage: wheels/test-here.sh WHEEL PYTHON CHECKOUT_PYTHON [TEST ...]
# Installs a wheel where there is no Numba, runs tests against it, and checks that at each
# processor level it makes the checkout's models. PYTHON must be 3.11: later ones bring shap, and
# with it Numba.
set -euo pipefail
wheel=$1 python=$2 checkout=$3
shift 3
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$python" -m venv "$scratch/wheel"
bin=$scratch/wheel/bin
"$bin/pip" install --quiet --disable-pip-version-check --no-compile "${wheel}[test]"
if "$bin/pip" list --disable-pip-version-check | grep -Ei '^(numba|llvmlite) '; then exit 1; fi
"$bin/pytest" -q -n auto --maxprocesses 4 --dist loadfile "$@"

levels=(baseline avx2 avx512) runs=()
for level in "${levels[@]}"; do
  LUMENBOOST_CPU=$level "$bin/python" -m benchmarks.fingerprints objectives trees >"$scratch/$level" &
  runs+=($!)
done
"$checkout" -m benchmarks.fingerprints objectives trees >"$scratch/expected"
for run in "${runs[@]}"; do wait "$run"; done
for level in "${levels[@]}"; do
  export LUMENBOOST_CPU=$level
  diff "$scratch/expected" "$scratch/$level"
  "$bin/python" -c 'import lumenboost; print("The same models at", lumenboost.build_info()["CPU"])'
done
