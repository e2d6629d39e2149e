"""A run as a folder for judges. `folder.py` lists what goes into it."""

from training.exports.submission.folder import write_folder, write_zip

__all__ = ["write_folder", "write_zip"]
