from .fitting import fit as fit
from .settings import TrainSettings as TrainSettings
