from .real_skin import realism as realism
from .running import study as study
from .settings import RealismSettings as RealismSettings
from .settings import StudySettings as StudySettings
