from .demonstration import demo as demo
from .exporting import export as export
from .models import load_model as load_model
from .prediction import predict as predict
from .settings import PredictSettings as PredictSettings
from .training import train as train
