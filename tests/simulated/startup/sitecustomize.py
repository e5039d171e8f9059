"""Python imports this as it starts. `install` puts it on the path of child processes."""

from tests import simulated

if simulated.capability():
    simulated.install()
