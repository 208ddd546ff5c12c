from .launch import issue_credential as issue_credential
from .launch import serve as serve
from .settings import ServeSettings as ServeSettings
