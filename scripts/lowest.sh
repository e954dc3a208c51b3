#!/bin/sh
# Runs pytest with the lowest versions that pyproject.toml allows. PyTorch and the test tools are
# borrowed from .venv, which comes last on the path.
set -eu

lowest=.venv-lowest
rm -rf "$lowest"
.venv/bin/python -m venv "$lowest"
"$lowest/bin/pip" install --quiet uv
.venv/bin/python - >"$lowest/requirements.txt" <<'END'
import tomllib

with open("pyproject.toml", "rb") as file:
    project = tomllib.load(file)["project"]
for need in project["dependencies"] + project["optional-dependencies"]["train"]:
    if not need.startswith("torch"):
        print(need)
END
"$lowest/bin/uv" pip install --quiet --python "$lowest" --resolution lowest-direct \
  --requirement "$lowest/requirements.txt"
packages() { "$1/bin/python" -c 'import site; print(site.getsitepackages()[0])'; }
printf '%s\n' "$PWD" "$(packages .venv)" >"$(packages "$lowest")/borrowed.pth"
PATH=$PWD/$lowest/bin:$PWD/.venv/bin:$PATH "$lowest/bin/python" -m pytest "$@"
