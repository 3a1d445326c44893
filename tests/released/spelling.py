"""Writes rustdoc's types out as text, so that two that mean the same come out the same."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

from crates import Crates, Item, Json

# In the place of a path that no user can write.
PRIVATE = "<private>"
PARAMETER = re.compile(r"\$\w+|'(?!static\b)\w+")


def renumbered(claim: str, conditions: list[str]) -> tuple[str, frozenset[str]]:
    """Names generic parameters by their order, and elides each lifetime that ties nothing together."""
    uses = PARAMETER.findall(" ".join([claim, *conditions]))
    lone = {name for name in uses if name.startswith("'") and uses.count(name) == 1} | {"'_"}
    order = [name for name in dict.fromkeys(uses) if name not in lone]

    def renumber(text: str) -> str:
        text = PARAMETER.sub(
            lambda name: "'_" if name[0] in lone else name[0].replace(name[0].lstrip("'"), f"T{order.index(name[0])}"),
            text,
        )
        return text.replace("&'_ ", "&")

    return renumber(claim), frozenset(map(renumber, conditions))


@dataclass(frozen=True)
class Speller:
    crates: Crates
    names: dict[Item, str]
    crate: str
    # What stands for `Self`, or for an alias's parameters.
    arguments: dict[str, str] = field(default_factory=dict)

    def types(self, types: list[Json]) -> str:
        return ", ".join(map(self.type, types))

    def type(self, node: Json) -> str:
        if node is None:
            return "()"
        ((kind, body),) = node.items()
        match kind:
            case "primitive":
                return body
            case "generic":
                return self.arguments.get(body, "Self" if body == "Self" else f"${body}")
            case "lifetime" | "outlives":
                return self.arguments.get(body, body)
            case "type":
                return self.type(body)
            case "const" | "constant":
                return body["value"] or body["expr"]
            case "resolved_path":
                return self.path(body)
            case "tuple":
                return f"({self.types(body)}{',' * (len(body) == 1)})"
            case "slice":
                return f"[{self.type(body)}]"
            case "array":
                return f"[{self.type(body['type'])}; {body['len']}]"
            case "borrowed_ref":
                lifetime = self.type({"lifetime": body["lifetime"] or "'_"})
                return f"&{lifetime} {'mut ' * body['is_mutable']}{self.type(body['type'])}"
            case "raw_pointer":
                return f"*{'mut' if body['is_mutable'] else 'const'} {self.type(body['type'])}"
            case "function_pointer":
                return f"{'unsafe ' * body['header']['is_unsafe']}fn{self.signature(body)}"
            case "qualified_path":
                return f"{self.type(body['self_type'])}::{body['name']}{self.path_arguments(body['args'])}"
            case "impl_trait":
                return f"impl {self.bounds(body)}"
            case "dyn_trait":
                traits = sorted(self.path(poly["trait"]) for poly in body["traits"])
                return f"dyn {' + '.join(traits + [body['lifetime']] * bool(body['lifetime']))}"
            case "trait_bound":
                return "?" * (body["modifier"] == "maybe") + self.path(body["trait"])
            case "use":
                return f"use<{self.types([{'lifetime' if 'lifetime' in one else 'generic': one.get('lifetime') or one['param']} for one in body])}>"
        raise SystemExit(f"{__file__} cannot spell {node}")

    def bounds(self, bounds: list[Json]) -> str:
        return " + ".join(sorted(map(self.type, bounds)))

    def path(self, path: Json) -> str:
        item = self.crates.find(self.crate, path["id"])
        item = item and self.crates.past_aliases(item)
        if item and self.crates.kind(item) == "type_alias":
            alias = self.crates.body(item)
            given = path["args"]["angle_bracketed"]["args"] if path["args"] else []
            arguments = {
                parameter["name"]: self.type(one) for parameter, one in zip(alias["generics"]["params"], given)
            }
            return replace(self, crate=item.crate, arguments=arguments).type(alias["type"])
        summary = self.crates.docs[self.crate]["paths"].get(str(path["id"]))
        if item in self.names:
            name = self.names[item]
        elif item or not summary or summary["path"][0] in self.crates.docs:
            name = PRIVATE + path["path"].rpartition("::")[2]
        else:
            name = "::".join(summary["path"])
        return name + self.path_arguments(path["args"])

    def path_arguments(self, arguments: Json) -> str:
        if not arguments:
            return ""
        if call := arguments.get("parenthesized"):
            return f"({self.types(call['inputs'])}) -> {self.type(call['output'])}"
        parts = [self.type(argument) for argument in arguments["angle_bracketed"]["args"]]
        for constraint in arguments["angle_bracketed"]["constraints"]:
            equal, name = constraint["binding"].get("equality"), constraint["name"]
            parts.append(
                f"{name} = {self.type(equal)}"
                if equal
                else f"{name}: {self.bounds(constraint['binding']['constraint'])}"
            )
        return f"<{', '.join(parts)}>" if parts else ""

    def signature(self, function: Json) -> str:
        signature, header = function["sig"], function["header"]
        inputs = [f"{'self: ' * (name == 'self')}{self.type(node)}" for name, node in signature["inputs"]]
        inputs += ["..."] * signature["is_c_variadic"]
        abi = "" if header["abi"] == "Rust" else f" extern {header['abi']}"
        return f"({', '.join(inputs)}) -> {'async ' * header['is_async']}{self.type(signature['output'])}{abi}"

    def parameters(self, generics: Json, lifetimes: bool = True) -> str:
        """The parameters that a user may spell out, with their defaults."""
        parts = []
        for parameter in generics["params"]:
            ((kind, body),) = parameter["kind"].items()
            if kind == "type" and not body["is_synthetic"]:
                parts.append(f"${parameter['name']}" + (f" = {self.type(body['default'])}" if body["default"] else ""))
            elif kind == "const":
                parts.append(f"const {parameter['name']}: {self.type(body['type'])}")
            elif kind == "lifetime" and lifetimes:
                parts.append(parameter["name"])
        return f"<{', '.join(parts)}>" if parts else ""

    def conditions(self, generics: Json) -> list[str]:
        """Each bound on its own, wherever it is written, and `Sized` unless it is waived."""
        bounds, sized = [], []
        for parameter in generics["params"]:
            name, ((kind, body),) = parameter["name"], parameter["kind"].items()
            if kind == "lifetime":
                bounds += [f"{name}: {other}" for other in body["outlives"]]
            elif kind == "type" and not body["is_synthetic"]:
                bounds += [f"${name}: {self.type(bound)}" for bound in body["bounds"]]
                sized.append(f"${name}")
        for predicate in generics["where_predicates"]:
            if body := predicate.get("lifetime_predicate"):
                bounds += [f"{body['lifetime']}: {other}" for other in body["outlives"]]
            # A derive may write `&[u8]: Format`, which asks nothing of a user.
            elif "'generic'" in str(predicate) or "'outlives'" in str(predicate):
                body = predicate["bound_predicate"]
                bounds += [f"{self.type(body['type'])}: {self.type(bound)}" for bound in body["bounds"]]
        waived = {bound.partition(": ?")[0] for bound in bounds if ": ?" in bound}
        return [bound for bound in bounds if ": ?" not in bound] + [
            f"{name}: Sized" for name in sized if name not in waived
        ]
