"""The web app, for `gunicorn app:app` in a checkout. Installed, it is `shopdoor serve`."""

import sys

from shopdoor.errors import Problem
from shopdoor.home import open_home
from shopdoor.web import create_app

try:
    app = create_app(open_home())
except (Problem, OSError) as problem:
    print(f"Error: {problem}", file=sys.stderr)
    sys.exit(4)  # the code on which gunicorn halts, instead of starting the worker again
