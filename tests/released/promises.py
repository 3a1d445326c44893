"""What a set of crates promises its users, and which of a release's promises no longer hold.

A promise is a claim and its conditions, such as a function's signature and its bounds, or that a
trait can be implemented and the items that this takes. It holds while the claim is still made,
on the same conditions or fewer.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from crates import TYPE_KINDS, Crates, Item, Json
from spelling import PRIVATE, Speller, renumbered

Promise = tuple[str, list[str]]
# The compiler implements these, and no stable program can name them.
UNSTABLE_TRAITS = ("Freeze", "UnsafeUnpin", "TrivialClone")


def of_member(spell: Speller, path: str, item: Item, outer: list[str], in_trait: bool = False) -> Iterator[Promise]:
    """A function, constant or associated type. In a trait the conditions bind implementers too."""
    kind, body = spell.crates.kind(item), spell.crates.body(item)
    if kind == "function":
        claim = f"fn {path}{spell.parameters(body['generics'], lifetimes=False)}{spell.signature(body)}"
        own = spell.conditions(body["generics"]) + ["unsafe"] * body["header"]["is_unsafe"]
        yield (f"{claim} where {sorted(own)}", outer) if in_trait else (claim, outer + own)
        if body["header"]["is_const"]:
            yield f"fn {path} is const", outer
    elif kind == "assoc_type":
        meaning = f": {spell.bounds(body['bounds'])}" if in_trait else f" = {spell.type(body['type'])}"
        yield f"type {path}{spell.parameters(body['generics'])}{meaning}", outer + spell.conditions(body["generics"])
    elif kind == "static":
        yield f"static {'mut ' * body['is_mutable']}{path}: {spell.type(body['type'])}", []
    else:
        yield f"const {path}: {spell.type(body['type'])}", outer


def fields_of(crates: Crates, item: Item) -> tuple[str, list[Item], bool]:
    """The shape of a struct, union or variant, its public fields, and whether it has others."""
    shape = crates.body(item).get("kind", {"plain": crates.body(item)})
    if isinstance(shape, str):
        return "unit", [], False
    ((kind, body),) = shape.items()
    numbers = body if kind == "tuple" else body["fields"]
    others = None in numbers or (kind != "tuple" and body["has_stripped_fields"])
    return "tuple" if kind == "tuple" else "braces", [Item(item.crate, n) for n in numbers if n is not None], others


def of_fields(spell: Speller, path: str, item: Item, in_order: bool) -> Iterator[Promise]:
    crates = spell.crates
    shape, fields, has_others = fields_of(crates, item)
    names = [crates.raw(field)["name"] for field in fields]
    for place, (name, field) in enumerate(zip(names, fields)):
        yield f"field {path}.{name}: {spell.type(crates.body(field))}{f', in place {place}' * in_order}", []
    if not has_others and "non_exhaustive" not in crates.raw(item)["attrs"]:
        yield f"{path} can be built, with {shape}", names


def of_type(spell: Speller, item: Item) -> Iterator[Promise]:
    crates, kind = spell.crates, spell.crates.kind(item)
    body, attributes = crates.body(item), crates.raw(item)["attrs"]
    path = spell.names[item] + spell.parameters(body["generics"])
    yield f"{kind} {path}", spell.conditions(body["generics"])
    layouts = [attribute["repr"] for attribute in attributes if isinstance(attribute, dict) and "repr" in attribute]
    yield from ((f"{path} has the layout {layout}", []) for layout in layouts)
    if kind == "trait":
        members = [Item(item.crate, number) for number in body["items"]]
        required = [crates.raw(member)["name"] for member in members if not is_provided(crates.body(member))]
        yield f"{path}: {spell.bounds(body['bounds'])} can be implemented{' unsafely' * body['is_unsafe']}", required
        if body["is_dyn_compatible"]:
            yield f"{path} can be dyn", []
        for member in members:
            yield from of_member(spell, f"{path}::{crates.raw(member)['name']}", member, [], in_trait=True)
        return
    spell = replace(spell, arguments={"Self": path})
    if kind == "enum":
        variants = {crates.raw(variant)["name"]: variant for variant in (Item(item.crate, n) for n in body["variants"])}
        if "non_exhaustive" not in attributes:
            yield f"{path} can be matched whole", list(variants)
        for name, variant in variants.items():
            yield f"variant {path}::{name}", []
            yield from of_fields(spell, f"{path}::{name}", variant, in_order=False)
    else:
        yield from of_fields(spell, path, item, in_order=any(layout["kind"] == "c" for layout in layouts))


def is_provided(member: Json) -> bool:
    return bool(next(member[key] for key in ("has_body", "value", "type") if key in member))


def of_impl(spell: Speller, item: Item) -> Iterator[Promise]:
    body = spell.crates.body(item)
    # Each elided lifetime gets a name, since `Self` repeats it.
    subject = re.sub(r"'_\b", lambda elided: f"'elided{elided.start()}", spell.type(body["for"]))
    trait = body["trait"]
    spell = replace(spell, arguments={"Self": subject})
    path = f"<{subject} as {spell.path(trait)}>" if trait else subject
    if PRIVATE in path or body["is_negative"] or (trait and trait["path"].endswith(UNSTABLE_TRAITS)):
        return
    conditions = spell.conditions(body["generics"])
    if trait:
        yield f"impl {path}", conditions
    for member in (Item(item.crate, number) for number in body["items"]):
        # The trait fixes the rest.
        if not trait or spell.crates.kind(member) == "assoc_type":
            yield from of_member(spell, f"{path}::{spell.crates.raw(member)['name']}", member, conditions)


def of_path(spell: Speller, path: str, item: Item, spelled: Item) -> Iterator[Promise]:
    crates, kind = spell.crates, spell.crates.kind(item)
    body = crates.body(item)
    if kind in ("function", "constant", "static"):
        yield from of_member(spell, path, item, [])
    elif kind == "type_alias":
        yield f"type {path}{spell.parameters(body['generics'])} = {spell.type(body['type'])}", []
    elif kind in TYPE_KINDS:
        yield f"{path} is {spell.names[item]}", []
        # An alias cannot be called, as a tuple struct's name can.
        if kind == "struct" and item == spelled:
            shape, _, has_others = fields_of(crates, item)
            if shape != "braces" and not has_others and "non_exhaustive" not in crates.raw(item)["attrs"]:
                yield f"{path} is a constructor too", []
    elif kind == "use":
        yield f"{path} is {spell.path({'id': body['id'], 'path': body['source'], 'args': None})}", []
    else:
        yield (
            f"{kind} {path}" + (f" is {crates.raw(item)['name']}" if kind == "module" and body["is_crate"] else ""),
            [],
        )


def promises(crates: Crates, names: dict[Item, str], paths: list[tuple[str, bool]]) -> dict[str, list[frozenset[str]]]:
    """Each claim about these paths and named types, with the sets of conditions that it is made on."""
    found: list[Promise] = []
    for key in paths:
        item = crates.public[key]
        found += of_path(Speller(crates, names, item.crate), key[0], item, crates.spelled[key])
    for item in names:
        if crates.kind(item) in TYPE_KINDS and crates.kind(item) != "type_alias":
            found += of_type(Speller(crates, names, item.crate), item)
    for item in crates.impls():
        found += of_impl(Speller(crates, names, item.crate), item)
    claims = defaultdict(list)
    for claim, conditions in (renumbered(*promise) for promise in found):
        claims[claim].append(conditions)
    return claims


def broken(old: Crates, new: Crates) -> tuple[int, list[str]]:
    """Counts the old crates' promises, and describes those that the new ones break."""
    kept = [key for key in old.public if key in new.public]
    faults = [f"gone: {key[0]}" for key in old.public if key not in new.public]
    # Both sides call each type by its present name, so that renaming and moving it changes nothing.
    names = {old.public[key]: new.names[new.public[key]] for key in reversed(kept)}
    before, now = promises(old, names, kept), promises(new, new.names, kept)
    for claim, choices in sorted(before.items()):
        if claim not in now:
            faults.append(f"no longer true: {claim}")
        elif unmet := [choice for choice in choices if not any(needs <= choice for needs in now[claim])]:
            faults.append(f"{claim}: now also needs {', '.join(sorted(now[claim][0] - unmet[0]))}")
    return len(before), faults
