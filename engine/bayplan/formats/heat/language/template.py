"""A template's sections, and what its version allows in them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bayplan.formats import Doc, fields
from bayplan.formats.heat.faults import Fault
from bayplan.model.errors import suggestion

HOT = "heat_template_version"
_AWS = "AWSTemplateFormatVersion"
_HEAT_CFN = "HeatTemplateFormatVersion"
VERSION_KEYS = HOT, _AWS, _HEAT_CFN

NEWTON, OCATA, PIKE = "2016-10-14", "2017-02-24", "2017-09-01"
QUEENS, WALLABY = "2018-03-02", "2021-04-16"
_RELEASES = {
    "newton": NEWTON,
    "ocata": OCATA,
    "pike": PIKE,
    "queens": QUEENS,
    "rocky": "2018-08-31",
    "wallaby": WALLABY,
}
_CFN_FIRST = "Ref Fn::Base64 Fn::GetAZs Fn::Join"
_CFN_LATER = "Fn::MemberListToMap Fn::Replace Fn::ResourceFacade Fn::Split"
# By version of HOT: the functions that it brought, and those that it dropped.
_HISTORY = {
    "2013-05-23": (
        "get_attr get_file get_param get_resource list_join resource_facade "
        f"str_replace Fn::Select {_CFN_FIRST} {_CFN_LATER}",
        "",
    ),
    "2014-10-16": ("", f"{_CFN_FIRST} {_CFN_LATER}"),
    "2015-04-30": ("digest repeat", ""),
    "2015-10-15": ("str_split", "Fn::Select"),
    "2016-04-08": ("map_merge", ""),
    NEWTON: ("if map_replace yaql", ""),
    OCATA: ("filter str_replace_strict", ""),
    PIKE: (
        "contains list_concat list_concat_unique make_url str_replace_vstrict",
        "",
    ),
    QUEENS: ("", ""),
    "2018-08-31": ("", ""),
    WALLABY: ("", ""),
}
_CFN = f"{_CFN_FIRST} {_CFN_LATER} Fn::FindInMap Fn::GetAtt Fn::Select"
_CFN_TESTS = "Ref Fn::And Fn::Equals Fn::FindInMap Fn::Not Fn::Or"
_HOT_SECTIONS = "description parameter_groups parameters resources outputs"
_CFN_SECTIONS = "Description Mappings Parameters Resources Outputs"


@dataclass(frozen=True)
class Dialect:
    # A date. Empty for CloudFormation.
    hot_version: str
    sections: frozenset[str]
    functions: frozenset[str]
    # The functions that a condition may use.
    tests: frozenset[str] = frozenset()
    dropped: frozenset[str] = frozenset()

    def key(self, word: str) -> str:
        """Spell one of HOT's keys, such as update_policy, in this dialect."""
        return word if self.hot_version else word.title().replace("_", "")


def _words(*texts: str) -> frozenset[str]:
    return frozenset(" ".join(texts).split())


def _hot(version: str) -> Dialect:
    past = [change for date, change in _HISTORY.items() if date <= version]
    dropped = _words(*(gone for _, gone in past))
    conditional = version >= NEWTON
    return Dialect(
        version,
        _words(HOT, _HOT_SECTIONS, "conditions" if conditional else ""),
        _words(*(new for new, _ in past)) - dropped,
        _words(
            "and equals get_param not or" if conditional else "",
            "contains yaql" if version >= PIKE else "",
        ),
        dropped,
    )


_DIALECTS: Mapping[str, Mapping[str, Dialect]] = {
    HOT: {
        word: _hot(_RELEASES.get(word, word))
        for word in (*_HISTORY, *_RELEASES)
    },
    _AWS: {
        "2010-09-09": Dialect(
            "",
            _words(_AWS, _CFN_SECTIONS, "Conditions"),
            _words(_CFN, "Fn::If"),
            _words(_CFN_TESTS),
        )
    },
    _HEAT_CFN: {
        "2012-12-12": Dialect(
            "", _words(_HEAT_CFN, _CFN_SECTIONS), _words(_CFN)
        )
    },
}


class Template:
    def __init__(self, doc: Doc, name: str = "") -> None:
        """The root has no name: whoever sent it knows which it is."""
        self._doc = doc
        self._prefix = f"{name}: " if name else ""
        self.dialect = self._find_dialect(name or "template")
        for key in doc:
            if key not in self.dialect.sections:
                advice = suggestion(key, self.dialect.sections)
                raise Fault(
                    f"not a section in this version of template{advice}",
                    self.place(key),
                )

    def _find_dialect(self, name: str) -> Dialect:
        keys = [key for key in VERSION_KEYS if key in self._doc]
        if len(keys) != 1:
            raise Fault(f"needs just one of {', '.join(VERSION_KEYS)}", name)
        versions, written = _DIALECTS[keys[0]], self._doc[keys[0]]
        if not isinstance(written, str) or written not in versions:
            raise Fault(
                f"{fields.shown(written)} is not one of {', '.join(versions)}",
                self.place(keys[0]),
            )
        return versions[written]

    def place(self, *keys: str) -> str:
        return self._prefix + "".join(map(fields.step, keys))[1:]

    def place_in(self, section: str, *keys: str) -> str:
        return self.place(self.dialect.key(section), *keys)

    def section(self, word: str) -> dict[str, Any]:
        found = self._doc.get(self.dialect.key(word)) or {}
        if not isinstance(found, dict):
            raise Fault(
                f"expected keys with values, found {fields.kind(found)}",
                self.place_in(word),
            )
        return found

    def parameter_groups(self) -> object:
        return self._doc.get("parameter_groups")

    def entry(self, section: str, name: str, required: str) -> dict[str, Any]:
        """Return a parameter, a resource or an output."""
        found, key = self.section(section)[name], self.dialect.key(required)
        if not isinstance(found, dict) or key not in found:
            raise Fault(f"needs a {key}", self.place_in(section, name))
        return found
