//! The card's entries in sysfs.

use std::fs;
use std::net::Ipv6Addr;
use std::os::unix::fs::symlink;
use std::path::Path;

use qedr_preload_wire::DEVICE_NUMBER;
use qedr_uverbs_abi::{cm, command, qedr};

use crate::card::{DEVICE_ID, GID_TABLE_LEN, PORT, Port, VENDOR_ID};

/// Groups of four hexadecimal digits, as sysfs shows a GID or GUID.
fn grouped(bytes: &[u8]) -> String {
    let groups = bytes
        .chunks(2)
        .map(|pair| format!("{:02x}{:02x}", pair[0], pair[1]));
    groups.collect::<Vec<_>>().join(":")
}

pub fn write_classes(class: &Path, port: &Port) -> std::io::Result<()> {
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
    write("misc/rdma_cm", &[("abi_version", &cm::ABI_VERSION)])?;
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
    fs::create_dir_all(
        class
            .join("infiniband/qedr0/device/net")
            .join(&port.interface),
    )?;
    let port_directory = format!("infiniband/qedr0/ports/{PORT}");
    write(
        &port_directory,
        &[
            ("state", &"4: ACTIVE"),
            ("phys_state", &"5: LinkUp"),
            ("link_layer", &"Ethernet"),
            ("pkeys/0", &"0xffff"),
            ("gid_attrs/ndevs/0", &port.interface),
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
