"""From the options that a user gave to the settings of a run, and to the run that they made before."""
