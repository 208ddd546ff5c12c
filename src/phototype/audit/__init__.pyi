from .comparison import compare as compare
from .reporting import audit as audit
from .settings import AuditSettings as AuditSettings
from .settings import CompareSettings as CompareSettings
