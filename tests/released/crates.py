"""A set of crates as rustdoc's JSON describes them, and the paths by which a user reaches each item."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = Any
# The JSON is unstable, and a field that went unread would be a change that went unseen.
FORMAT_VERSION = 57
RUSTDOC_ENVIRONMENT = {
    "RUSTC_BOOTSTRAP": "1",
    "RUSTDOCFLAGS": "-Zunstable-options --output-format=json --document-hidden-items -Awarnings",
}
TYPE_KINDS = ("struct", "enum", "union", "trait", "type_alias")


@dataclass(frozen=True)
class Item:
    crate: str
    id: int


class Crates:
    def __init__(self, files: Iterable[Path]) -> None:
        self.docs: dict[str, Json] = {file.stem: json.loads(file.read_text()) for file in files}
        self.definitions: dict[tuple[str, ...], Item] = {}
        for crate, doc in self.docs.items():
            if doc["format_version"] != FORMAT_VERSION:
                raise SystemExit(
                    f"rustdoc writes format {doc['format_version']}, and {__file__} reads {FORMAT_VERSION}"
                )
            for number, summary in doc["paths"].items():
                if summary["crate_id"] == 0 and number in doc["index"]:
                    self.definitions[summary["kind"], *summary["path"]] = Item(crate, int(number))
        # Keyed by path and namespace, shortest first. A plain alias counts as the type that it names.
        paths = [found for crate, doc in self.docs.items() for found in self.walk(crate, Item(crate, doc["root"]))]
        paths.sort(key=lambda found: (found[0].count("::"), found[0]))
        self.spelled = {(path, self.kind(item) in (*TYPE_KINDS, "module")): item for path, item in paths}
        self.public = {key: self.past_aliases(item) for key, item in self.spelled.items()}
        self.names: dict[Item, str] = {item: path for (path, _), item in reversed(self.public.items())}

    def raw(self, item: Item) -> Json:
        return self.docs[item.crate]["index"][str(item.id)]

    def kind(self, item: Item) -> str:
        return next(iter(self.raw(item)["inner"]))

    def body(self, item: Item) -> Json:
        return self.raw(item)["inner"][self.kind(item)]

    def find(self, crate: str, number: int) -> Item | None:
        """The definition that an id in `crate` refers to, if it is in one of these crates."""
        doc = self.docs[crate]
        if str(number) in doc["index"] and doc["index"][str(number)]["crate_id"] == 0:
            return Item(crate, number)
        summary = doc["paths"].get(str(number))
        return summary and self.definitions.get((summary["kind"], *summary["path"]))

    def impls(self) -> Iterator[Item]:
        """Each impl that is not another crate's blanket one."""
        for crate, doc in self.docs.items():
            for raw in doc["index"].values():
                if "impl" in raw["inner"] and not raw["inner"]["impl"]["blanket_impl"]:
                    yield Item(crate, raw["id"])

    def members(self, module: Item, globbed: tuple[Item, ...] = ()) -> Iterator[tuple[str, Item]]:
        """The names in a module, with those from globs first, since the others shadow them."""
        items = [Item(module.crate, number) for number in self.body(module).get("items", [])]
        for item in sorted(items, key=lambda item: not (self.kind(item) == "use" and self.body(item)["is_glob"])):
            if self.kind(item) != "use":
                yield self.raw(item)["name"], item
                continue
            use = self.body(item)
            target = self.find(item.crate, use["id"])
            if not target:
                yield use["name"], item
            elif not use["is_glob"]:
                yield use["name"], target
            elif target not in globbed:
                yield from self.members(target, (*globbed, target))

    def walk(self, path: str, module: Item) -> Iterator[tuple[str, Item]]:
        for name, item in self.members(module):
            yield f"{path}::{name}", item
            if self.kind(item) == "module" and not self.body(item)["is_crate"]:
                yield from self.walk(f"{path}::{name}", item)

    def past_aliases(self, item: Item) -> Item:
        """Follows aliases that only rename: `type Old<T> = New<T>`."""
        if self.kind(item) != "type_alias" or not (path := self.body(item)["type"].get("resolved_path")):
            return item
        parameters = [
            {"lifetime": name} if name.startswith("'") else {"type": {"generic": name}}
            for name in (parameter["name"] for parameter in self.body(item)["generics"]["params"])
        ]
        target = self.find(item.crate, path["id"])
        arguments = path["args"]["angle_bracketed"]["args"] if path["args"] else []
        if not target or arguments != parameters:
            return item
        # An alias that drops a parameter or a default is not a mere new name.
        defaults = [
            [
                bool(parameter["kind"].get("type", {}).get("default"))
                for parameter in self.body(side)["generics"]["params"]
            ]
            for side in (item, target)
        ]
        return self.past_aliases(target) if defaults[0] == defaults[1] else item
