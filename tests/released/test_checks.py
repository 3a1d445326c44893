"""Each compatible edit to a small crate or header is accepted, and each other one is refused."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import constants
import header
import promises
from crates import RUSTDOC_ENVIRONMENT, Crates

BASE = "pub struct Moved(pub u8); impl Moved { pub fn get(&self) -> u8 { self.0 } }"
CRATE = """
extern crate base;
pub struct Queue<'a, T: Hal> { hal: &'a T }
impl<'a, T: Hal> Queue<'a, T> { pub const fn depth(&self, extra: u32) -> u32 { extra } }
pub trait Hal { fn store(&self, value: u32); fn flush(&self) {} }
#[derive(Clone)] pub struct Key { bits: u32 }
impl Key { pub const FIRST: Self = Self { bits: 1 }; }
pub fn attach<T: Hal + Copy>(hal: T, key: &Key) {}
#[non_exhaustive] pub struct Settings { pub depth: u32 }
#[repr(C)] pub struct Sge { pub address: u64, pub length: u32 }
pub enum State { Reset, Ready }
#[non_exhaustive] pub enum Fault { Full { depth: u32 } }
pub mod limits { pub const MOST: u32 = 4; }
pub type Outcome<T> = Result<T, Fault>;
pub fn run() -> Outcome<u8> { Ok(0) }
pub struct Moved(pub u8); impl Moved { pub fn get(&self) -> u8 { self.0 } }
"""
# An edit is pairs of old and new text. What is refused comes with a word of the reason.
RUST_ACCEPTED = [
    ("pub fn run", "pub fn more() {} pub fn run"),
    ("pub fn run", "#[deprecated] #[doc(hidden)] pub fn run"),
    ("Key", "Seat", "pub fn run", "#[deprecated] pub type Key = Seat; pub fn run"),
    ("Queue", "Ring", "pub fn run", "pub type Queue<'q, H> = Ring<'q, H>; pub fn run"),
    ("Hal", "Port", "pub fn run", "pub use Port as Hal; pub fn run"),
    ("pub enum State { Reset, Ready }", "mod inner { pub enum State { Reset, Ready } } pub use inner::*;"),
    (BASE, "pub use base::Moved;"),
    ("pub depth: u32 }", "pub depth: u32, pub more: u8 }"),
    ("Full { depth: u32 }", "Full { depth: u32 }, Empty"),
    ("fn flush", "fn more(&self) {} fn flush"),
    ("<T: Hal + Copy>(hal: T, key: &Key)", "<H>(port: H, seat: &Key) where H: Hal"),
    ("impl<'a, T: Hal> Queue<'a, T>", "impl<H: Hal> Queue<'_, H>"),
    ("-> Outcome<u8>", "-> Result<u8, Fault>"),
    ("pub fn run", "pub const fn run"),
]
RUST_REFUSED = [
    ("gone: it::run", "pub fn run", "fn run"),
    ("::depth", "pub const fn depth", "const fn depth"),
    ("::depth", "extra: u32) -> u32 { extra }", "extra: u16) -> u32 { 0 }"),
    ("is const", "pub const fn depth", "pub fn depth"),
    ("unsafe", "pub fn run", "pub unsafe fn run"),
    ("Send", "Hal + Copy", "Hal + Copy + Send"),
    ("it::attach", "key: &Key", "key: &'static Key"),
    ("it::attach", "key: &Key", "key: &Sge"),
    ("it::run", "Result<T, Fault>", "Result<T, State>"),
    ("Sync", "bits: u32", "bits: u32, cell: [std::cell::Cell<u8>; 0]", "bits: 1", "bits: 1, cell: []"),
    ("Clone", "#[derive(Clone)]", ""),
    ("needs more", "fn flush", "fn more(&self); fn flush"),
    ("needs flush", "fn flush(&self) {}", "fn flush(&self);"),
    ("implemented", "trait Hal", "trait Hal: Send"),
    ("Settings.depth", "pub depth: u32", "pub depth: u64"),
    ("needs key", "pub length: u32", "pub length: u32, pub key: u32"),
    ("in place", "pub address: u64, pub length: u32", "pub length: u32, pub address: u64"),
    ("needs Failed", "Reset, Ready", "Reset, Ready, Failed"),
    ("matched whole", "pub enum State", "#[non_exhaustive] pub enum State"),
    ("Full.depth", "Full { depth: u32 }", "Full { depth: u8 }"),
    ("constructor", BASE, "pub type Moved = base::Moved;"),
    ("MOST was 4, and is 5", "u32 = 4", "u32 = 5"),
    ("FIRST was 1, and is 2", "bits: 1", "bits: 2"),
    ("Reset was 0, and is 1", "Reset, Ready", "Ready, Reset"),
]

HEADER = """
#include <stdint.h>
#define QEDR_OP_SEND 0
enum qedr_status {
    QEDR_STATUS_OK = 0,
    QEDR_STATUS_FULL = 1,
};
typedef int32_t qedr_status;
typedef struct qedr_qp qedr_qp;
typedef struct { uint32_t length; uint32_t key; } qedr_sge;
qedr_status qedr_post(qedr_qp *qp, const qedr_sge *sge, uint32_t count);
"""
C_ACCEPTED = [
    ("#define", "void qedr_more(void); typedef struct { int more; } qedr_extra;\n#define QEDR_MORE 1\n#define"),
    ("FULL = 1,", "FULL = 1,\n    QEDR_STATUS_MORE = 2,"),
    ("uint32_t count", "uint32_t sge_count"),
    ("qedr_status qedr_post", "__attribute__((deprecated)) qedr_status qedr_post"),
]
C_REFUSED = [
    ("qedr_post", "qedr_post", "qedr_send"),
    ("qedr_post", "uint32_t count", "uint64_t count"),
    ("qedr_post", "uint32_t count", "int32_t count"),
    ("qedr_post", "const qedr_sge", "qedr_sge"),
    ("qedr_sge", "uint32_t key;", "uint32_t key; uint32_t more;"),
    ("qedr_sge", "uint32_t length; uint32_t key;", "uint32_t key; uint32_t length;"),
    ("lkey", "uint32_t key", "uint32_t lkey"),
    ("qedr_status", "int32_t qedr_status", "int16_t qedr_status"),
    ("FULL was 1, and is 2", "FULL = 1", "FULL = 2"),
    ("SEND was 0, and is 1", "SEND 0", "SEND 1"),
]


def edited(text, edit):
    for old, new in zip(edit[::2], edit[1::2]):
        assert old in text, old
        text = text.replace(old, new)
    return text


class Checks(unittest.TestCase):
    def setUp(self):
        self.work = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def judge(self, faults_of, accepted, refused):
        for edit in accepted:
            with self.subTest(edit):
                self.assertEqual(faults_of(edit), [])
        for reason, *edit in refused:
            with self.subTest(edit):
                self.assertIn(reason, "\n".join(faults_of(edit)))

    def compile(self, command, name, text):
        command = [*command.split(), "-", "--edition=2024", f"--crate-name={name}", "-L.", "--cap-lints=allow"]
        subprocess.run(command, input=text, text=True, cwd=self.work, env=os.environ | RUSTDOC_ENVIRONMENT, check=True)

    def build(self, name, text):
        self.compile("rustc --crate-type=lib", name, text)
        self.compile(f"rustdoc {RUSTDOC_ENVIRONMENT['RUSTDOCFLAGS']}", name, text)
        return Crates(self.work.glob("doc/*.json"))

    def values(self, program):
        self.compile("rustc --extern=it", "values", program)
        return subprocess.check_output(self.work / "values", text=True)

    def test_rust(self):
        self.build("base", BASE)
        old = self.build("it", CRATE)
        program = constants.program(old)
        values = self.values(program)

        def faults_of(edit):
            _, faults = promises.broken(old, self.build("it", edited(CRATE, edit)))
            return faults or constants.changed(values, self.values(program))

        self.judge(faults_of, RUST_ACCEPTED, RUST_REFUSED)

    def test_c(self):
        old, new = self.work / "old/it.h", self.work / "new/it.h"
        old.parent.mkdir()
        new.parent.mkdir()
        old.write_text(HEADER)

        def faults_of(edit):
            new.write_text(edited(HEADER, edit))
            return header.broken(old, new, self.work)[1]

        self.judge(faults_of, C_ACCEPTED, C_REFUSED)


if __name__ == "__main__":
    unittest.main()
