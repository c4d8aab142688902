"""All that depends on the kind of input, with a folder for each kind."""
