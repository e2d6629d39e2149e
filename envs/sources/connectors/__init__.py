"""One connector for each kind of ENV. To add a kind, subclass `base.Connector` and list it in `registry.py`."""
