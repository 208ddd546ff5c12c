from .job import StylizeResult as StylizeResult
from .job import stylize as stylize
from .scores import kl_divergence as kl_divergence
from .scores import ssim as ssim
from .settings import StylizeSettings as StylizeSettings
