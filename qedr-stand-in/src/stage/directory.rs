//! A run's temporary directory, and the removal of those that killed runs have left.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

/// These end a path in `LD_PRELOAD` or `RDMAV_DRIVERS`, which have no way to quote them.
pub const SEPARATORS: &[u8] = b" :;";
/// A socket's path must fit in 108 bytes.
const LONGEST_PARENT: usize = 72;
const PREFIX: &str = "qedr-";
/// Marks a directory as a run's, and is locked for as long as the run lives.
const LOCK: &str = "qedr-run.lock";
const SECRET_LEN: usize = 12;

/// A program that changes its user must still reach its card, and other users must not. So the
/// files lie in an open directory, whose name is a secret, inside one that cannot be listed.
pub struct Directory {
    outer: TempDir,
    inner: PathBuf,
    _lock: File,
}

impl Directory {
    pub fn new() -> Result<Self> {
        let parent = parent();
        remove_abandoned(&parent);
        Self::new_in(&parent)
            .with_context(|| format!("cannot make a directory in {}", parent.display()))
    }

    fn new_in(parent: &Path) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        let builder = builder.permissions(Permissions::from_mode(0o700));
        let outer = builder.prefix(PREFIX).tempdir_in(parent)?;
        // The lock gets its name only once it is held.
        let draft = outer.path().join("draft");
        let lock = File::create(&draft)?;
        // Where there are no locks, no run can take this one either.
        let _ = lock.try_lock();
        fs::rename(draft, outer.path().join(LOCK))?;
        let inner = outer.path().join(secret()?);
        fs::create_dir(&inner)?;
        Ok(Self {
            outer,
            inner,
            _lock: lock,
        })
    }

    pub fn path(&self) -> &Path {
        &self.inner
    }

    /// Makes a socket in the directory. `bind` is given a path without the secret, since Linux
    /// shows that one to every user.
    pub fn add_socket<T>(
        &self,
        name: &str,
        bind: impl FnOnce(&Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let draft = self.outer.path().join(name);
        let socket = bind(&draft)?;
        fs::set_permissions(&draft, Permissions::from_mode(0o666))?;
        fs::rename(draft, self.inner.join(name)).map(|()| socket)
    }

    /// Opens what is in the directory to all who know its path, whatever the umask.
    pub fn share(&self) -> io::Result<()> {
        make_readable(&self.inner)?;
        fs::set_permissions(&self.outer, Permissions::from_mode(0o711))
    }
}

fn secret() -> io::Result<String> {
    const DIGITS: &[u8; 32] = b"0123456789abcdefghijklmnopqrstuv";
    let mut bytes = [0; SECRET_LEN];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    let digit = |&byte| char::from(DIGITS[usize::from(byte) % DIGITS.len()]);
    Ok(bytes.iter().map(digit).collect())
}

fn make_readable(directory: &Path) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        match entry.file_type()? {
            kind if kind.is_dir() => make_readable(&entry.path())?,
            kind if kind.is_file() => {
                fs::set_permissions(entry.path(), Permissions::from_mode(0o644))?
            }
            _ => {}
        }
    }
    fs::set_permissions(directory, Permissions::from_mode(0o755))
}

fn parent() -> PathBuf {
    let preferred = std::env::temp_dir();
    let bytes = preferred.as_os_str().as_bytes();
    let is_plain = !bytes.iter().any(|byte| SEPARATORS.contains(byte));
    let is_usable = preferred.is_absolute() && is_plain && bytes.len() <= LONGEST_PARENT;
    if is_usable { preferred } else { "/tmp".into() }
}

fn remove_abandoned(parent: &Path) {
    let user = rustix::process::geteuid().as_raw();
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        if entry.file_name().as_bytes().starts_with(PREFIX.as_bytes())
            && entry
                .metadata()
                .is_ok_and(|it| it.is_dir() && it.uid() == user)
            && let Ok(lock) = File::options().write(true).open(entry.path().join(LOCK))
            && lock.try_lock().is_ok()
        {
            // If this fails, the next run tries again.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
