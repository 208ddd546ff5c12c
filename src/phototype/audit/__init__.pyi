from .comparison import compare as compare
from .report import AuditReport as AuditReport
from .report import Comparison as Comparison
from .reporting import audit as audit
from .settings import AuditSettings as AuditSettings
from .settings import CompareSettings as CompareSettings
