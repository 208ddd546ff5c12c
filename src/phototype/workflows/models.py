"""Loading any bundle. Each kind's code is imported only when needed, so a classical model needs no torch."""

from phototype.bundles import Bundle, Model
from phototype.errors import PhototypeError
from phototype.files import PathLike


def load_model(source: PathLike | Bundle, device: str = "auto") -> Model:
    """The model of a bundle, or of a run's folder."""
    bundle = source if isinstance(source, Bundle) else Bundle.load(source)
    if bundle.kind == "network":
        from phototype.networks.model import NetworkModel

        return NetworkModel(bundle, device)
    if bundle.kind == "knn":
        from phototype.classical.knn import KnnModel

        return KnnModel(bundle)
    if bundle.kind == "psoriasis":
        from phototype.classical.psoriasis import PsoriasisModel

        return PsoriasisModel(bundle)
    raise PhototypeError(f"This Phototype has no models of kind '{bundle.kind}'. Upgrade it.")
