"""Run a Python program in which `import xgboost` gives lumenboost, as it does in its children.

usage: python -m lumenboost.patch COMMAND [ARGUMENT ...]
"""

import os
import subprocess
import sys

from lumenboost._patch import patched_python_path

if __name__ == "__main__":
    command = sys.argv[1:]
    if not command or command[0].startswith("-"):
        sys.exit(__doc__)
    environment = os.environ | {"PYTHONPATH": patched_python_path()}
    try:
        if os.name == "nt":  # where exec would return at once, and leave the program running
            sys.exit(subprocess.call(command, env=environment))
        os.execvpe(command[0], command, environment)
    except OSError as error:
        sys.exit(f"Cannot run {command[0]}: {error.strerror}.")
