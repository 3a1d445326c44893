//! Access rights, as every adapter names them.

use core::ops::BitOr;

use qedr_hsi::AccessControl;

/// What a region or a connection allows. Combine rights with `|`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(all(feature = "defmt", target_os = "none"), derive(defmt::Format))]
#[doc(alias = "ibv_access_flags")]
#[repr(transparent)]
pub struct Access(u8);

impl Access {
    /// Local reads, which are always allowed.
    pub const LOCAL_READ: Self = Self(0);
    /// Receives, and the results of reads and atomics, may land there.
    pub const LOCAL_WRITE: Self = Self(1);
    /// The peer may write.
    pub const REMOTE_WRITE: Self = Self(2);
    /// The peer may read.
    pub const REMOTE_READ: Self = Self(4);
    /// The peer may run atomics.
    pub const REMOTE_ATOMIC: Self = Self(8);
    /// Every right.
    pub const ALL: Self = Self(15);

    /// The Linux API's former name for [`REMOTE_READ`](Self::REMOTE_READ).
    /// cbindgen:ignore
    #[deprecated(note = "it is now `REMOTE_READ`")]
    #[doc(hidden)]
    pub const READ: Self = Self::REMOTE_READ;
    /// Its former name for [`REMOTE_WRITE`](Self::REMOTE_WRITE), with the local right that it needs.
    /// cbindgen:ignore
    #[deprecated(note = "it is now `REMOTE_WRITE`")]
    #[doc(hidden)]
    pub const WRITE: Self = Self(Self::REMOTE_WRITE.0 | Self::LOCAL_WRITE.0);
    /// Its former name for [`REMOTE_ATOMIC`](Self::REMOTE_ATOMIC), likewise.
    /// cbindgen:ignore
    #[deprecated(note = "it is now `REMOTE_ATOMIC`")]
    #[doc(hidden)]
    pub const ATOMIC: Self = Self(Self::REMOTE_ATOMIC.0 | Self::LOCAL_WRITE.0);

    /// Whether every right of `other` is among these.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// The rights as verbs access flags.
    pub const fn bits(self) -> u8 {
        self.0
    }

    /// The rights as a [fast registration](crate::FastRegistration) takes them.
    pub const fn to_control(self) -> AccessControl {
        AccessControl::new()
            .with_local_write(self.contains(Self::LOCAL_WRITE))
            .with_remote_write(self.contains(Self::REMOTE_WRITE))
            .with_remote_read(self.contains(Self::REMOTE_READ))
            .with_atomic(self.contains(Self::REMOTE_ATOMIC))
    }
}

impl BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
