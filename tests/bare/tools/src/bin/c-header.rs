//! Prints the header of the C API. Run it from the root of the repository.

use anyhow::{Error, Result};

fn main() -> Result<()> {
    let config = cbindgen::Config::from_file("qedr-os-bare/c/cbindgen.toml").map_err(Error::msg)?;
    let mut header = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src("qedr-os-bare/src/lib.rs")
        .with_src("qedr-ring/src/access.rs")
        .with_src("qedr-ring/src/request.rs")
        .generate()?
        .write(&mut header);
    for line in String::from_utf8(header)?.lines() {
        println!("{}", without_links(line));
    }
    Ok(())
}

/// Reduces each of rustdoc's `[text](target)` to its text.
fn without_links(line: &str) -> String {
    let first_link_removed = line.split_once("](").and_then(|(front, back)| {
        let ((before, text), (_, after)) = (front.rsplit_once('[')?, back.split_once(')')?);
        Some(format!("{before}{text}{}", without_links(after)))
    });
    first_link_removed.unwrap_or_else(|| line.to_owned())
}
