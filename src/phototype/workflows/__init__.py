"""What joins the parts: train then audit, predict, export and the demo."""

import lazy_loader

# Names load on first use (see __init__.pyi), so that `--help` stays quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
