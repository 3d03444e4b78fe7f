VERSION: str
LEVEL: str
LEVELS: tuple[str, ...]
