from .knn import KnnModel as KnnModel
from .lesion_features import analyse_lesion as analyse_lesion
from .protocols import evaluate_psoriasis as evaluate_psoriasis
from .psoriasis import PsoriasisModel as PsoriasisModel
from .settings import KnnSettings as KnnSettings
from .settings import ProtocolSettings as ProtocolSettings
from .settings import PsoriasisSettings as PsoriasisSettings
from .skin_features import skin_features as skin_features
