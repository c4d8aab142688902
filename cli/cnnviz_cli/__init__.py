"""The cnnviz command. It parses, calls the library and shows progress.

Nothing here imports torch until a command runs, so that `--help` answers at once.
"""
