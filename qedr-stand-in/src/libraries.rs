//! Finds the shared libraries that were built or installed with this program.

use std::path::PathBuf;

use anyhow::{Context, Result};

/// The file of the library that programs preload.
pub const PRELOAD: &str = "libqedr_preload.so";
/// The file of our provider.
pub const PROVIDER: &str = "libqedr_provider.so";

/// The provider as `RDMAV_DRIVERS` names it: libibverbs appends `-rdmavNN.so`.
pub const PROVIDER_STEM: &str = "libqedr_provider";
/// Each `NN` that the provider serves. `mk/install.mk` has the same list.
pub const PROVIDER_ABIS: [u32; 5] = [34, 57, 59, 64, 65];

/// Looks beside the program, as in a build, and then in `../lib/qedr`, as in an installation.
pub fn find(name: &str) -> Result<PathBuf> {
    let program = std::env::current_exe().context("cannot find this program's file")?;
    let mut above = program.ancestors().skip(1);
    let beside = above.next().map(PathBuf::from).unwrap_or_default();
    let installed = above.next().unwrap_or(&beside).join("lib/qedr");
    let mut candidates = [&beside, &installed]
        .into_iter()
        .map(|directory| directory.join(name));
    candidates.find(|path| path.is_file()).with_context(|| {
        format!(
            "{name} is in neither {} nor {}; `make` builds it and `make install` installs it",
            beside.display(),
            installed.display()
        )
    })
}
