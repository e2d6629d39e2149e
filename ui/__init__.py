"""The dashboard and the command line. They call `training` and `training.operations`, and nothing below."""
