//! A kernel driver that agrees to everything and does nothing, inside this process.
//!
//! The one behind `qedr run` will not do: its card competes for the CPU and the
//! cache, and it offers no direct packet mode.

mod commands;
mod libc_calls;

use std::fs;
use std::path::Path;

use anyhow::Result;

pub use self::libc_calls::new_doorbell_page;

/// Writes what libibverbs and the Rust API read about a device.
pub fn write_sysfs(root: &Path) -> Result<()> {
    let verbs = [
        ("abi_version", "6"),
        ("uverbs0/abi_version", "8"),
        ("uverbs0/ibdev", "qedr0"),
        // The numbers of /dev/null, which stands for the device.
        ("uverbs0/dev", "1:3"),
    ];
    let device = [
        ("node_type", "1: CA"),
        ("device/vendor", "0x1077"),
        ("device/device", "0x8070"),
        ("device/modalias", "pci:v00001077d00008070sv0"),
        ("ports/1/gids/0", "0000:0000:0000:0000:0000:ffff:7f00:0001"),
        ("ports/1/gids/1", "0000:0000:0000:0000:0000:ffff:7f00:0002"),
        ("ports/1/gid_attrs/types/0", "RoCE v2"),
        ("ports/1/gid_attrs/types/1", "RoCE v2"),
    ];
    for (folder, files) in [
        ("infiniband_verbs", &verbs[..]),
        ("infiniband/qedr0", &device[..]),
    ] {
        for (name, text) in files {
            let path = root.join("class").join(folder).join(name);
            fs::create_dir_all(path.parent().unwrap_or(root))?;
            fs::write(path, format!("{text}\n"))?;
        }
    }
    Ok(())
}
