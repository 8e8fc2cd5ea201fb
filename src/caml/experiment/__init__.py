"""From settings to objects to a result, for the commands and for Python alike."""
