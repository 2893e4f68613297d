#!/usr/bin/env bash
# usage: wheels/test-on-arm.sh WHEEL CHECKOUT_PYTHON
# Runs the Arm wheel under QEMU, and checks that it makes the checkout's models. Needs qemu-aarch64,
# and micromamba for an Arm Python.
set -euo pipefail
wheel=$1 checkout=$2
arm=$(mktemp -d)
trap 'rm -rf "$arm"' EXIT

micromamba create --quiet --yes --prefix "$arm/python" --platform linux-aarch64 --channel conda-forge \
  python=3.11 'sysroot_linux-aarch64>=2.28'
"$checkout" -m pip install --quiet --disable-pip-version-check --no-compile --only-binary :all: \
  --target "$arm/packages" --python-version 3.11 \
  --platform manylinux_2_28_aarch64 --platform manylinux_2_17_aarch64 --platform manylinux2014_aarch64 \
  "$wheel"

on_arm() {
  PYTHONPATH=$arm/packages qemu-aarch64 -L "$arm/python/aarch64-conda-linux-gnu/sysroot" \
    "$arm/python/bin/python" "$@"
}
"$checkout" -m benchmarks.fingerprints objectives trees estimators >"$arm/expected"
on_arm -m benchmarks.fingerprints objectives trees estimators | diff "$arm/expected" -
on_arm -c 'import platform; print("The same models on", platform.machine())'
