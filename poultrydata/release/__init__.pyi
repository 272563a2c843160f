from .building import build as build
from .comparing import diff as diff
from .manifest import read_manifest as read_manifest
from .verifying import verify as verify
