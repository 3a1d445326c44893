//! `defmt-log IMAGE` prints the defmt frames on standard input as text.

use std::io::Read;

use anyhow::{Context, Result, bail};
use defmt_decoder::{DecodeError, Table};

fn main() -> Result<()> {
    let path = std::env::args()
        .nth(1)
        .context("usage: defmt-log IMAGE < FRAMES")?;
    let image = std::fs::read(&path).with_context(|| format!("cannot read {path}"))?;
    let table = Table::parse(&image)?.with_context(|| format!("{path} has no defmt table"))?;
    let mut frames = Vec::new();
    std::io::stdin().read_to_end(&mut frames)?;
    let mut decoder = table.new_stream_decoder();
    decoder.received(&frames);
    loop {
        match decoder.decode() {
            Ok(frame) => println!("{}", frame.display(false)),
            Err(DecodeError::UnexpectedEof) => return Ok(()),
            Err(DecodeError::Malformed) => bail!("a frame is malformed"),
        }
    }
}
