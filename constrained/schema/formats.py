"""The specification's formats, as regular expressions after the grammars of their RFCs.

Three kinds of rare value would take thousands of states, or tables of Unicode: a leap second away from
UTC, a host name in Punycode, and a quoted or bracketed part of an address. They are never written. Where a
format is ruled out, its `wide` form is used, which holds them all.
"""

from __future__ import annotations

from typing import NamedTuple


class Format(NamedTuple):
    source: str
    wide: str = ""
    most: int | None = None  # characters


_HEX = "[0-9A-Fa-f]"
_FOURS = "(0[48]|[2468][048]|[13579][26])"
_DAY = "((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
_DATE = f"([0-9]{{4}}-{_DAY}|([0-9]{{2}}{_FOURS}|({_FOURS}|00)00)-02-29)"
_CLOCK = "([01][0-9]|2[0-3]):[0-5][0-9]"
_FRACTION = r"(\.[0-9]+)?"
_ZONE = f"([Zz]|[+-]{_CLOCK})"
_TIME = f"({_CLOCK}:[0-5][0-9]{_FRACTION}{_ZONE}|23:59:60{_FRACTION}([Zz]|[+-]00:00))"
_ANY_TIME = f"{_CLOCK}:([0-5][0-9]|60){_FRACTION}{_ZONE}"
_SPAN = "T([0-9]+H([0-9]+M([0-9]+S)?)?|[0-9]+M([0-9]+S)?|[0-9]+S)"
_PERIOD = "([0-9]+Y([0-9]+M([0-9]+D)?)?|[0-9]+M([0-9]+D)?|[0-9]+D)"

_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_GROUP = f"{_HEX}{{1,4}}"
_LAST_TWO = f"({_GROUP}:{_GROUP}|{_IPV4})"


def _ipv6() -> str:
    """`::` stands for one group or more, of the eight."""

    def head(most: int) -> str:
        return f"({_GROUP}(:{_GROUP}){{0,{most - 1}}})?::" if most else "::"

    long = [f"({_GROUP}:){{6}}", *(f"{head(5 - count)}({_GROUP}:){{{count}}}" for count in range(6))]
    return f"(({'|'.join(long)}){_LAST_TWO}|{head(6)}{_GROUP}|{head(7)})"


_ALNUM, _LDH = "[A-Za-z0-9]", "[A-Za-z0-9-]"
# Up to 63 characters, without hyphens in both the third place and the fourth.
_LABEL = f"{_ALNUM}({_LDH}{{0,2}}{_ALNUM}|{_LDH}({_ALNUM}{_LDH}|-{_ALNUM}){_LDH}{{0,58}}{_ALNUM})?"
_HOST = rf"{_LABEL}(\.{_LABEL})*"
_ANY_HOST = rf"{_ALNUM}({_LDH}*{_ALNUM})?(\.{_ALNUM}({_LDH}*{_ALNUM})?)*\.?"
_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]"

_PERCENT = f"%{_HEX}{_HEX}"
_UNICODE = r"\xa0-\ud7ff\uf900-\ufdcf\ufdf0-\uffef" + "".join(
    rf"\u{{{max(plane << 16, 0xE1000 * (plane == 14)):x}}}-\u{{{plane:x}fffd}}" for plane in range(1, 15)
)
_PRIVATE = r"\ue000-\uf8ff\u{f0000}-\u{ffffd}\u{100000}-\u{10fffd}"


def _uri(is_reference: bool, letters: str = "", private: str = "") -> str:
    def run(more: str) -> str:
        return f"([A-Za-z0-9._~!$&'()*+,;={letters}{more}-]|{_PERCENT})"

    literal = rf"\[({_ipv6()}|[Vv]{_HEX}+\.[A-Za-z0-9._~!$&'()*+,;=:-]+)\]"
    authority = f"//({run(':')}*@)?({literal}|{run('')}*)(:[0-9]*)?"
    scheme, path = "[A-Za-z][A-Za-z0-9+.-]*:", f"(/{run(':@/')}*)?"
    rooted = f"({authority}{path}|/({run(':@')}{run(':@/')}*)?)?"
    bare = f"{scheme}{run(':@')}{run(':@/')}*" + f"|{run('@')}+{path}" * is_reference
    return rf"(({scheme}){'?' * is_reference}{rooted}|{bare})(\?{run(':@/?' + private)}*)?(#{run(':@/?')}*)?"


_POINTER = "(/([^/~]|~[01])*)*"
_LETTER = f"([A-Za-z0-9_]|{_PERCENT})"
_VARIABLE = rf"{_LETTER}(\.?{_LETTER})*(:[1-9][0-9]{{0,3}}|\*)?"
_TEMPLATE = (
    rf"([!#$&(-;=?-\[\]_a-z~{_UNICODE}{_PRIVATE}]|{_PERCENT}|\{{[+#./;?&]?{_VARIABLE}(,{_VARIABLE})*\}})*"
)

# None for one that is not a regular language. Others, such as OpenAPI's "int32", are annotations.
FORMATS: dict[str, Format | None] = {
    "date": Format(_DATE),
    "time": Format(_TIME, _ANY_TIME),
    "date-time": Format(f"{_DATE}[Tt]{_TIME}", f"{_DATE}[Tt]{_ANY_TIME}"),
    "duration": Format(f"P({_PERIOD}({_SPAN})?|{_SPAN}|[0-9]+W)"),
    "email": Format(rf"(?=[^@]{{1,64}}@){_ATOM}+(\.{_ATOM}+)*@{_HOST}", "[ -~]+@[!-~]+", 254),
    "hostname": Format(_HOST, _ANY_HOST, 253),
    "ipv4": Format(_IPV4),
    "ipv6": Format(_ipv6()),
    "uri": Format(_uri(False)),
    "uri-reference": Format(_uri(True)),
    "iri": Format(_uri(False, _UNICODE, _PRIVATE)),
    "iri-reference": Format(_uri(True, _UNICODE, _PRIVATE)),
    "uri-template": Format(_TEMPLATE, "[^]*"),
    "uuid": Format("-".join(f"{_HEX}{{{count}}}" for count in (8, 4, 4, 4, 12))),
    "json-pointer": Format(_POINTER),
    "relative-json-pointer": Format(f"(0|[1-9][0-9]*)(#|{_POINTER})"),
    "idn-email": None,
    "idn-hostname": None,
    "regex": None,
}
