//! The temporary directory in which a program finds its sysfs, libraries and card.

mod directory;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::net::Ipv6Addr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use qedr_preload_wire::{DEVICE_NUMBER, Provider, SOCKET_NAME};
use qedr_uverbs_abi::{command, qedr};

use crate::card::{DEVICE_ID, Port, VENDOR_ID};
use crate::kernel::{GID_TABLE_LEN, PORT, server};
use crate::libraries::{self, PRELOAD, PROVIDER, PROVIDER_ABIS, PROVIDER_STEM};
use directory::{Directory, SEPARATORS};

pub struct Stage {
    directory: Directory,
    drivers: PathBuf,
}

impl Stage {
    /// Returns the stage, and the socket on which its programs call.
    pub fn new(port: &Port, provider: Provider) -> Result<(Self, OwnedFd)> {
        let directory = Directory::new()?;
        let root = directory.path();
        write_sysfs(&root.join("sys/class"), port).context("cannot write the card's sysfs")?;
        symlink(libraries::find(PRELOAD)?, root.join(PRELOAD))?;
        let drivers = match provider {
            Provider::Stock => "qedr".into(),
            Provider::Rust => {
                let library = libraries::find(PROVIDER)?;
                for abi in PROVIDER_ABIS {
                    symlink(
                        &library,
                        root.join(format!("{PROVIDER_STEM}-rdmav{abi}.so")),
                    )?;
                }
                root.join(PROVIDER_STEM)
            }
        };
        let listener = directory.add_socket(SOCKET_NAME, server::listen);
        let listener = listener.context("cannot make the card's socket")?;
        directory.share()?;
        Ok((Self { directory, drivers }, listener))
    }

    /// A command whose process, and every process that it starts, has the card.
    pub fn command(&self, program: &OsStr) -> Command {
        let root = self.directory.path();
        let mut command = Command::new(program);
        command
            .env("SYSFS_PATH", root.join("sys"))
            .env("RDMAV_DRIVERS", &self.drivers)
            .env("LD_PRELOAD", preloads(&root.join(PRELOAD)));
        command
    }
}

/// The user's preloads stay first, as sanitizers demand. That of an enclosing run is dropped.
fn preloads(ours: &Path) -> OsString {
    let inherited = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    let mut paths: Vec<_> = inherited
        .as_bytes()
        .split(|byte| SEPARATORS.contains(byte))
        .collect();
    paths.retain(|path| !path.is_empty() && !path.ends_with(PRELOAD.as_bytes()));
    paths.push(ours.as_os_str().as_bytes());
    OsString::from_vec(paths.join(&b':'))
}

/// Groups of four hexadecimal digits, as sysfs shows a GID or GUID.
fn grouped(bytes: &[u8]) -> String {
    let groups = bytes
        .chunks(2)
        .map(|pair| format!("{:02x}{:02x}", pair[0], pair[1]));
    groups.collect::<Vec<_>>().join(":")
}

fn write_sysfs(class: &Path, port: &Port) -> std::io::Result<()> {
    let write = |directory: &str, files: &[(&str, &dyn std::fmt::Display)]| {
        files.iter().try_for_each(|(name, value)| {
            let path = class.join(directory).join(name);
            fs::create_dir_all(path.parent().unwrap_or(class))?;
            fs::write(path, format!("{value}\n"))
        })
    };
    let guid = grouped(&port.guid().to_be_bytes());
    let modalias =
        format!("pci:v{VENDOR_ID:08X}d{DEVICE_ID:08X}sv{VENDOR_ID:08X}sd00000001bc02sc00i00");
    write(
        "infiniband_verbs",
        &[
            ("abi_version", &command::ABI_VERSION),
            ("uverbs0/abi_version", &qedr::ABI_VERSION),
            (
                "uverbs0/dev",
                &format!("{}:{}", DEVICE_NUMBER.0, DEVICE_NUMBER.1),
            ),
            ("uverbs0/ibdev", &"qedr0"),
        ],
    )?;
    write(
        "infiniband/qedr0",
        &[
            ("node_type", &"1: CA"),
            ("node_desc", &"software model of a FastLinQ card"),
            ("node_guid", &guid),
            ("sys_image_guid", &guid),
            ("fw_ver", &"8.37.7.0"),
            ("device/vendor", &format!("{VENDOR_ID:#06x}")),
            ("device/device", &format!("{DEVICE_ID:#06x}")),
            ("device/modalias", &modalias),
        ],
    )?;
    let port_directory = format!("infiniband/qedr0/ports/{PORT}");
    write(
        &port_directory,
        &[
            ("state", &"4: ACTIVE"),
            ("phys_state", &"5: LinkUp"),
            ("link_layer", &"Ethernet"),
            ("pkeys/0", &"0xffff"),
        ],
    )?;
    for index in 0..GID_TABLE_LEN {
        // libibverbs takes an empty entry for the oldest type.
        let (gid, kind) = match index {
            0 => (port.gid(), "RoCE v2"),
            _ => (Ipv6Addr::UNSPECIFIED, "IB/RoCE v1"),
        };
        write(
            &port_directory,
            &[
                (&format!("gids/{index}"), &grouped(&gid.octets())),
                (&format!("gid_attrs/types/{index}"), &kind),
            ],
        )?;
    }
    symlink(
        "../../infiniband/qedr0/device",
        class.join("infiniband_verbs/uverbs0/device"),
    )
}
