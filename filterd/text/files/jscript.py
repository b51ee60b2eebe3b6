"""What a double click would do with a .js file, which Windows runs as JScript.

Nothing here raises, and time is linear.
"""

import re

_WINDOWS = re.compile(
    rb"wscript\s{0,9}[.\[]|shell\.application|scripting\.filesystemobject|adodb\.stream|winmgmts:",
    re.IGNORECASE,
)
_TOKEN = re.compile(
    rb"""//[^\r\n]*|/\*.*?\*/|"(?:[^"\\\r\n]|\\.)*"|'(?:[^'\\\r\n]|\\.)*'"""
    rb"|(?P<modern>=>|\b(?:import|export|const|let|class) (?!in\b|instanceof\b)[\w{])"
    # A slash may start a regular expression, and @ conditional code. What looks like modern
    # syntax after either may not be code at all, so the search stops there.
    rb"""|(?P<doubt>[/@"'])""",
    re.DOTALL,
)


def uses_windows(source: bytes) -> bool:
    """Whether it names the objects by which a script reaches the machine. It may be UTF-16."""
    return bool(_WINDOWS.search(source.replace(b"\0", b"")))


def cannot_run(source: bytes) -> bool:
    """Whether it has modern syntax, which makes JScript refuse the whole file."""
    kinds = (token.lastgroup for token in _TOKEN.finditer(source))
    return next(filter(None, kinds), "") == "modern" and b"@cc_on" not in source
