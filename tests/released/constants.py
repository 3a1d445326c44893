"""A program that prints the values of a release's constants, which rustdoc does not work out."""

from __future__ import annotations

from collections.abc import Iterator

from crates import Crates, Item, Json
from promises import fields_of

PROLOGUE = """#![allow(warnings)]
/// Prints a value whose fields are private, if it is one word and so has no padding.
fn word<T>(name: &str, value: &T) {
    if size_of::<T>() == align_of::<T>() && size_of::<T>() <= 16 {
        let bytes = unsafe { std::slice::from_raw_parts((value as *const T).cast::<u8>(), size_of::<T>()) };
        let mut word = [0; 16];
        word[..bytes.len()].copy_from_slice(bytes);
        println!("{name} = {}", u128::from_le_bytes(word));
    }
}
"""


def prints(crates: Crates, crate: str, expression: str, node: Json, owner: Item | None) -> Iterator[str]:
    """The crates' own `Debug` may show a name for a number, so their types are taken apart."""
    item = (
        owner
        if node == {"generic": "Self"}
        else "resolved_path" in node and crates.find(crate, node["resolved_path"]["id"])
    )
    if not item:
        yield f'println!("{expression} = {{:?}}", {expression});'
        return
    fields = fields_of(crates, item)[1] if crates.kind(item) == "struct" else []
    for field in fields:
        yield from prints(crates, field.crate, f"{expression}.{crates.raw(field)['name']}", crates.body(field), item)
    if not fields:
        yield f'word("{expression}", &{expression});'


def statements(crates: Crates) -> Iterator[str]:
    for (path, _), item in crates.public.items():
        kind, body = crates.kind(item), crates.body(item)
        if kind == "constant":
            yield from prints(crates, item.crate, path, body["type"], None)
        if kind not in ("struct", "enum") or any("lifetime" not in one["kind"] for one in body["generics"]["params"]):
            continue
        variants = [Item(item.crate, number) for number in body.get("variants", [])]
        if all(crates.body(variant)["kind"] == "plain" for variant in variants):
            for name in (f"{path}::{crates.raw(variant)['name']}" for variant in variants):
                yield f'println!("{name} = {{}}", {name} as i128);'
        for block in (crates.body(Item(item.crate, number)) for number in body["impls"]):
            for member in (Item(item.crate, number) for number in ([] if block["trait"] else block["items"])):
                if crates.kind(member) == "assoc_const":
                    name = f"{path}::{crates.raw(member)['name']}"
                    yield from prints(crates, item.crate, name, crates.body(member)["type"], item)


def program(crates: Crates) -> str:
    return "\n".join([PROLOGUE, "fn main() {", *statements(crates), "}\n"])


def changed(before: str, now: str) -> list[str]:
    """Compares two outputs of such a program."""
    values = dict(line.split(" = ", 1) for line in now.splitlines())
    pairs = (line.split(" = ", 1) for line in before.splitlines())
    return [f"{name} was {value}, and is {values.get(name)}" for name, value in pairs if values.get(name) != value]
