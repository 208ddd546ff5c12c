from .loading import import_data as import_data
from .loading import load_data as load_data
from .manifest import read_manifest as read_manifest
from .manifest import write_manifest as write_manifest
from .settings import DataSettings as DataSettings
from .splits import assign_splits as assign_splits
