//! The RDMA devices and FastLinQ cards that sysfs shows.

use std::fmt;
use std::path::{Path, PathBuf};

use qedr_hsi::pci;

pub struct Device {
    pub name: String,
    pub node: PathBuf,
    /// The version of the kernel driver's own data.
    pub abi: Option<u32>,
    pci_id: Option<(u16, u16)>,
    port_state: Option<String>,
}

impl Device {
    pub fn is_fastlinq(&self) -> bool {
        self.pci_id
            .is_some_and(|(vendor, device)| pci::is_fastlinq(vendor, device))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.node.display())?;
        if let Some((vendor, device)) = self.pci_id {
            let family = if self.is_fastlinq() {
                "FastLinQ"
            } else {
                "PCI"
            };
            write!(f, ", {family} {vendor:04x}:{device:04x}")?;
        }
        self.port_state
            .iter()
            .try_for_each(|state| write!(f, ", port {state}"))
    }
}

/// libibverbs honours `SYSFS_PATH` too.
fn root() -> PathBuf {
    std::env::var_os("SYSFS_PATH").map_or("/sys".into(), PathBuf::from)
}

fn read(path: PathBuf) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned())
}

fn entries(directory: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(root().join(directory))
        .into_iter()
        .flatten()
        .flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn pci_id(function: &Path) -> Option<(u16, u16)> {
    let id = |name| u16::from_str_radix(read(function.join(name))?.strip_prefix("0x")?, 16).ok();
    id("vendor").zip(id("device"))
}

pub fn devices() -> Vec<Device> {
    let device = |uverbs: PathBuf| {
        let name = read(uverbs.join("ibdev"))?;
        let directory = root().join("class/infiniband").join(&name);
        let state = read(directory.join("ports/1/state"));
        Some(Device {
            name,
            node: Path::new("/dev/infiniband").join(uverbs.file_name()?),
            abi: read(uverbs.join("abi_version")).and_then(|abi| abi.parse().ok()),
            pci_id: pci_id(&directory.join("device")),
            port_state: state.and_then(|state| Some(state.split_once(": ")?.1.to_lowercase())),
        })
    };
    entries("class/infiniband_verbs")
        .into_iter()
        .filter_map(device)
        .collect()
}

/// The PCI addresses of FastLinQ cards, whether or not a driver has them.
pub fn fastlinq_functions() -> Vec<String> {
    let mut functions = entries("bus/pci/devices");
    functions.retain(|path| {
        pci_id(path).is_some_and(|(vendor, device)| pci::is_fastlinq(vendor, device))
    });
    functions
        .iter()
        .filter_map(|path| Some(path.file_name()?.to_str()?.to_owned()))
        .collect()
}
